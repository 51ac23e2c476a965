use futures_util::future::BoxFuture;
use hostling::jiff::{SignedDuration, Timestamp};
use hostling::scheduler::{JobInfo, JobSpec, Misfire, Query, RunRecord, Scheduler, Scope, Trigger};
use hostling::{CancellationToken, CronService, HostedService, Result, async_trait};
use tokio::sync::oneshot;

use super::rig::{HOUR, Rig, idle, ms, watched};

pub async fn an_interval_ticks_on_its_anchor_and_never_early(rig: &mut Rig) -> Result {
    let anchor = Timestamp::from_second(Timestamp::now().as_second())?;
    rig.start([idle("a").trigger(Trigger::every(ms(50)).starts_at(anchor).times(4))])
        .await?;
    rig.until("a", |job| job.counts.succeeded == 4 && job.triggers == 0)
        .await?;
    let history = rig.scheduler.history("a").await?;
    assert!(history.is_sorted_by(|newer, older| newer.scheduled_at > older.scheduled_at));
    for run in history {
        assert_eq!(
            anchor.duration_until(run.scheduled_at).as_nanos() % 50_000_000,
            0
        );
        assert!(run.started_at >= run.scheduled_at);
        assert_eq!(run.trigger.as_deref(), Some("default"));
    }
    Ok(())
}

pub async fn a_cron_trigger_fires_on_its_seconds(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.trigger(Trigger::cron("* * * * * *")?.times(5))])
        .await?;
    let first = runs.pass().await.scheduled_at();
    let second = runs.next().await;
    let tick = second.ctx.scheduled_at();
    assert!(first < tick && tick <= Timestamp::now() && tick.subsec_nanosecond() == 0);
    let trigger = rig.scheduler.trigger("a", "default").await?.unwrap();
    assert_eq!((trigger.last_run, trigger.remaining), (Some(tick), Some(3)));
    assert!(trigger.next_run > Some(tick));
    Ok(())
}

pub async fn one_shots_fire_once_and_leave_their_job(rig: &mut Rig) -> Result {
    let date = Timestamp::from_millisecond(Timestamp::now().as_millisecond() + 100)?;
    let job = idle("a")
        .trigger(Trigger::now().name("now"))
        .trigger(Trigger::after(ms(50)).name("after"))
        .trigger(Trigger::at(date).name("at"))
        .trigger(Trigger::at(Timestamp::UNIX_EPOCH).name("past"));
    rig.start([job]).await?;
    let job = rig
        .until("a", |job| {
            job.triggers == 0 && job.running + job.waiting == 0
        })
        .await?;
    assert_eq!(job.counts.succeeded, 4);
    let history = rig.scheduler.history("a").await?;
    assert!(
        history
            .iter()
            .any(|run| run.trigger.as_deref() == Some("at") && run.scheduled_at == date)
    );

    rig.scheduler
        .add_trigger("a", Trigger::now().name("now"))
        .await?;
    rig.until("a", |job| job.counts.succeeded == 5)
        .await
        .map(drop)
}

pub async fn a_fixed_delay_counts_from_the_end_of_each_run(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.trigger(Trigger::fixed_delay(ms(50)))])
        .await?;
    let first = runs.next().await;
    assert!(runs.none_begins().await);
    assert_eq!(
        rig.scheduler
            .trigger("a", "default")
            .await?
            .unwrap()
            .next_run,
        None
    );
    let ended = Timestamp::now();
    drop(first);
    assert!(
        ended.duration_until(runs.pass().await.scheduled_at()) >= SignedDuration::from_millis(49)
    );
    assert_eq!(rig.scheduler.job("a").await?.unwrap().counts.skipped, 0);
    Ok(())
}

/// Five ticks, 10 ms apart, which come while the jobs are starting or paused. Gives the ticks that
/// ran of a job with each misfire policy, and then those of a one-shot that would rather be skipped.
async fn five_ticks_that_wait(rig: &mut Rig, is_paused: bool) -> Result<Vec<Vec<i128>>> {
    let policies = [
        ("once", Misfire::RunOnce),
        ("all", Misfire::RunAll { cap: 3 }),
        ("skip", Misfire::Skip),
    ];
    let jobs = policies.map(|(key, misfire)| idle(key).misfire(misfire));
    let (scheduler, clock) = (rig.scheduler.clone(), rig.host.context().clock());
    let (tell, start) = oneshot::channel();
    let miss_ticks = async move {
        let start = set_five_ticks(&scheduler).await?;
        clock.sleep_until(start + ms(100)).await;
        _ = tell.send(start);
        Ok(())
    };
    if is_paused {
        rig.scheduler.pause(Scope::All).await?;
        rig.start(jobs).await?;
        miss_ticks.await?;
        rig.scheduler.resume(Scope::All).await?;
    } else {
        let slow = SlowToFinishStarting(Some(Box::pin(miss_ticks)));
        rig.host.add_hosted_service(slow);
        rig.start(jobs).await?;
    }
    let start = start.await?;
    let mut ticks = Vec::new();
    for (job, _) in policies {
        let is_done = |job: &JobInfo| job.triggers == 0 && job.running + job.waiting == 0;
        rig.until(job, is_done).await?;
        let history = rig.scheduler.history(job).await?;
        let offset = |run: &RunRecord| start.duration_until(run.scheduled_at).as_millis();
        ticks.push(history.iter().map(offset).collect());
    }
    Ok(ticks)
}

/// Gives the time of the first. It tries a later one if setting the triggers took until then.
async fn set_five_ticks(scheduler: &Scheduler) -> Result<Timestamp> {
    let mut lead = 2;
    loop {
        let start = Timestamp::from_second(Timestamp::now().as_second() + lead)?;
        let five_ticks = Trigger::every(ms(10))
            .starts_at(start)
            .ends_at(start + ms(40));
        scheduler.set_trigger("once", five_ticks.clone()).await?;
        scheduler.set_trigger("all", five_ticks).await?;
        scheduler
            .set_trigger("skip", Trigger::at(start - HOUR))
            .await?;
        if Timestamp::now() < start {
            return Ok(start);
        }
        lead *= 2;
    }
}

/// Holds up the host after its triggers have been armed.
struct SlowToFinishStarting(Option<BoxFuture<'static, Result>>);

#[async_trait]
impl HostedService for SlowToFinishStarting {
    async fn start(&mut self, _: CancellationToken) -> Result {
        Ok(())
    }

    async fn started(&mut self, _: CancellationToken) -> Result {
        self.0.take().unwrap().await
    }

    async fn stop(&mut self, _: CancellationToken) -> Result {
        Ok(())
    }
}

pub async fn missed_ticks_follow_the_misfire_policy(rig: &mut Rig) -> Result {
    let ticks = five_ticks_that_wait(rig, false).await?;
    assert_eq!(ticks, [&[40][..], &[40, 30, 20], &[]]);
    Ok(())
}

pub async fn ticks_in_a_pause_are_skipped_unless_all_are_asked_for(rig: &mut Rig) -> Result {
    let ticks = five_ticks_that_wait(rig, true).await?;
    assert_eq!(ticks, [&[][..], &[40, 30, 20], &[-3_600_000]]);
    Ok(())
}

pub async fn every_scope_pauses_and_resumes(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("group/a");
    rig.start([job]).await?;
    let scheduler = &rig.scheduler;
    for scope in [
        Scope::All,
        Scope::group("group"),
        "group/a".into(),
        ("group/a", "default").into(),
    ] {
        scheduler
            .add_trigger("group/a", Trigger::after(HOUR))
            .await?;
        scheduler.pause(scope.clone()).await?;
        scheduler.replace_trigger("group/a", Trigger::now()).await?;
        assert!(runs.none_begins().await, "{scope:?}");
        assert!(scheduler.triggers("group/a", Query::all()).await?[0].paused);
        let overview = scheduler.overview().await?;
        assert_eq!(overview.paused, scope == Scope::All);
        assert_eq!(
            overview.paused_groups == ["group"],
            scope == Scope::group("group")
        );

        if matches!(scope, Scope::Trigger(..)) {
            scheduler.enqueue("group/a").await?;
            assert_eq!(runs.pass().await.trigger(), None);
        }
        scheduler.resume(scope).await?;
        assert_eq!(runs.pass().await.trigger(), Some("default"));
    }
    Ok(())
}

pub async fn rescheduling_changes_the_next_time_only_if_the_schedule_changes(
    rig: &mut Rig,
) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.trigger(Trigger::every(HOUR))]).await?;
    let scheduler = &rig.scheduler;
    let next = async || {
        scheduler
            .trigger("a", "default")
            .await
            .unwrap()
            .unwrap()
            .next_run
            .unwrap()
    };
    let before = next().await;
    tokio::time::sleep(ms(300)).await;
    scheduler
        .replace_trigger("a", Trigger::every(HOUR).data([("id", 1)]))
        .await?;
    assert!(before.duration_until(next().await).unsigned_abs() < ms(250));

    scheduler
        .replace_trigger("a", Trigger::every(ms(20)).data([("id", 2)]))
        .await?;
    assert_eq!(runs.pass().await.data().require::<u8>("id")?, 2);
    scheduler.remove_trigger("a", "default").await?;
    assert_eq!(scheduler.trigger("a", "default").await?, None);
    Ok(())
}

pub async fn setting_a_trigger_adds_or_replaces_it(rig: &mut Rig) -> Result {
    rig.start([idle("a")]).await?;
    let scheduler = &rig.scheduler;
    let set = |job, id| scheduler.set_trigger(job, Trigger::every(HOUR).data([("id", id)]));
    tokio::try_join!(set("a", 1), set("a", 2), set("a", 3))?;
    set("a", 4).await?;
    let triggers = scheduler.triggers("a", Query::all()).await?;
    let data = Vec::from_iter(triggers.into_iter().map(|trigger| trigger.data));
    assert_eq!(data, [[("id", 4)].into()]);
    assert!(set("b", 1).await.is_err());
    Ok(())
}

pub async fn a_delay_that_is_set_again_counts_from_the_call(rig: &mut Rig) -> Result {
    rig.start([idle("a")]).await?;
    let scheduler = &rig.scheduler;
    let next = async || {
        let trigger = scheduler.trigger("a", "default").await.unwrap();
        trigger.unwrap().next_run.unwrap()
    };
    scheduler.set_trigger("a", Trigger::after(HOUR)).await?;
    let first = next().await;
    tokio::time::sleep(ms(300)).await;
    scheduler.set_trigger("a", Trigger::after(HOUR)).await?;
    let second = next().await;
    assert!(second > first + ms(250), "{first} {second}");

    // Declaring it again is no such call.
    tokio::time::sleep(ms(300)).await;
    scheduler
        .replace_job(idle("a").trigger(Trigger::after(HOUR)))
        .await?;
    assert!(next().await < second + ms(250));
    Ok(())
}

pub async fn jitter_holds_a_run_back_and_keeps_its_tick(rig: &mut Rig) -> Result {
    let tick = Timestamp::UNIX_EPOCH;
    rig.start([
        idle("brief").trigger(Trigger::at(tick).jitter(ms(50))),
        idle("long").trigger(Trigger::at(tick).jitter(HOUR * 24 * 365)),
    ])
    .await?;
    rig.until("brief", |job| job.counts.succeeded == 1).await?;
    assert_eq!(rig.scheduler.history("brief").await?[0].scheduled_at, tick);
    let long = rig.until("long", |job| job.triggers == 0).await?;
    assert_eq!((long.waiting, long.running, long.last_run), (1, 0, None));
    Ok(())
}

pub async fn a_built_in_service_is_a_job_of_the_store(rig: &mut Rig) -> Result {
    rig.host
        .add_hosted_service(CronService::new("tick", "* * * * * *", |_| async {
            Ok(())
        })?);
    rig.start([idle("plain")]).await?;
    let job = rig.until("tick", |job| job.counts.succeeded > 0).await?;
    assert_eq!(
        job.durable,
        rig.scheduler.job("plain").await?.unwrap().durable
    );
    assert!(
        rig.scheduler
            .add_job(JobSpec::new("tick", |_| async { Ok(()) }))
            .await
            .is_err()
    );

    let restarted = Timestamp::now();
    rig.host.services().restart("tick").await?;
    rig.until("tick", |job| job.last_run > Some(restarted))
        .await
        .map(drop)
}
