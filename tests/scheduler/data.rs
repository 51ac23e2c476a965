use std::collections::BTreeMap;

use hostling::Result;
use hostling::scheduler::{JobData, JobSpec, Outcome, RunRequest, Trigger};
use serde::Deserialize;
use serde_json::json;

use crate::stage::{Stage, pass, secs};

fn data(value: serde_json::Value) -> JobData {
    JobData::from_value(value).unwrap()
}

#[test]
fn numbers_and_text_read_as_each_other() -> Result {
    let data = data(
        json!({"text": " 50", "number": 50, "real": "0.5", "flag": "True", "code": "007", "none": null}),
    );
    assert_eq!(
        [data.require::<u8>("text")?, data.require("number")?],
        [50, 50]
    );
    assert_eq!(data.require::<String>("number")?, "50");
    assert_eq!((data.require("real")?, data.require("flag")?), (0.5, true));
    assert_eq!(
        (data.require("code")?, data.require("code")?),
        (7, "007".to_owned())
    );
    assert_eq!(
        [data.get::<u8>("missing")?, data.get("none")?],
        [None, None]
    );
    Ok(())
}

#[test]
fn a_whole_number_with_a_point_reads_as_an_integer_if_it_is_exact() -> Result {
    let data = data(json!({"real": 50.0, "text": " -5e1", "rounded": 1e17, "id": u64::MAX}));
    assert_eq!(
        (data.require("real")?, data.require("text")?),
        (50u8, -50i8)
    );
    assert_eq!(
        (data.require("real")?, data.require("id")?),
        (50.0, u64::MAX)
    );
    assert!(data.require::<u64>("rounded").is_err());
    Ok(())
}

#[test]
fn data_reads_as_a_serde_type() -> Result {
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "kebab-case")]
    struct Order {
        batch_size: u32,
        note: Option<String>,
        modes: Vec<Mode>,
        stock: BTreeMap<u8, i64>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    enum Mode {
        Fast,
        Limited(u8),
    }
    let data = data(
        json!({"batch-size": "50", "modes": ["Fast", {"Limited": "3"}], "stock": {"1": "-2"}}),
    );
    let modes = vec![Mode::Fast, Mode::Limited(3)];
    assert_eq!(
        data.parse::<Order>()?,
        Order {
            batch_size: 50,
            note: None,
            modes,
            stock: [(1, -2)].into()
        }
    );
    Ok(())
}

#[test]
fn a_real_mismatch_names_the_key() {
    let data = data(json!({"size": "many", "big": 300, "half": 0.5, "deep": {"list": [1, "x"]}}));
    let error = |key| data.require::<u8>(key).unwrap_err().to_string();
    assert_eq!(
        error("size"),
        r#"job data key "size": invalid type: string "many", expected u8"#
    );
    assert_eq!(
        error("big"),
        r#"job data key "big": invalid value: integer `300`, expected u8"#
    );
    assert!(error("half").starts_with(r#"job data key "half""#));
    assert!(error("sise").contains(r#""sise": it has no value; the keys are ["big", "#));
    let nested = data
        .require::<BTreeMap<String, Vec<u8>>>("deep")
        .unwrap_err();
    assert!(
        nested
            .to_string()
            .starts_with(r#"job data key "deep.list.1""#),
        "{nested}"
    );
    assert!(JobData::from_value([1, 2]).is_err());
}

#[tokio::test(start_paused = true)]
async fn each_trigger_lays_its_data_over_the_jobs_and_what_was_saved() -> Result {
    let mut stage = Stage::new();
    let diary = stage.diary.clone();
    let job = JobSpec::new("a", move |ctx| {
        diary.write(ctx.data());
        async move { Ok(ctx.save("n", 9)?) }
    })
    .data([("id", 0), ("n", 0)])
    .trigger(Trigger::after(secs(1)).name("x").data([("id", 1)]))
    .trigger(Trigger::after(secs(2)).name("y"))
    .trigger(Trigger::after(secs(3)).name("z").data([("n", 3)]));
    stage.start([job]).await?;
    pass(3).await;
    assert_eq!(
        stage.diary.take(),
        r#"{"id":1,"n":0}@1 {"id":0,"n":9}@2 {"id":0,"n":3}@3"#
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn saved_data_cannot_outgrow_the_limit_bit_by_bit() -> Result {
    let mut stage = Stage::new();
    let job = JobSpec::new("a", |ctx| async move {
        Ok(ctx.save(ctx.run_id().to_string(), "x".repeat(600_000))?)
    });
    stage.start([job]).await?;
    assert_eq!(
        stage.scheduler.enqueue("a").await?.outcome().await?,
        Outcome::Succeeded
    );
    let outcome = stage.scheduler.enqueue("a").await?.outcome().await?;
    assert_eq!(
        outcome,
        Outcome::Failed("job data: it takes more than 1 MiB as JSON".into())
    );
    Ok(())
}

#[tokio::test]
async fn a_job_can_be_run_alone() -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        ctx.write_output(&ctx.data().to_string());
        Ok(ctx.save("last", ctx.data().require::<u8>("id")?)?)
    })
    .data([("size", 50)]);
    let trial = job.run_alone([("id", 1)]).await?;
    assert_eq!(
        (&*trial.output, trial.saved),
        (r#"{"id":1,"size":50}"#, [("last", 1)].into())
    );
    assert!(
        job.run_alone(JobData::new())
            .await
            .unwrap_err()
            .to_string()
            .contains(r#""id""#)
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn structs_json_and_pairs_all_serve_as_data() -> Result {
    #[derive(serde::Serialize)]
    struct Charge {
        customer: &'static str,
    }
    let job = JobSpec::new("a", |ctx| async move {
        ctx.write_output(&ctx.data().to_string());
        Ok(())
    });
    let job = job.data(&Charge { customer: "ada" }).data([("cents", 1)]);
    let trial = job.run_alone(json!({"cents": 950})).await?;
    assert_eq!(trial.output, r#"{"cents":950,"customer":"ada"}"#);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn data_without_names_is_refused_whatever_is_laid_over_or_under_it() -> Result {
    let mut stage = Stage::new();
    let job = |key| JobSpec::new(key, |_| async { Ok(()) });
    stage.start([job("a")]).await?;
    let scheduler = &stage.scheduler;
    let trigger = Trigger::now().data(json!([1])).data([("id", 1)]);
    let request = RunRequest::new("a").data([("id", 1)]).data("text");
    for error in [
        anyhow::Error::from(scheduler.add_job(job("b").data(&7)).await.unwrap_err()),
        scheduler
            .add_trigger("a", trigger)
            .await
            .unwrap_err()
            .into(),
        scheduler.enqueue(request).await.unwrap_err().into(),
        job("c").data(&7).run_alone(json!({})).await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("expected a struct"), "{error}");
    }
    Ok(())
}
