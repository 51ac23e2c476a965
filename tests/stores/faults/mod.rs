//! Real processes under random faults, judged by what their jobs wrote down.
//!
//! `FAULT_SEED` chooses the faults, and `FAULT_COUNT` how many there are. Each node is this test
//! binary, run again on the same test.

mod judge;
mod node;
mod related;
mod saboteur;

use hostling::Result;
use saboteur::{Kind, Trial};

use crate::conformance::rig::ms;
use crate::fixture::Fixture;
use crate::proxy::Proxy;
use crate::server::Server;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn three_nodes_on_postgres() -> Result {
    node::serve_if_asked().await?;
    let server = Server::start()?;
    let trial = Trial {
        test: "faults::three_nodes_on_postgres",
        fixture: Fixture::at(Proxy::before(&server.url()?, ms(1)).await?.url),
        nodes: 3,
        kinds: &[
            Kind::Kill,
            Kind::Freeze,
            Kind::DropConnections,
            Kind::Restart,
        ],
        restart: &|| server.tell("crash").and_then(|()| server.tell("resume")),
    };
    trial.run().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_nodes_on_sqlite() -> Result {
    node::serve_if_asked().await?;
    let trial = Trial {
        test: "faults::two_nodes_on_sqlite",
        fixture: Fixture::sqlite().await,
        nodes: 2,
        kinds: &[Kind::Kill],
        restart: &|| anyhow::bail!("SQLite has no server"),
    };
    trial.run().await
}
