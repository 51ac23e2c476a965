use hostling::Result;
use hostling::jiff::Timestamp;
use hostling::scheduler::{
    JobData, JobSpec, Outcome, Overlap, Query, RunRequest, SchedulerError, Trigger,
};

use super::rig::{HOUR, Rig, idle, watched};

pub async fn a_duplicate_name_is_refused_and_changes_nothing(rig: &mut Rig) -> Result {
    rig.start([idle("a").description("first").trigger(Trigger::every(HOUR))])
        .await?;
    let scheduler = &rig.scheduler;
    let again = scheduler.add_job(idle("a").description("second")).await;
    assert!(
        matches!(again, Err(SchedulerError::DuplicateJob(_))),
        "{again:?}"
    );
    let again = scheduler.add_trigger("a", Trigger::every(HOUR * 2)).await;
    assert!(
        matches!(again, Err(SchedulerError::DuplicateTrigger(..))),
        "{again:?}"
    );

    let job = scheduler.job("a").await?.unwrap();
    assert_eq!(
        (job.description.as_deref(), job.triggers),
        (Some("first"), 1)
    );
    assert_eq!(job.next_trigger.unwrap().schedule, "Every 1h");
    Ok(())
}

pub async fn unknown_names_are_errors(rig: &mut Rig) -> Result {
    rig.start([idle("a")]).await?;
    let scheduler = &rig.scheduler;
    for result in [
        scheduler.remove_job("b").await,
        scheduler.replace_job(idle("b")).await,
        scheduler.add_trigger("b", Trigger::now()).await,
        scheduler.pause("b").await,
        scheduler.enqueue("b").await.map(drop),
        scheduler.history("b").await.map(drop),
        scheduler.triggers("b", Query::all()).await.map(drop),
        scheduler.interrupt_job("b").await.map(drop),
    ] {
        assert!(
            matches!(result, Err(SchedulerError::UnknownJob(_))),
            "{result:?}"
        );
    }
    for result in [
        scheduler.remove_trigger("a", "t").await,
        scheduler
            .replace_trigger("a", Trigger::now().name("t"))
            .await,
        scheduler.resume(("a", "t")).await,
    ] {
        assert!(
            matches!(result, Err(SchedulerError::UnknownTrigger(..))),
            "{result:?}"
        );
    }
    assert_eq!(scheduler.job("b").await?, None);
    assert_eq!(scheduler.trigger("a", "t").await?, None);
    Ok(())
}

pub async fn jobs_are_listed_in_order_by_group_search_and_page(rig: &mut Rig) -> Result {
    let keys = [
        "mail/weekly",
        "Zoo",
        "mail/Daily",
        "mailbox",
        "a_b",
        "a%b",
        "reports/daily",
    ];
    rig.start(keys.map(idle)).await?;
    let list = async |query| -> Result<Vec<String>> {
        Ok(rig
            .scheduler
            .jobs(query)
            .await?
            .iter()
            .map(|job| job.key.to_string())
            .collect())
    };
    let mut sorted = keys;
    sorted.sort();
    assert_eq!(list(Query::all()).await?, sorted);
    assert_eq!(
        list(Query::all().group("mail")).await?,
        ["mail/Daily", "mail/weekly"]
    );
    assert_eq!(
        list(Query::all().search("DAILY")).await?,
        ["mail/Daily", "reports/daily"]
    );
    assert_eq!(list(Query::all().search("_")).await?, ["a_b"]);
    assert_eq!(
        list(Query::all().after("a_b").limit(2)).await?,
        ["mail/Daily", "mail/weekly"]
    );
    assert_eq!(
        list(Query::all().group("mail").after("mail/Daily")).await?,
        ["mail/weekly"]
    );

    for name in ["c", "default", "a", "e"] {
        rig.scheduler
            .add_trigger("Zoo", Trigger::every(HOUR).name(name))
            .await?;
    }
    let page = rig
        .scheduler
        .triggers("Zoo", Query::all().after("a").limit(2))
        .await?;
    assert_eq!(
        page.iter()
            .map(|trigger| &*trigger.name)
            .collect::<Vec<_>>(),
        ["c", "default"]
    );
    let overview = rig.scheduler.overview().await?;
    assert_eq!((overview.jobs, overview.triggers), (7, 4));
    Ok(())
}

pub async fn a_job_shows_its_settings_and_next_trigger(rig: &mut Rig) -> Result {
    let [sooner, later]: [Timestamp; 2] =
        ["2200-01-01T00:00Z".parse()?, "2300-01-01T00:00Z".parse()?];
    let job = idle("a")
        .data([("size", 50)])
        .overlap(Overlap::Queue)
        .max_concurrency(3)
        .timeout(HOUR)
        .trigger(Trigger::at(later).name("later"))
        .trigger(Trigger::at(sooner).name("sooner").data([("id", 1)]));
    rig.start([job]).await?;
    let job = rig.scheduler.job("a").await?.unwrap();
    assert_eq!(job.data, JobData::from([("size", 50)]));
    assert_eq!(
        (job.overlap, job.max_concurrency, job.timeout),
        (Overlap::Queue, Some(3), Some(HOUR))
    );
    assert_eq!(
        (job.triggers, job.next_run(), job.last_run),
        (2, Some(sooner), None)
    );
    assert!(!job.orphaned && !job.paused);
    let trigger = job.next_trigger.unwrap();
    assert_eq!(
        (&*trigger.name, &trigger.data),
        ("sooner", &[("id", 1)].into())
    );
    assert_eq!(rig.scheduler.trigger("a", "sooner").await?, Some(trigger));
    Ok(())
}

pub async fn replacing_a_job_keeps_its_triggers_pause_and_saved_data(rig: &mut Rig) -> Result {
    let old = JobSpec::new("a", |ctx| async move { Ok(ctx.save("cursor", 7)?) });
    rig.start([old
        .data([("old", true)])
        .trigger(Trigger::cron("0 0 1 1 *")?)])
        .await?;
    let scheduler = &rig.scheduler;
    scheduler.enqueue("a").await?.outcome().await?;
    scheduler.pause("a").await?;
    let trigger = scheduler.trigger("a", "default").await?;

    let (new, mut runs) = watched("a");
    scheduler
        .replace_job(
            new.data([("new", 1)])
                .trigger(Trigger::every(HOUR).name("more")),
        )
        .await?;
    scheduler.force(scheduler.enqueue("a").await?.id()).await?;
    assert_eq!(runs.pass().await.data(), [("cursor", 7), ("new", 1)].into());
    assert_eq!(scheduler.trigger("a", "default").await?, trigger);
    let job = rig.until("a", |job| job.counts.succeeded == 2).await?;
    assert_eq!((job.triggers, job.paused), (2, true));
    Ok(())
}

pub async fn removing_a_job_takes_its_triggers_history_and_waiting_runs(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.max_concurrency(1).trigger(Trigger::every(HOUR))])
        .await?;
    let scheduler = &rig.scheduler;
    scheduler.enqueue("a").await?;
    let running = runs.next().await;
    let waiting = scheduler.enqueue("a").await?;
    scheduler.remove_job("a").await?;
    assert!(!running.ctx.token().is_cancelled());

    scheduler.add_job(idle("a")).await?;
    drop(running);
    assert_eq!(waiting.outcome().await?, Outcome::Cancelled);
    let fresh = scheduler.enqueue("a").await?;
    fresh.outcome().await?;
    let history = scheduler.history("a").await?;
    assert_eq!(
        history.iter().map(|run| run.id).collect::<Vec<_>>(),
        [fresh.id()]
    );
    assert_eq!(scheduler.job("a").await?.unwrap().triggers, 0);
    assert!(runs.none_begins().await);
    Ok(())
}

pub async fn a_job_can_name_a_registered_handler(rig: &mut Rig) -> Result {
    rig.scheduler.register_handler("echo", |ctx| async move {
        ctx.write_output(&format!("{} {}", ctx.job(), ctx.data()));
        Ok(())
    })?;
    rig.start([]).await?;
    let job = || JobSpec::for_handler("customers/7", "echo").data([("id", 7)]);
    rig.scheduler.add_job(job().trigger(Trigger::now())).await?;
    let again = rig.scheduler.add_job(job()).await;
    assert!(
        matches!(again, Err(SchedulerError::DuplicateJob(_))),
        "{again:?}"
    );

    let job = rig
        .until("customers/7", |job| job.counts.succeeded == 1)
        .await?;
    assert_eq!(job.handler.as_deref(), Some("echo"));
    assert_eq!(
        rig.scheduler.history(job.key).await?[0].output,
        r#"customers/7 {"id":7}"#
    );
    Ok(())
}

pub async fn odd_text_stays_text(rig: &mut Rig) -> Result {
    const KEY: &str = "é'; DROP TABLE job; --/<b>\\ $1 ? 🦀";
    const TEXT: &str = "a\0b\n'\"\\u0000 🦀";
    let job = JobSpec::new(KEY, |ctx| async move {
        let text: String = ctx.data().require(TEXT)?;
        ctx.write_output(&text);
        ctx.save("kept", &text)?;
        anyhow::bail!(text)
    });
    rig.start([job.description(TEXT)]).await?;
    let request = RunRequest::new(KEY)
        .data([(TEXT, TEXT)])
        .idempotency_key(KEY);
    let outcome = rig.scheduler.enqueue(request).await?.outcome().await?;
    assert_eq!(outcome, Outcome::Failed(TEXT.into()));
    assert_eq!(rig.scheduler.history(KEY).await?[0].output, TEXT);
    let job = rig.scheduler.job(KEY).await?.unwrap();
    assert_eq!(
        (job.description.as_deref(), job.data),
        (Some(TEXT), [("kept", TEXT)].into())
    );
    // Text that no key could hold finds nothing, and breaks nothing.
    assert_eq!(rig.scheduler.job(TEXT).await?, None);
    assert_eq!(rig.scheduler.jobs(Query::all().search(TEXT)).await?, []);
    Ok(())
}
