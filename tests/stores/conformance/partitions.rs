//! Limits and order for each of a job's partitions.

use std::collections::BTreeSet;

use hostling::Result;
use hostling::anyhow::ensure;
use hostling::jiff::Timestamp;
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{
    JobSpec, Query, RunId, RunRequest, RunState, Snooze, WaitReason, with_state,
};
use hostling::throttle::{Limits, Priority, Rate, Throttle};

use super::rig::{HOUR, Rig, idle, ms, watched};
use crate::support::{Gauge, Log, eventually, message};

pub fn of(partition: &str) -> RunRequest {
    RunRequest::new("a").partition(partition)
}

pub fn at_once(limit: u32) -> Limits {
    Limits::new().max_concurrency(limit)
}

impl Rig {
    pub async fn until_waits(&self, run: RunId, reason: WaitReason) -> Result {
        eventually(async || Ok(self.run(run).await?.waiting_for == Some(reason))).await
    }
}

pub async fn a_saturated_partition_starves_no_other(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.per_partition(at_once(2))]).await?;
    let busy = rig.scheduler.enqueue_many(vec![of("busy"); 2000]).await?;
    let held = [runs.next().await, runs.next().await];
    assert_eq!(held[1].ctx.partition(), Some("busy"));
    for request in [of("quiet"), RunRequest::new("a")] {
        let run = rig.scheduler.enqueue(request).await?;
        assert_eq!(runs.pass().await.run_id(), run.id());
        run.outcome().await?;
    }
    assert!(runs.none_begins().await);
    (rig.until_waits(busy[2].id(), WaitReason::PartitionLimit)).await?;
    let listed = rig.scheduler.partitions(Query::all()).await?;
    let listed = Vec::from_iter(listed.iter().map(|it| (&*it.key, it.ready, it.running)));
    assert_eq!(listed, [("busy", 1998, 2)]);
    let job = rig.scheduler.job("a").await?.unwrap();
    assert_eq!(
        job.ready_since,
        Some(rig.run(busy[2].id()).await?.scheduled_at)
    );
    assert!(job.last_success >= job.ready_since);
    for (state, count) in [
        (RunState::Ready, 1998),
        (RunState::Running, 2),
        (RunState::Succeeded, 2),
    ] {
        assert_eq!(
            rig.scheduler.count_runs(Query::all().state(state)).await?,
            count
        );
    }
    let [first, _second] = held;
    drop(first);
    assert_eq!(runs.next().await.ctx.run_id(), busy[2].id());
    Ok(())
}

pub async fn runs_with_no_partition_are_not_limited_and_disturb_nobody(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.ordered_per_partition()]).await?;
    rig.scheduler.enqueue_many(["a"; 5]).await?;
    let mut held = Vec::new();
    for _ in 0..5 {
        held.push(runs.next().await);
    }
    rig.scheduler.enqueue(of("p")).await?;
    assert_eq!(runs.next().await.ctx.partition(), Some("p"));
    Ok(())
}

pub async fn partitions_take_turns_within_a_priority(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.scheduler.add_job(job.max_concurrency(1)).await?;
    for (partition, count) in [("x", 4), ("y", 2), ("z", 1)] {
        rig.scheduler
            .enqueue_many(vec![of(partition); count])
            .await?;
    }
    let urgent = of("u").priority(Priority::HIGHEST);
    rig.scheduler.enqueue_many([urgent.clone(), urgent]).await?;
    rig.start([]).await?;
    let mut order = String::new();
    for _ in 0..9 {
        order += runs.pass().await.partition().unwrap();
    }
    assert_eq!(order, "uuxyzxyxx");

    // The runs with no partition take every other turn.
    rig.until("a", |job| job.counts.succeeded == 9).await?;
    let mixed = [vec![RunRequest::new("a"); 3], vec![of("x"); 3]].concat();
    rig.scheduler.enqueue_many(mixed).await?;
    let mut kinds = Vec::new();
    for _ in 0..6 {
        kinds.push(runs.pass().await.partition().is_some());
    }
    assert!(kinds.windows(2).all(|pair| pair[0] != pair[1]), "{kinds:?}");
    Ok(())
}

pub async fn an_enqueue_that_races_a_release_is_not_stranded(rig: &mut Rig) -> Result {
    let gauge = Gauge::default();
    rig.start([gauge.job("a", ms(1)).per_partition(at_once(1))])
        .await?;
    let caller = async || {
        for _ in 0..30 {
            rig.scheduler.enqueue(of("p")).await?.outcome().await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(caller(), caller(), caller())?;
    assert_eq!(gauge.peak(), 1);
    Ok(())
}

pub async fn each_partition_has_its_own_rate(rig: &mut Rig) -> Result {
    let hourly = Limits::new().rate(Rate::new(1, HOUR).burst(2));
    rig.start([idle("a").per_partition(hourly)]).await?;
    for partition in ["x", "y", "x", "y"] {
        rig.scheduler
            .enqueue(of(partition))
            .await?
            .outcome()
            .await?;
    }
    let third = rig.scheduler.enqueue(of("x")).await?;
    rig.scheduler.enqueue(of("z")).await?.outcome().await?;
    let waits_for = rig.run(third.id()).await?.waiting_for;
    assert_eq!(waits_for, Some(WaitReason::PartitionLimit));

    let faster = Limits::new().rate(Rate::per_second(10));
    let began = Timestamp::now();
    (rig.scheduler.replace_job(idle("a").per_partition(faster))).await?;
    let more = rig.scheduler.enqueue_many(vec![of("x"); 4]).await?;
    more[3].outcome().await?;
    assert!(Timestamp::now() >= began + ms(390));
    Ok(())
}

pub async fn a_raised_limit_applies_to_runs_that_wait(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.clone().per_partition(at_once(1))]).await?;
    let both = rig.scheduler.enqueue_many([of("p"), of("p")]).await?;
    let _first = runs.next().await;
    (rig.scheduler.replace_job(job.per_partition(at_once(2)))).await?;
    assert_eq!(runs.next().await.ctx.run_id(), both[1].id());
    Ok(())
}

pub async fn a_snooze_can_hold_its_whole_partition(rig: &mut Rig) -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        match ctx
            .data()
            .get::<u64>("wait")?
            .filter(|_| !ctx.is_last_attempt())
        {
            Some(wait) => Err(Snooze::new(ms(wait)).whole_partition().into()),
            None => Ok(()),
        }
    });
    rig.start([job.retry(Retry::times(1))]).await?;
    let mut others = Vec::new();
    for (partition, wait) in [("long", 3_600_000), ("brief", 500)] {
        let snoozer = rig
            .scheduler
            .enqueue(of(partition).data([("wait", wait)]))
            .await?;
        rig.until_run(snoozer.id(), RunState::Scheduled).await?;
        let due_at = rig.run(snoozer.id()).await?.due_at;
        rig.scheduler.cancel(snoozer.id()).await?;
        others.push((rig.scheduler.enqueue(of(partition)).await?, due_at));
    }
    let (brief, due_at) = &others[1];
    brief.outcome().await?;
    let began = rig.run(brief.id()).await?.attempts[0].started_at;
    assert!(due_at.is_none_or(|due_at| began + ms(20) >= due_at));
    let held = rig
        .scheduler
        .partitions(Query::all().partition("long"))
        .await?;
    assert!(held[0].held_until > Some(began + HOUR / 2));
    let waits_for = rig.run(others[0].0.id()).await?.waiting_for;
    assert_eq!(waits_for, Some(WaitReason::PartitionLimit));
    rig.scheduler.force(others[0].0.id()).await?;
    assert!(others[0].0.outcome().await?.is_success());
    Ok(())
}

/// Each run logs its name, and fails as often as its data says.
fn ordered(log: &Log<String>) -> JobSpec {
    let work = with_state(log.clone(), |log, ctx| async move {
        let name: String = ctx.data().require("name")?;
        log.add(name.clone());
        let tries = log.all().iter().filter(|it| **it == name).count();
        ensure!(tries > ctx.data().require("failures")?, "no luck");
        Ok(())
    });
    let retry = Retry::times(1).backoff(Backoff::fixed(ms(50)));
    JobSpec::new("a", work).ordered_per_partition().retry(retry)
}

fn named(name: &str, failures: usize) -> RunRequest {
    of("p")
        .data([("name", name)])
        .data([("failures", failures)])
}

pub async fn an_ordered_partition_keeps_its_order_through_delays_and_retries(
    rig: &mut Rig,
) -> Result {
    let log = Log::new();
    rig.start([ordered(&log)]).await?;
    let requests = [
        named("1", 0).delay(HOUR),
        named("2", 1).priority(Priority::LOWEST),
        named("3", 0).delay(HOUR),
        named("4", 0).priority(Priority::HIGHEST),
    ];
    let runs = rig.scheduler.enqueue_many(requests).await?;
    rig.until_waits(runs[3].id(), WaitReason::OtherRuns).await?;
    rig.scheduler.cancel(runs[2].id()).await?;
    rig.scheduler.force(runs[0].id()).await?;
    runs[3].outcome().await?;
    assert_eq!(log.all(), ["1", "2", "2", "4"]);
    Ok(())
}

pub async fn a_failed_run_holds_its_ordered_partition(rig: &mut Rig) -> Result {
    let log = Log::new();
    rig.start([ordered(&log)]).await?;
    let requests = [named("1", 2), named("2", 9), named("3", 0)];
    let runs = rig.scheduler.enqueue_many(requests).await?;
    runs[0].outcome().await?;
    let other = named("other", 0).partition("q");
    rig.scheduler.enqueue(other).await?.outcome().await?;
    let last = rig.run(runs[2].id()).await?;
    assert_eq!(last.waiting_for, Some(WaitReason::FailedRun));
    assert_eq!(last.held_by, Some(runs[0].id()));
    let held = rig.scheduler.partitions(Query::all().job("a")).await?;
    assert_eq!((held.len(), held[0].held_by), (1, last.held_by));

    rig.scheduler.retry_failed(runs[0].id()).await?;
    runs[1].outcome().await?;
    assert_eq!(rig.run(runs[2].id()).await?.held_by, Some(runs[1].id()));
    rig.scheduler.discard_failed(runs[1].id()).await?;
    runs[2].outcome().await?;
    assert_eq!(log.all(), ["1", "1", "other", "1", "2", "2", "3"]);
    Ok(())
}

pub async fn a_pause_holds_partitions_and_force_keeps_to_their_limits(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.per_partition(at_once(1))]).await?;
    let all = rig.scheduler.enqueue_many(vec![of("p"); 3]).await?;
    let first = runs.next().await;
    rig.scheduler.pause("a").await?;
    rig.scheduler.force(all[2].id()).await?;
    (rig.until_waits(all[2].id(), WaitReason::PartitionLimit)).await?;
    drop(first);
    assert_eq!(runs.pass().await.run_id(), all[2].id());
    all[2].outcome().await?;
    rig.until_waits(all[1].id(), WaitReason::Pause).await?;
    rig.scheduler.resume("a").await?;
    assert_eq!(runs.pass().await.run_id(), all[1].id());
    Ok(())
}

pub async fn runs_are_listed_by_partition_in_any_state(rig: &mut Rig) -> Result {
    let odd = "it's \"a\\b\", {x}";
    rig.scheduler.add_job(idle("a")).await?;
    let requests = [odd, "b", odd, "a", odd].map(of);
    let runs = rig.scheduler.enqueue_many(requests).await?;
    let later = rig.scheduler.enqueue(of(odd).delay(HOUR)).await?;
    let page = async |rig: &Rig, query: Query| {
        let found = rig.scheduler.runs(query.partition(odd)).await?;
        assert!(found.iter().all(|it| it.partition.as_deref() == Some(odd)));
        anyhow::Ok(Vec::from_iter(found.iter().map(|it| it.id)))
    };
    let ids = [4, 2, 0].map(|place| runs[place].id());
    assert_eq!(page(rig, Query::all().state(RunState::Ready)).await?, ids);
    rig.start([]).await?;
    rig.until("a", |job| job.counts.succeeded == 5).await?;
    assert_eq!(
        page(rig, Query::all().limit(2)).await?,
        [later.id(), ids[0]]
    );
    assert_eq!(
        page(rig, Query::all().after(ids[0]).limit(5)).await?,
        ids[1..]
    );
    assert_eq!(
        rig.scheduler
            .cancel_all(Query::all().partition(odd))
            .await?,
        1
    );
    Ok(())
}

pub async fn awaiting_a_run_that_its_own_partition_blocks_is_an_error(rig: &mut Rig) -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        if let Some(partition) = ctx.data().get::<String>("child")? {
            ctx.scheduler()
                .enqueue(of(&partition))
                .await?
                .outcome()
                .await?;
        }
        Ok(())
    });
    rig.start([job.per_partition(at_once(1))]).await?;
    for (child, is_stuck) in [("q", false), ("p", true)] {
        let run = rig
            .scheduler
            .enqueue(of("p").data([("child", child)]))
            .await?;
        let outcome = run.outcome().await?.to_string();
        assert_eq!(outcome.contains("cannot end while"), is_stuck, "{outcome}");
    }
    Ok(())
}

pub async fn bad_limits_and_keys_are_refused(rig: &mut Rig) -> Result {
    for (job, cause) in [
        (
            idle("a").per_partition(at_once(2)).ordered_per_partition(),
            "one at a time",
        ),
        (idle("a").per_partition(at_once(0)), "max_concurrency"),
        (
            idle("a").per_partition(Limits::new().spacing(HOUR)),
            "1h apart",
        ),
    ] {
        let refusal = message(rig.scheduler.add_job(job).await.unwrap_err());
        assert!(refusal.contains(cause), "{refusal}");
    }
    rig.scheduler.add_job(idle("a")).await?;
    for (request, cause) in [
        (of(&"x".repeat(256)), "the partition is 256 bytes long"),
        (of(" "), "the partition is empty"),
        (of("p").max_wait(HOUR), "unique"),
        (of("p").meta("big", "x".repeat(9000)), "8 KiB"),
    ] {
        let refusal = rig.scheduler.enqueue_many([of("fine"), request]).await;
        assert!(message(refusal.unwrap_err()).contains(cause), "{cause}");
    }
    assert_eq!(rig.scheduler.runs(Query::all()).await?, []);
    Ok(())
}

pub async fn waiting_for_a_throttle_costs_a_partition_neither_its_rate_nor_its_turn(
    rig: &mut Rig,
) -> Result {
    let api = Throttle::new(Limits::new().spacing(ms(300)))?;
    rig.scheduler.register_throttle("api", api)?;
    let (job, mut runs) = watched("a");
    let hourly = Limits::new().rate(Rate::new(1, HOUR).burst(2));
    rig.scheduler
        .add_job(job.throttle("api").per_partition(hourly))
        .await?;
    rig.scheduler
        .enqueue_many(["x", "y", "z", "x", "y", "z"].map(of))
        .await?;
    rig.start([]).await?;
    for _ in 0..2 {
        let mut round = BTreeSet::new();
        for _ in 0..3 {
            round.insert(runs.pass().await.partition().map(String::from));
        }
        assert_eq!(round.len(), 3);
    }
    Ok(())
}

pub async fn a_forced_run_passes_a_pause_once_those_before_it_are_gone(rig: &mut Rig) -> Result {
    rig.start([idle("a").ordered_per_partition(), idle("other")])
        .await?;
    rig.scheduler.pause("a").await?;
    let runs = rig.scheduler.enqueue_many(vec![of("p"); 6]).await?;
    rig.scheduler.force(runs[5].id()).await?;
    for run in &runs[..5] {
        rig.scheduler.enqueue("other").await?.outcome().await?;
        rig.scheduler.cancel(run.id()).await?;
    }
    assert!(runs[5].outcome().await?.is_success());
    Ok(())
}

pub async fn a_failure_holds_its_partition_only_while_the_job_is_ordered(rig: &mut Rig) -> Result {
    let job = JobSpec::new("a", |_| async { anyhow::bail!("no luck") });
    rig.start([job]).await?;
    let failed = rig.scheduler.enqueue(of("p")).await?;
    failed.outcome().await?;
    assert_eq!(rig.scheduler.partitions(Query::all()).await?, []);
    rig.scheduler
        .replace_job(idle("a").ordered_per_partition())
        .await?;
    let next = rig.scheduler.enqueue(of("p")).await?;
    assert_eq!(rig.run(next.id()).await?.held_by, Some(failed.id()));
    rig.scheduler.replace_job(idle("a")).await?;
    assert!(next.outcome().await?.is_success());
    Ok(())
}
