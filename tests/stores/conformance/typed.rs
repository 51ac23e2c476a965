//! Typed jobs, and what an attempt is told and can say.

use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{
    JobArgs, JobSpec, Outcome, RunRequest, RunState, SchedulerError, Snooze, Trigger, WaitReason,
};
use hostling::{Result, anyhow::bail};
use serde::{Deserialize, Serialize};

use super::rig::{HOUR, Rig, ms, watched};
use crate::support::{Log, eventually, message};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Repeat {
    pub text: String,
    pub times: usize,
}

impl JobArgs for Repeat {
    const JOB: &'static str = "repeat";
    type Output = String;
}

pub fn repeat() -> JobSpec {
    JobSpec::typed(|args: Repeat, _| async move { Ok(args.text.repeat(args.times)) })
}

pub fn repeating(text: &str, times: usize) -> RunRequest {
    let text = text.into();
    RunRequest::of(&Repeat { text, times })
}

#[derive(Serialize, Deserialize)]
struct Square(u64);

impl JobArgs for Square {
    const JOB: &'static str = "square";
    type Output = u64;
}

#[derive(Serialize, Deserialize)]
struct Tidy;

impl JobArgs for Tidy {
    const JOB: &'static str = "tidy";
    type Output = ();
}

#[derive(Serialize, Deserialize)]
struct Root(f64);

impl JobArgs for Root {
    const JOB: &'static str = "root";
    type Output = f64;
}

pub async fn a_typed_job_gives_its_result(rig: &mut Rig) -> Result {
    let square = JobSpec::typed(|Square(side), _| async move { Ok(side * side) });
    let tidy = JobSpec::typed(|Tidy, _| async { Ok(()) });
    let root = JobSpec::typed(|Root(area), _| async move { Ok(area.sqrt()) });
    rig.start([repeat(), square, tidy, root]).await?;
    let scheduler = &rig.scheduler;
    let requests = [
        repeating("a'\n\\é", 200),
        RunRequest::of(&Square(7)),
        RunRequest::of(&Tidy),
        repeating("x", 1 << 20),
        RunRequest::of(&Root(-1.0)),
    ];
    let runs = scheduler.enqueue_many(requests).await?;
    let text = scheduler.result::<Repeat>(runs[0].id()).await?;
    assert_eq!(text, "a'\n\\é".repeat(200));
    assert_eq!(scheduler.result::<Square>(runs[1].id()).await?, 49);
    assert_eq!(rig.run(runs[1].id()).await?.result, Some(49.into()));
    scheduler.result::<Tidy>(runs[2].id()).await?;

    let too_large = scheduler.result::<Repeat>(runs[3].id()).await.unwrap_err();
    assert!(matches!(too_large, SchedulerError::NoResult(..)));
    assert!(message(too_large).contains("its result cannot be kept: it takes more than 1 MiB"));
    let not_a_number = scheduler.result::<Root>(runs[4].id()).await.unwrap_err();
    assert!(message(not_a_number).contains("its result cannot be kept: invalid type: null"));
    let of_another = scheduler.result::<Square>(runs[0].id()).await.unwrap_err();
    assert!(message(of_another).contains(r#"is of job "repeat""#));
    Ok(())
}

pub async fn a_typed_request_waits_for_its_job_to_be_added(rig: &mut Rig) -> Result {
    rig.start([]).await?;
    let refused = [repeating("a", 1), RunRequest::new("unknown")];
    assert!(rig.scheduler.enqueue_many(refused).await.is_err());
    assert_eq!(rig.scheduler.job("repeat").await?, None);

    let run = rig.scheduler.enqueue(repeating("ab", 2)).await?.id();
    assert_eq!(rig.run(run).await?.waiting_for, Some(WaitReason::NoNode));
    let (text, times) = ("ab".into(), 2);
    let enqueued = rig.scheduler.enqueued::<Repeat>().await?;
    assert_eq!(enqueued, [Repeat { text, times }]);
    rig.scheduler.add_job(repeat().max_concurrency(3)).await?;
    assert_eq!(rig.scheduler.result::<Repeat>(run).await?, "abab");
    let job = rig.scheduler.job("repeat").await?.unwrap();
    assert_eq!((job.max_concurrency, job.orphaned), (Some(3), false));
    assert!(rig.scheduler.add_job(repeat()).await.is_err());
    Ok(())
}

pub async fn arguments_that_do_not_parse_fail_their_run_and_are_kept(rig: &mut Rig) -> Result {
    rig.start([repeat().retry(Retry::times(5))]).await?;
    let old = RunRequest::new("repeat").data([("text", "a"), ("times", "twice")]);
    for (request, field) in [(old, r#""times""#), ("repeat".into(), "`text`")] {
        let run = rig.scheduler.enqueue(request).await?;
        let error = run.outcome().await?.to_string();
        assert!(error.contains("its arguments cannot be read") && error.contains(field));
        let kept = rig.run(run.id()).await?;
        assert_eq!((kept.state, kept.attempt), (RunState::Failed, 1));
        assert_eq!(kept.data.is_empty(), field == "`text`");
    }
    Ok(())
}

pub async fn a_trigger_carries_typed_arguments(rig: &mut Rig) -> Result {
    let seen = Log::new();
    let (squares, tidies) = (seen.clone(), seen.clone());
    let square = JobSpec::typed(move |Square(side), _| {
        squares.add(side);
        async { Ok(0) }
    });
    let tidy = JobSpec::typed(move |Tidy, _| {
        tidies.add(1);
        async { Ok(()) }
    });
    let square = square.trigger(Trigger::now().args(&Square(7)));
    rig.start([square, tidy.trigger(Trigger::now())]).await?;
    assert_eq!(seen.reaches(2).await.iter().sum::<u64>(), 8);
    Ok(())
}

pub async fn a_snooze_uses_up_no_attempt(rig: &mut Rig) -> Result {
    let calls = Log::new();
    let log = calls.clone();
    let job = JobSpec::new("a", move |ctx| {
        log.add((ctx.attempt(), ctx.is_last_attempt()));
        let count = log.all().len();
        async move {
            match count {
                1 => Err(Snooze::new(HOUR).into()),
                3 => Err(anyhow::Error::from(Snooze::new(ms(1))).context("busy")),
                _ => bail!("no luck"),
            }
        }
    });
    let retry = Retry::times(1).backoff(Backoff::fixed(ms(1)));
    rig.start([job.retry(retry)]).await?;
    let run = rig.scheduler.enqueue("a").await?;
    rig.until_run(run.id(), RunState::Scheduled).await?;
    let snoozed = rig.run(run.id()).await?;
    assert!(snoozed.due_at.unwrap() > snoozed.scheduled_at + HOUR / 2);
    assert_eq!(snoozed.attempts[0].outcome, Outcome::Snoozed);
    rig.scheduler.force(run.id()).await?;
    assert!(run.outcome().await?.is_failure());
    assert_eq!(calls.all(), [(1, false), (1, false), (2, true), (2, true)]);
    assert_eq!(rig.scheduler.job("a").await?.unwrap().counts.failed, 2);
    Ok(())
}

pub async fn a_run_has_its_meta_and_shows_its_progress(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    (rig.scheduler).on_enqueue(|request| request.meta("trace", "00-\"é\""));
    rig.start([job]).await?;
    let name = String::from("ada");
    let request = RunRequest::new("a").data([("name", &name)]);
    let run = rig.scheduler.enqueue(request.meta("by", "me")).await?;
    let begun = runs.next().await;
    assert_eq!(begun.ctx.meta("trace"), Some("00-\"é\""));
    assert_eq!(begun.ctx.data().to_string(), r#"{"name":"ada"}"#);
    begun.ctx.set_progress(3, 10);
    let progress = async || anyhow::Ok(rig.run(run.id()).await?.progress);
    eventually(async || {
        Ok(progress()
            .await?
            .is_some_and(|it| (it.done, it.total) == (3, 10)))
    })
    .await?;
    drop(begun);
    run.outcome().await?;
    let ended = rig.run(run.id()).await?;
    assert_eq!(ended.meta.require::<String>("by")?, "me");
    assert_eq!(ended.data.require::<String>("name")?, "ada");
    assert_eq!(ended.progress, None);
    Ok(())
}

pub async fn a_saved_key_can_be_deleted(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.data([("page", 1)]).max_concurrency(1)])
        .await?;
    rig.scheduler.enqueue_many(["a"; 3]).await?;
    let first = runs.next().await;
    first.ctx.save("page", 2)?;
    first.ctx.save("token", "t")?;
    drop(first);
    let second = runs.next().await;
    second.ctx.unsave("page");
    drop(second);
    let expected = r#"{"page":1,"token":"t"}"#;
    assert_eq!(runs.pass().await.data().to_string(), expected);
    let job = rig.until("a", |job| job.counts.succeeded == 3).await?;
    assert_eq!(job.data.to_string(), expected);
    Ok(())
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Strict {}

impl JobArgs for Strict {
    const JOB: &'static str = "strict";
    type Output = ();
}

pub async fn saved_data_is_no_argument(rig: &mut Rig) -> Result {
    let job = JobSpec::typed(|_: Strict, ctx| async move { Ok(ctx.save("page", 2)?) });
    rig.start([job]).await?;
    for _ in 0..2 {
        let run = rig.scheduler.enqueue(RunRequest::of(&Strict {})).await?;
        assert_eq!(run.outcome().await?, Outcome::Succeeded);
    }
    Ok(())
}
