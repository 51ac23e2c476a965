//! Stores of schema 1. tests/data/store/README.md says what the dumps hold.

use hostling::Result;
use hostling::jiff::Timestamp;
use hostling::scheduler::{Outcome, Query, RunRequest, RunState, Trigger};
use hostling::sqlx::{self, Connection, PgConnection, SqliteConnection};

use crate::conformance::rig::{Rig, idle, ms};
use crate::fixture::Fixture;
use crate::gates::{Term, node_with_singleton};
use crate::support::{LEASE, Log, message, on_both_databases};

on_both_databases!(
    a_store_of_schema_1_opens_and_carries_on,
    every_kind_of_run_key_pause_and_token_is_kept,
    a_jobs_last_success_is_found_in_its_history,
    it_is_not_upgraded_by_a_client_or_under_a_live_node,
    a_connection_of_the_old_version_gets_errors,
    several_processes_may_upgrade_it_at_once,
);

async fn load_schema_1(fixture: &Fixture) -> Result {
    let name = if fixture.is_sqlite() {
        "sqlite"
    } else {
        "postgres"
    };
    let folder = env!("CARGO_MANIFEST_DIR");
    let dump = std::fs::read_to_string(format!("{folder}/tests/data/store/schema-1.{name}.sql"))?;
    fixture.execute(&dump).await;
    Ok(())
}

async fn a_store_of_schema_1_opens_and_carries_on(fixture: &Fixture) -> Result {
    load_schema_1(fixture).await?;
    // Its one tick is in the dump's history, and the same declaration must not repeat it.
    let welcome = idle("welcome").trigger(Trigger::at(Timestamp::UNIX_EPOCH));
    let mut node = Rig::new(fixture.store().lease(LEASE)?);
    node.scheduler
        .register_handler("mail", |_| async { Ok(()) })?;
    node.start([welcome]).await?;

    let client = fixture.client();
    let report = client.job("reports/daily").await?.unwrap();
    assert_eq!(report.data.to_string(), r#"{"format":"pdf","sent":1}"#);
    assert_eq!((report.paused, report.counts.succeeded), (true, 1));
    assert_eq!(
        report.next_trigger.unwrap().cron.unwrap(),
        "0 9 * * MON-FRI"
    );
    assert_eq!(client.history("reports/daily").await?[0].output, "sent ✓");
    let failed = client.failed_runs(Query::all()).await?;
    let last = &failed[0].last_attempt;
    assert_eq!(last.outcome, Outcome::Failed("no such address".into()));
    assert_eq!(failed[0].data.to_string(), r#"{"to":"nobody"}"#);
    let run = node.run(last.id).await?;
    assert_eq!(
        (run.outcome.as_ref(), run.scheduled_at.as_second()),
        (Some(&last.outcome), last.scheduled_at.as_second())
    );

    let newest = client.retry_failed(last.id).await?;
    let new = client.enqueue("mail").await?;
    assert!(new.id() > newest.id());
    // Those two, one that was queued, and one that a dead node had.
    node.until("mail", |job| job.counts.succeeded == 4).await?;
    let welcome = client.job("welcome").await?.unwrap();
    assert_eq!((welcome.counts.succeeded, welcome.triggers), (1, 0));
    Ok(())
}

async fn every_kind_of_run_key_pause_and_token_is_kept(fixture: &Fixture) -> Result {
    load_schema_1(fixture).await?;
    let (text, due) = ("x".repeat(5000), "2200-01-01T00:00Z".parse::<Timestamp>()?);
    let micros = due.as_microsecond();
    let rows = format!(
        r#"INSERT INTO hostling_run (lane, id, job_id, priority, scheduled_at, attempt, not_before,
            trigger_id, trigger_name, recurs, data) VALUES
            (11000000000000001, 101, 1, 2, 7, 3, {micros}, 2, 'default', 1, '{{"text":"{text}"}}'),
            (12000000000000001, 102, 1, 5, 8, 1, NULL, 2, 'default', 1, NULL);
        INSERT INTO hostling_outcome VALUES (103, '{{"status":"vetoed"}}', {micros});
        INSERT INTO hostling_key VALUES (5, 'succeeded', 104, {micros});
        INSERT INTO hostling_gate (name, token) VALUES ('singleton/poller', 41);
        INSERT INTO hostling_hold VALUES ('singleton/poller', 6, 0);
        UPDATE hostling_job SET paused = 1 WHERE key = 'mail';
        UPDATE hostling_trigger SET paused = 1"#
    );
    fixture.execute(&rows).await;
    fixture.store().migrate().await?;

    let client = fixture.client();
    let runs = client.runs(Query::all().job("reports/daily")).await?;
    let (blocked, delayed) = (&runs[0], &runs[1]);
    assert_eq!(
        (delayed.state, delayed.due_at, delayed.attempt),
        (RunState::Scheduled, Some(due), 3)
    );
    assert_eq!(delayed.data.require::<String>("text")?, text);
    assert_eq!(blocked.state, RunState::Blocked);
    client.cancel(delayed.id).await?;
    let state = client.run(blocked.id).await?.unwrap().state;
    assert_eq!(state, RunState::Ready);

    assert_eq!(client.outcome("103".parse()?).await?, Outcome::Vetoed);
    let again = RunRequest::new("mail").idempotency_key("succeeded");
    let again = client.enqueue(again).await?;
    assert!(again.is_duplicate() && again.outcome().await?.is_success());
    assert!(client.job("mail").await?.unwrap().paused);
    client
        .resume(hostling::scheduler::Scope::group("reports"))
        .await?;
    let trigger = client.trigger("reports/daily", "default").await?;
    assert!(trigger.unwrap().paused);

    let terms = Log::new();
    let _node = node_with_singleton(fixture.store(), &terms).await?;
    assert_eq!(terms.reaches(1).await, [Term::Began(42)]);
    Ok(())
}

async fn a_jobs_last_success_is_found_in_its_history(fixture: &Fixture) -> Result {
    load_schema_1(fixture).await?;
    let later_failure = "INSERT INTO hostling_history
        SELECT 1, 2, 2, record, output FROM hostling_history WHERE job_id = 5;
        UPDATE hostling_tally SET attempts = 2, failed = 1 WHERE job_id = 1";
    fixture.execute(later_failure).await;
    fixture.store().migrate().await?;

    let client = fixture.client();
    let success = &client.history("reports/daily").await?[1];
    let report = client.job("reports/daily").await?.unwrap();
    assert_eq!(
        report.last_success.map(Timestamp::as_microsecond),
        Some((success.started_at + success.duration).as_microsecond())
    );
    assert_eq!(client.job("mail").await?.unwrap().last_success, None);
    Ok(())
}

async fn it_is_not_upgraded_by_a_client_or_under_a_live_node(fixture: &Fixture) -> Result {
    load_schema_1(fixture).await?;
    let refusal = message(fixture.client().enqueue("mail").await.unwrap_err());
    assert!(refusal.contains("a client does not upgrade"), "{refusal}");

    let renew = "UPDATE hostling_node SET expires_at = 7000000000000000";
    fixture.execute(renew).await;
    let refusal = message(Rig::new(fixture.store()).start([]).await.unwrap_err());
    assert!(
        refusal.contains("old version are live") && refusal.contains("example:1"),
        "{refusal}"
    );
    let version = "SELECT value FROM hostling_meta WHERE name = 'version'";
    assert_eq!(fixture.number(version).await, 1);
    Ok(())
}

async fn several_processes_may_upgrade_it_at_once(fixture: &Fixture) -> Result {
    load_schema_1(fixture).await?;
    let mut upgrades = tokio::task::JoinSet::new();
    for _ in 0..8 {
        let store = fixture.store();
        upgrades.spawn(async move { store.migrate().await });
        tokio::time::sleep(ms(10)).await;
    }
    for upgrade in upgrades.join_all().await {
        upgrade?;
    }
    assert!(fixture.client().job("mail").await?.is_some());
    Ok(())
}

/// The first statement of each thing that the old version does.
async fn a_connection_of_the_old_version_gets_errors(fixture: &Fixture) -> Result {
    const STATEMENTS: [&str; 6] = [
        "INSERT INTO hostling_run (lane, id, job_id, priority, scheduled_at) VALUES (1, 99, 5, 5, 0)",
        "SELECT id, paused FROM hostling_job",
        "SELECT key, id, handler, versions FROM hostling_job",
        "INSERT INTO hostling_pause (job_group) VALUES ('')",
        "SELECT job_id FROM hostling_failed",
        "UPDATE hostling_node SET seen_at = 0",
    ];
    macro_rules! check {
        ($connection:ty) => {{
            let mut old = <$connection>::connect(&fixture.url).await?;
            for works in [true, false] {
                for statement in STATEMENTS {
                    let result = sqlx::query(statement).execute(&mut old).await;
                    let is_gone = |error: sqlx::Error| {
                        let text = error.to_string();
                        ["not exist", "no such", "no column"]
                            .iter()
                            .any(|it| text.contains(it))
                    };
                    assert_eq!(result.map_err(is_gone).err(), (!works).then_some(true));
                }
                fixture.store().migrate().await?;
            }
        }};
    }
    load_schema_1(fixture).await?;
    match fixture.is_sqlite() {
        true => check!(SqliteConnection),
        false => check!(PgConnection),
    }
    assert!(fixture.client().run("99".parse()?).await?.is_some());
    Ok(())
}
