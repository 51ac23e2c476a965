//! The stores. Stored triggers go by the database's clock, so these tests run in real time. They
//! wait for conditions, and assert no speed.

mod across_nodes;
mod cluster;
mod conformance;
#[cfg(unix)]
mod connections;
mod crashes;
mod damage;
mod declarations;
mod dependent_runs;
#[cfg(unix)]
mod distance;
mod durability;
#[cfg(unix)]
mod failover;
#[cfg(unix)]
mod faults;
mod fixture;
mod full_disk;
mod gates;
#[cfg(target_os = "linux")]
mod liveness;
mod model;
mod moved;
mod old_snapshot;
mod opening;
mod outages;
#[cfg(unix)]
mod pgbouncer;
#[cfg(unix)]
mod proxy;
#[cfg(unix)]
mod retention;
#[cfg(unix)]
mod server;
mod sharing;
mod support;
#[cfg(unix)]
mod tls;
mod transactions;
mod upgrade;
mod urls;
#[path = "../watchdog/mod.rs"]
mod watchdog;

conformance::suite!(memory, crate::fixture::Fixture::memory());
conformance::suite!(sqlite, crate::fixture::Fixture::sqlite());
conformance::suite!(
    #[ignore = "needs PostgreSQL: run scripts/test"]
    postgres,
    crate::fixture::Fixture::postgres()
);
#[cfg(unix)]
conformance::suite!(
    #[ignore = "needs PostgreSQL and PgBouncer: run scripts/test"]
    behind_pgbouncer,
    crate::pgbouncer::fixture()
);
