//! The user's own pool and transactions.

use futures_util::future::try_join_all;
use hostling::Result;
use hostling::scheduler::{JobSpec, RunRequest, Scheduler, Store, StoreTransaction};
use hostling::sqlx::pool::PoolOptions;
use hostling::sqlx::{
    Connection, Database, Executor, PgConnection, PgPool, Pool, Postgres, Sqlite, SqliteConnection,
    SqlitePool, Transaction,
};

use crate::conformance::rig::{PATIENCE, Rig, idle};
use crate::fixture::Fixture;
use crate::support::{Log, eventually, message, on_both_databases};

on_both_databases!(
    a_run_exists_if_and_when_the_users_transaction_commits,
    the_first_call_needs_no_place_in_the_users_pool,
    a_plain_connection_will_do_inside_a_transaction,
);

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

async fn the_first_call_needs_no_place_in_the_users_pool(fixture: &Fixture) -> Result {
    fixture
        .client()
        .add_job(JobSpec::for_handler("a", "a"))
        .await?;
    for size in [1, 10] {
        match fixture.is_sqlite() {
            true => enqueue_on_each::<Sqlite>(fixture, size).await?,
            false => enqueue_on_each::<Postgres>(fixture, size).await?,
        }
    }
    assert_eq!(fixture.client().overview().await?.waiting, 11);
    Ok(())
}

async fn enqueue_on_each<DB: Database>(fixture: &Fixture, size: u32) -> Result
where
    Transaction<'static, DB>: StoreTransaction,
    Store: From<Pool<DB>>,
{
    let pool = PoolOptions::<DB>::new().max_connections(size);
    let pool = pool.connect(&fixture.url).await?;
    let client = Scheduler::client(Store::from(pool.clone()))?;
    let transactions = try_join_all((0..size).map(|_| pool.begin())).await?;
    let enqueue = async |mut tx: Transaction<'static, DB>| {
        client.enqueue_in(&mut tx, ["a"]).await?;
        Result::<()>::Ok(tx.commit().await?)
    };
    try_join_all(transactions.into_iter().map(enqueue))
        .await
        .map(drop)
}

async fn a_plain_connection_will_do_inside_a_transaction(fixture: &Fixture) -> Result {
    let client = fixture.client();
    client.add_job(JobSpec::for_handler("a", "a")).await?;
    match fixture.is_sqlite() {
        true => enqueue_on(&client, SqliteConnection::connect(&fixture.url).await?).await,
        false => enqueue_on(&client, PgConnection::connect(&fixture.url).await?).await,
    }
}

async fn enqueue_on<C>(client: &Scheduler, mut connection: C) -> Result
where
    C: Connection + StoreTransaction,
    for<'a> &'a mut C: Executor<'a>,
{
    let outside = client.enqueue_in(&mut connection, ["a"]).await;
    assert!(message(outside.unwrap_err()).contains("not in a transaction"));
    for (end, waiting) in [("ROLLBACK", 0), ("COMMIT", 1)] {
        connection.execute("BEGIN").await?;
        client.enqueue_in(&mut connection, ["a"]).await?;
        connection.execute(end).await?;
        assert_eq!(client.overview().await?.waiting, waiting);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_serialization_failure_keeps_its_code_and_can_be_retried() -> Result {
    let _watchdog = crate::watchdog::start();
    let fixture = Fixture::postgres().await;
    let client = fixture.client();
    client.add_job(JobSpec::for_handler("a", "a")).await?;
    let request = || RunRequest::new("a").idempotency_key("order-1");
    let mut connection = PgConnection::connect(&fixture.url).await?;
    let begin = "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1";

    let mut tx = connection.begin_with(begin).await?;
    let first = client.enqueue(request()).await?;
    let conflict = client.enqueue_in(&mut *tx, [request()]).await.unwrap_err();
    assert_eq!(conflict.sqlstate(), Some("40001"));
    tx.rollback().await?;

    let mut tx = connection.begin_with(begin).await?;
    assert_eq!(
        client.enqueue_in(&mut *tx, [request()]).await?,
        [first.id()]
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn the_stores_connections_are_set_up_as_the_pools_are() -> Result {
    let _watchdog = crate::watchdog::start();
    let fixture = Fixture::postgres().await;
    let (url, schema) = fixture.url.split_once("?options[search_path]=").unwrap();
    let set_up = format!("SET search_path = {schema}");
    let pool = PoolOptions::<Postgres>::new().after_connect(move |connection, _| {
        let set_up = hostling::sqlx::AssertSqlSafe(set_up.clone());
        Box::pin(async move { connection.execute(set_up).await.map(drop) })
    });
    let client = Scheduler::client(Store::from(pool.connect_lazy(url)?))?;
    client.add_job(JobSpec::for_handler("a", "a")).await?;
    assert!(fixture.client().job("a").await?.is_some());
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn an_open_transaction_holds_up_no_other_run() -> Result {
    let _watchdog = crate::watchdog::start();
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
