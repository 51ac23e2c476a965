//! Rows that cannot be read.

use hostling::Result;
use hostling::jiff::tz::TimeZone;
use hostling::scheduler::{Query, RunRequest, Trigger};

use crate::conformance::rig::{Rig, idle, ms};
use crate::fixture::Fixture;
use crate::support::on_both_databases;

on_both_databases!(
    unreadable_rows_hold_up_nothing_else,
    runs_of_a_job_that_is_gone_are_cancelled,
    an_unreadable_request_is_looked_at_once,
    runs_are_found_without_the_log_or_its_summary,
);

async fn unreadable_rows_hold_up_nothing_else(fixture: &Fixture) -> Result {
    let often = || Trigger::every(ms(10));
    let jobs = || {
        let zoned = often().timezone(TimeZone::UTC);
        [
            idle("zone").trigger(zoned),
            idle("settings").trigger(often()),
            idle("data"),
            idle("well").trigger(often()),
        ]
    };
    fixture.node(jobs()).await?.host.stop().await?;
    let client = fixture.client();
    let data = RunRequest::new("data").data([("a", 1)]);
    let runs = client
        .enqueue_many([data, "settings".into(), "data".into()])
        .await?;
    let damage = "UPDATE hostling_trigger SET timing = replace(timing, 'UTC', 'Mars/Olympus');
        UPDATE hostling_job SET settings = '{\"overlap\":\"new\"}' WHERE key = 'settings';
        UPDATE hostling_run SET data = '{' WHERE data IS NOT NULL";
    fixture.execute(damage).await;
    let before = client.jobs(Query::all()).await?;

    let mut node = Rig::new(fixture.store());
    // Middleware must not see the run without its data.
    (node.scheduler).wrap(|ctx, next| async move { next.run(ctx).await.or(Ok(())) });
    node.start(jobs()).await?;
    node.until("well", |job| {
        job.counts.succeeded > before[2].counts.succeeded + 5
    })
    .await?;
    assert!(
        runs[0]
            .outcome()
            .await?
            .to_string()
            .contains("cannot be read")
    );
    assert!(runs[2].outcome().await?.is_success());
    let after = client.jobs(Query::all()).await?;
    assert!(
        after[1]
            .description
            .as_ref()
            .unwrap()
            .starts_with("Unreadable")
    );
    assert!(after[1].waiting > 0);
    assert!(
        after[3]
            .next_trigger
            .as_ref()
            .unwrap()
            .schedule
            .contains("Mars/Olympus")
    );
    assert_eq!(after[3].next_run(), before[3].next_run());

    client.replace_trigger("zone", often()).await?;
    node.until("zone", |job| {
        job.next_run() > before[3].next_run()
            && job.counts.succeeded > before[3].counts.succeeded + 3
    })
    .await?;
    Ok(())
}

/// As when a run is enqueued while its job is being removed.
async fn runs_of_a_job_that_is_gone_are_cancelled(fixture: &Fixture) -> Result {
    fixture.node([idle("a")]).await?.host.stop().await?;
    let run = fixture.client().enqueue("a").await?;
    fixture.execute("DELETE FROM hostling_job").await;
    let node = fixture.node([]).await?;
    assert_eq!(
        run.outcome().await?,
        hostling::scheduler::Outcome::Cancelled
    );
    assert_eq!(node.scheduler.overview().await?.waiting, 0);
    Ok(())
}

async fn an_unreadable_request_is_looked_at_once(fixture: &Fixture) -> Result {
    let _node = fixture.node([idle("a")]).await?;
    let damage =
        "INSERT INTO hostling_unique_lock SELECT id, 'doc', 9000000000000000 FROM hostling_job;
        INSERT INTO hostling_unique SELECT id, 'doc', 0, '[', '{', 1 FROM hostling_job";
    fixture.execute(damage).await;
    fixture
        .until("(SELECT count(marked_at) FROM hostling_unique) = 0")
        .await
}

async fn runs_are_found_without_the_log_or_its_summary(fixture: &Fixture) -> Result {
    fixture.node([idle("a")]).await?.host.stop().await?;
    let request = RunRequest::new("a");
    let requests = [request.clone(), request.clone(), request.partition("p")];
    let runs = fixture.client().enqueue_many(requests).await?;
    let damage = format!(
        "DELETE FROM hostling_change_log; UPDATE hostling_turn SET starts = '[';
        UPDATE hostling_run SET state = 4, node_id = -1, started_at = 1, epoch = 0 WHERE id = {}",
        runs[0].id()
    );
    fixture.execute(&damage).await;
    let _node = fixture.node([idle("a")]).await?;
    for run in runs {
        assert!(run.outcome().await?.is_success());
    }
    Ok(())
}
