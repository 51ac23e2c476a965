//! What an operator asks of a store when things go wrong.

use hostling::Result;
use hostling::cluster::ExpiringSet;
use hostling::cron::parse_zone;
use hostling::jiff::Timestamp;
use hostling::jiff::civil::{Weekday, date, time};
use hostling::scheduler::{
    CalendarUnit, JobSpec, Outcome, Query, RunInfo, RunRequest, RunState, Scope, Trigger,
};
use hostling::throttle::Priority;

use super::rig::{HOUR, Rig, idle, ms, watched_past_its_token};

pub async fn a_search_ignores_the_case_of_any_letter_and_has_no_wildcards(rig: &mut Rig) -> Result {
    let keys = ["Überweisung", "ОТЧЁТ", "οδος", "a.b", "a*[b]^\\(?", "axb"];
    rig.start(keys.map(idle)).await?;
    for (text, expected) in [
        ("überw", &keys[..1]),
        ("ÜBERW", &keys[..1]),
        ("тчё", &keys[1..2]),
        ("ΟΔΟΣ", &keys[2..3]),
        ("A.B", &keys[3..4]),
        ("*[B]^\\(?", &keys[4..5]),
        ("?", &keys[4..5]),
        ("uberw", &[]),
        (&"ü".repeat(100_000), &[]),
        ("a\0", &[]),
    ] {
        let found = rig.scheduler.jobs(Query::all().search(text)).await?;
        let found = Vec::from_iter(found.iter().map(|job| job.key.as_str()));
        assert_eq!(found, expected, "{text}");
    }
    let trigger = Trigger::every(HOUR).name("Été");
    rig.scheduler.add_trigger("axb", trigger).await?;
    let found = rig.scheduler.triggers("axb", Query::all().search("éTÉ"));
    assert_eq!(found.await?.len(), 1);
    Ok(())
}

pub async fn a_job_and_its_trigger_name_the_switches_that_hold_them(rig: &mut Rig) -> Result {
    let job = idle("mail/daily").trigger(Trigger::every(HOUR));
    rig.start([job, idle("other")]).await?;
    let (scheduler, trigger) = (&rig.scheduler, ("mail/daily", "default").into());
    let scopes = [
        Scope::All,
        Scope::group("mail"),
        "mail/daily".into(),
        trigger,
    ];
    for scope in &scopes {
        scheduler.pause(scope.clone()).await?;
    }
    let other = scheduler.job("other").await?.unwrap();
    assert_eq!(other.paused_by, [Scope::All]);
    for (resumed, scope) in scopes.iter().enumerate() {
        let job = scheduler.job("mail/daily").await?.unwrap();
        assert_eq!(job.paused_by, scopes[resumed..3]);
        assert_eq!(job.next_trigger.unwrap().paused_by, scopes[resumed..]);
        let trigger = scheduler.trigger("mail/daily", "default").await?.unwrap();
        assert_eq!(trigger.paused_by, scopes[resumed..]);
        scheduler.resume(scope.clone()).await?;
    }
    let trigger = scheduler.trigger("mail/daily", "default").await?.unwrap();
    assert_eq!(trigger.paused_by, []);
    Ok(())
}

pub async fn a_schedule_is_told_in_its_zone_with_its_exclusions(rig: &mut Rig) -> Result {
    let (paris, noon) = (parse_zone("Europe/Paris")?, "2200-01-31T11:00Z");
    let noon: Timestamp = noon.parse()?;
    let workdays = Trigger::cron("0 9 * * *")?
        .except_weekdays([Weekday::Sunday, Weekday::Saturday])
        .except_between(time(22, 0, 0, 0), time(6, 0, 30, 0))
        .except_dates([date(2200, 12, 25)]);
    rig.start([idle("a")]).await?;
    for (trigger, expected) in [
        (Trigger::at(noon), "Once, at 2200-01-31 12:00"),
        (
            Trigger::calendar(1, CalendarUnit::Months).starts_at(noon),
            "Every month, from 2200-01-31 12:00",
        ),
        (
            workdays,
            "At 09:00 every day, except Saturdays, Sundays, 22:00 to 06:00:30, 2200-12-25",
        ),
    ] {
        let trigger = trigger.timezone(paris.clone());
        rig.scheduler.set_trigger("a", trigger).await?;
        let shown = rig.scheduler.trigger("a", "default").await?.unwrap();
        assert_eq!(shown.schedule, format!("{expected} (Europe/Paris)"));
    }
    let unzoned = Trigger::cron("0 9 * * *")?;
    rig.scheduler.set_trigger("a", unzoned.clone()).await?;
    let shown = rig.scheduler.trigger("a", "default").await?.unwrap();
    let in_system_zone = unzoned.timezone(parse_zone("system")?).to_string();
    assert!(shown.schedule == in_system_zone && in_system_zone.ends_with(')'));
    Ok(())
}

pub async fn a_run_that_ignores_a_cancel_is_stopping_until_it_ends(rig: &mut Rig) -> Result {
    let (stubborn, mut runs) = watched_past_its_token("a");
    rig.start([stubborn]).await?;
    let id = rig.scheduler.enqueue("a").await?.id();
    let running = runs.next().await;
    assert!(!rig.run(id).await?.stopping);
    rig.scheduler.cancel(id).await?;
    let run = rig.run(id).await?;
    assert_eq!((run.state, run.stopping), (RunState::Running, true));
    drop(running);
    rig.scheduler.outcome(id).await?;
    assert!(!rig.run(id).await?.stopping);
    Ok(())
}

pub async fn failed_runs_are_grouped_and_found_by_their_errors(rig: &mut Rig) -> Result {
    let failing = |key| {
        JobSpec::new(key, |ctx| async move {
            anyhow::bail!(ctx.data().require::<String>("error")?)
        })
    };
    rig.start([failing("a"), failing("b"), idle("c")]).await?;
    let long = |end| format!("{}{end}", "é\"".repeat(200));
    let (scheduler, mut ids) = (&rig.scheduler, Vec::new());
    for (job, error) in [
        ("a", "code 3".into()),
        ("a", "code 30".into()),
        ("b", "code 3".into()),
        ("a", "code 3".into()),
        ("a", "code 3".into()),
        ("a", long(1)),
        ("a", long(2)),
        ("c", String::new()),
    ] {
        let request = RunRequest::new(job).data([("error", error)]);
        let run = scheduler.enqueue(request).await?;
        ids.push(run.id());
        run.outcome().await?;
    }
    let groups = scheduler.failures(Query::all().limit(3)).await?;
    let found = groups
        .iter()
        .map(|it| (it.job.as_str(), it.runs, it.newest));
    let expected = [("a", 3, ids[4]), ("a", 2, ids[6]), ("b", 1, ids[2])];
    assert_eq!(Vec::from_iter(found), expected);
    assert_eq!(groups[1].outcome, Outcome::Failed(long(2)));
    assert_eq!(groups[0].last_failed_at, rig.run(ids[4]).await?.ended_at);
    for group in &groups {
        let alike = Query::all().job(&group.job).failed_with(&group.outcome);
        assert_eq!(scheduler.count_runs(alike).await?, group.runs);
    }
    assert_eq!(scheduler.failures(Query::all().job("b")).await?.len(), 1);
    let timed_out = Query::all().failed_with(&Outcome::TimedOut);
    assert_eq!(scheduler.runs(timed_out).await?, []);

    let code_3 = Query::all().failed_with(&groups[0].outcome);
    assert_eq!(
        scheduler.discard_all(code_3.clone().up_to(ids[3])).await?,
        3
    );
    let left = scheduler.runs(code_3).await?;
    assert_eq!(Vec::from_iter(left.iter().map(|run| run.id)), [ids[4]]);
    Ok(())
}

pub async fn pages_have_every_run_once_whatever_its_job_priority_and_state(
    rig: &mut Rig,
) -> Result {
    const JOBS: [&str; 4] = ["mail/a", "b", "mail/c", "d"];
    rig.start(JOBS.map(idle)).await?;
    let scheduler = &rig.scheduler;
    scheduler.pause(Scope::All).await?;
    let mut requests = Vec::new();
    for n in 0..90 {
        let request =
            RunRequest::new(JOBS[n * n % 7 % 4]).priority(Priority::try_from([0, 5, 9][n % 3])?);
        let request = if n % 5 < 2 {
            request.partition(n % 5)
        } else {
            request
        };
        requests.push(if n % 4 == 0 {
            request.delay(HOUR)
        } else {
            request
        });
    }
    for run in scheduler.enqueue_many(requests).await?.iter().step_by(11) {
        scheduler.cancel(run.id()).await?;
    }
    let all = scheduler.runs(Query::all()).await?;
    assert_eq!(all.len(), 90);
    type Finds = fn(&RunInfo) -> bool;
    let filters: [(_, Finds); _] = [
        (Query::all(), |_| true),
        (Query::all().job("b"), |run| run.job.as_str() == "b"),
        (Query::all().job("d"), |_| false),
        (Query::all().group("mail"), |run| run.job.group().is_some()),
        (Query::all().partition(1), |run| {
            run.partition.as_deref() == Some("1")
        }),
    ];
    for (filter, finds) in filters {
        for state in [
            None,
            Some(RunState::Ready),
            Some(RunState::Scheduled),
            Some(RunState::Cancelled),
        ] {
            let query = state.into_iter().fold(filter.clone(), Query::state);
            let wanted = |run: &&RunInfo| finds(run) && state.is_none_or(|it| it == run.state);
            let wanted = Vec::from_iter(all.iter().filter(wanted).map(|run| run.id));
            assert_eq!(
                scheduler.count_runs(query.clone()).await?,
                wanted.len() as u64,
                "{query:?}"
            );
            let mut query = query.limit(4);
            for page in wanted.chunks(4).chain([&[][..]]) {
                let found = scheduler.runs(query.clone()).await?;
                assert_eq!(
                    Vec::from_iter(found.iter().map(|run| run.id)),
                    page,
                    "{query:?}"
                );
                query = page.last().into_iter().fold(query, Query::after);
            }
        }
    }
    Ok(())
}

pub async fn all_that_a_query_finds_can_be_moved_and_forced(rig: &mut Rig) -> Result {
    rig.start([idle("a"), idle("b")]).await?;
    let (scheduler, later): (_, Timestamp) = (&rig.scheduler, "2200-01-01T00:00Z".parse()?);
    scheduler.pause(Scope::All).await?;
    let runs = scheduler.enqueue_many(["a", "a", "b"]).await?;
    assert_eq!(scheduler.reschedule_all(Query::all(), later).await?, 3);
    assert_eq!(scheduler.force_all(Query::all().job("a")).await?, 2);
    for run in &runs[..2] {
        assert!(scheduler.outcome(run.id()).await?.is_success());
    }
    assert_eq!(rig.run(runs[2].id()).await?.due_at, Some(later));
    Ok(())
}

pub async fn a_member_of_a_set_is_kept_for_its_time(rig: &mut Rig) -> Result {
    let [set, other] = ["a", "b"].map(|name| ExpiringSet::new(&rig.scheduler, name));
    for (member, lifetime) in [("z", ms(1)), ("z", HOUR), ("brief", ms(20)), ("y", HOUR)] {
        set.insert(member, lifetime).await?;
    }
    while set.members().await? != ["y", "z"] {
        tokio::time::sleep(ms(10)).await;
    }
    assert_eq!(other.members().await?, [""; 0]);
    let both = tokio::try_join!(set.insert_new("brief", HOUR), set.insert_new("brief", HOUR))?;
    assert_ne!(both.0, both.1);
    let both = tokio::try_join!(set.remove("y"), set.remove("y"))?;
    assert_ne!(both.0, both.1);
    assert_eq!(set.members().await?, ["brief", "z"]);
    let refusal = set.insert("", HOUR).await.unwrap_err();
    assert_eq!(refusal.to_string(), "the member is empty");
    Ok(())
}
