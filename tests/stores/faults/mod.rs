//! Real processes under random faults, judged by what their jobs wrote down.
//!
//! `FAULT_SEED` chooses the faults, and `FAULT_COUNT` how many there are. Each node is this test
//! binary, run again on the same test.

mod judge;
mod node;
mod saboteur;

use std::fs;
use std::process::Command;

use hostling::Result;
use saboteur::{Kind, Trial};

use crate::fixture::Fixture;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/postgres");

/// A PostgreSQL of the test's own, since it is going to be restarted.
struct Server(String);

impl Server {
    fn start() -> Result<Self> {
        let output = Command::new(SCRIPT).arg("start").output()?;
        anyhow::ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(Self(String::from_utf8(output.stdout)?.trim().into()))
    }

    fn tell(&self, verb: &str) -> Result {
        anyhow::ensure!(
            Command::new(SCRIPT)
                .args([verb, &self.0])
                .status()?
                .success()
        );
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.tell("stop");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn three_nodes_on_postgres() -> Result {
    node::serve_if_asked().await?;
    let server = Server::start()?;
    let url = fs::read_to_string(format!("{}/url", server.0))?;
    let trial = Trial {
        test: "faults::three_nodes_on_postgres",
        fixture: Fixture::at(url.trim().into()),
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
