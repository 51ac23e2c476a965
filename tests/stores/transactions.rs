//! The user's own pool and transactions.

use hostling::Result;
use hostling::scheduler::{JobSpec, RunRequest, Store, StoreTransaction};
use hostling::sqlx::pool::PoolOptions;
use hostling::sqlx::{Database, PgPool, Pool, SqlitePool, Transaction};

use crate::conformance::rig::{PATIENCE, Rig, idle};
use crate::fixture::Fixture;
use crate::support::{Log, eventually, message, on_both_databases};

on_both_databases!(a_run_exists_if_and_when_the_users_transaction_commits);

async fn a_run_exists_if_and_when_the_users_transaction_commits(fixture: &Fixture) -> Result {
    fixture.execute("CREATE TABLE orders (id BIGINT)").await;
    // One place is enough, since the store keeps none.
    if fixture.is_sqlite() {
        let pool: SqlitePool = PoolOptions::new()
            .max_connections(1)
            .connect(&fixture.url)
            .await?;
        commit_and_roll_back(Store::from(pool.clone()), pool).await
    } else {
        let pool: PgPool = PoolOptions::new()
            .max_connections(1)
            .connect(&fixture.url)
            .await?;
        commit_and_roll_back(Store::from(pool.clone()), pool).await
    }
}

async fn commit_and_roll_back<DB: Database>(store: Store, pool: Pool<DB>) -> Result
where
    Transaction<'static, DB>: StoreTransaction,
{
    let seen = Log::new();
    let log = seen.clone();
    let job = JobSpec::new("a", move |ctx| {
        log.add(ctx.run_id());
        async { Ok(()) }
    });
    let mut node = Rig::new(store);
    node.start([job, idle("local").durable(false)]).await?;
    node.scheduler.overview().await?;
    let request = || [RunRequest::new("a").idempotency_key("order-1")];

    let mut tx = pool.begin().await?;
    node.scheduler.enqueue_in(&mut tx, request()).await?;
    tx.rollback().await?;
    assert_eq!(node.scheduler.overview().await?.waiting, 0);

    let mut tx = pool.begin().await?;
    assert!(
        node.scheduler
            .enqueue_in(&mut tx, ["a", "unknown"])
            .await
            .is_err()
    );
    let in_memory = node.scheduler.enqueue_in(&mut tx, ["local"]).await;
    assert!(message(in_memory.unwrap_err()).contains("not in a database store"));
    let ids = node.scheduler.enqueue_in(&mut tx, request()).await?;
    assert!(seen.all().is_empty());
    tx.commit().await?;
    node.until("a", |job| {
        job.counts.succeeded > 0 && job.waiting + job.running == 0
    })
    .await?;
    assert_eq!(seen.all(), ids);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn an_open_transaction_holds_up_no_other_run() -> Result {
    let fixture = Fixture::postgres().await;
    let node = fixture.node([idle("a").max_concurrency(1)]).await?;
    let mut tx = PgPool::connect(&fixture.url).await?.begin().await?;
    node.scheduler.enqueue_in(&mut tx, ["a"]).await?;
    assert!(
        node.scheduler
            .enqueue("a")
            .await?
            .outcome()
            .await?
            .is_success()
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn an_open_transaction_that_reuses_an_expired_key_does_not_stall_a_node() -> Result {
    let fixture = Fixture::postgres().await;
    let client = fixture.client();
    client.add_job(JobSpec::for_handler("a", "a")).await?;
    let keyed = |key| RunRequest::new("a").idempotency_key(key);
    client.enqueue_many([keyed("x"), keyed("y")]).await?;
    let age = "UPDATE hostling_key SET expires_at = 1";
    fixture.execute(age).await;
    let mut tx = PgPool::connect(&fixture.url).await?.begin().await?;
    client.enqueue_in(&mut tx, [keyed("x")]).await?;

    let _node = fixture.node([]).await?;
    let keys = "SELECT count(*) FROM hostling_key";
    let pruned = eventually(async || Ok(fixture.number(keys).await == 1));
    tokio::time::timeout(PATIENCE, pruned).await?
}
