//! Starts the nodes, feeds them runs, and does them harm.

use std::cell::Cell;
use std::process::{Command, Stdio};
use std::time::Duration;

use hostling::Result;
use hostling::jiff::Timestamp;
use hostling::scheduler::{RunRequest, Scheduler};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{sleep, timeout};

use super::node::{self, JOBS, LEASE, work_key};
use super::{judge, related};
use crate::conformance::rig::ms;
use crate::fixture::{Fixture, Process};
use crate::support::eventually;

const RUNS: usize = 10_000;
const BATCH: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Kill,
    /// SIGSTOP, until the lease is over.
    Freeze,
    DropConnections,
    /// A crash of the database.
    Restart,
}

pub struct Trial<'a> {
    pub test: &'static str,
    pub fixture: Fixture,
    pub nodes: usize,
    pub kinds: &'static [Kind],
    pub restart: &'a dyn Fn() -> Result,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

impl Trial<'_> {
    pub async fn run(&self) -> Result {
        let (seed, count) = (setting("FAULT_SEED", 1), setting("FAULT_COUNT", 6));
        println!("FAULT_SEED={seed} FAULT_COUNT={count}");
        let patience = Duration::from_secs(180 + 15 * count);
        timeout(
            patience,
            self.go(fastrand::Rng::with_seed(seed), count as usize),
        )
        .await?
    }

    async fn go(&self, random: fastrand::Rng, count: usize) -> Result {
        let client = self.fixture.client();
        let mut nodes = Vec::from_iter((0..self.nodes).map(|_| self.start_node()));
        eventually(async || {
            let overview = client.overview().await?;
            Ok(overview.jobs as usize == JOBS + 2 + related::JOBS.len()
                && overview.nodes.len() == self.nodes)
        })
        .await?;

        // The runs are let in a share at a time, so that there are some for every fault.
        let allowed = Cell::new(0.0);
        let sabotage = self.sabotage(&mut nodes, random, count, &allowed);
        let (faults, (), ()) = tokio::try_join!(
            sabotage,
            feed(&client, &allowed),
            related::feed(&client, &allowed)
        )?;
        for job in ["tick/every", "tick/usual"] {
            while client.pause((job, "clock")).await.is_err() {}
        }
        eventually(async || {
            self.revive(&mut nodes)?;
            let overview = client.overview().await?;
            Ok(overview.waiting + overview.running == 0)
        })
        .await?;
        drop(nodes);
        related::judge(self.fixture.folder.path(), &faults)?;
        judge::judge(&client, self.fixture.folder.path(), RUNS, &faults).await
    }

    async fn sabotage(
        &self,
        nodes: &mut [Process],
        mut random: fastrand::Rng,
        count: usize,
        allowed: &Cell<f64>,
    ) -> Result<Vec<judge::Fault>> {
        let mut kinds = Vec::from_iter(self.kinds.iter().copied().cycle().take(count));
        random.shuffle(&mut kinds);
        let mut faults = Vec::new();
        for (number, kind) in kinds.into_iter().enumerate() {
            sleep(ms(random.u64(300..1500))).await;
            self.revive(nodes)?;
            allowed.set((number + 1) as f64 / (count + 1) as f64);
            sleep(ms(random.u64(50..400))).await;
            let victim = &mut nodes[random.usize(..nodes.len())];
            let (from, process) = (Timestamp::now(), victim.0.id());
            self.harm(kind, victim).await?;
            // Dropped connections are no excuse for a repeat.
            faults.extend((kind != Kind::DropConnections).then(|| judge::Fault {
                process: (kind != Kind::Restart).then_some(process),
                from,
                until: Timestamp::now(),
            }));
        }
        allowed.set(1.0);
        Ok(faults)
    }

    async fn harm(&self, kind: Kind, victim: &mut Process) -> Result {
        match kind {
            Kind::Kill => drop(std::mem::replace(victim, self.start_node())),
            Kind::Freeze => {
                kill_process(Pid::from_child(&victim.0), Signal::STOP)?;
                sleep(LEASE + ms(1500)).await;
                kill_process(Pid::from_child(&victim.0), Signal::CONT)?;
            }
            Kind::DropConnections => {
                let hang_up = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
                self.fixture.execute(hang_up).await;
            }
            Kind::Restart => (self.restart)()?,
        }
        Ok(())
    }

    /// A node that was still starting when the database went away has exited, as it should.
    fn revive(&self, nodes: &mut [Process]) -> Result {
        for node in nodes {
            if node.0.try_wait()?.is_some() {
                let notes = self
                    .fixture
                    .folder
                    .path()
                    .join(format!("{}.notes", node.0.id()));
                anyhow::ensure!(std::fs::read(notes)?.is_empty(), "a working node exited");
                *node = self.start_node();
            }
        }
        Ok(())
    }

    fn start_node(&self) -> Process {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([self.test, "--exact", "--include-ignored"]);
        command.env(node::URL, &self.fixture.url);
        command.env(node::FOLDER, self.fixture.folder.path());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Process(command.spawn().unwrap())
    }
}

/// Enqueues as a careful caller does: with keys, and again after any error.
async fn feed(client: &Scheduler, allowed: &Cell<f64>) -> Result {
    let request = |n| {
        RunRequest::new(work_key(n))
            .data([("n", n)])
            .idempotency_key(n.to_string())
    };
    for first in (0..RUNS).step_by(BATCH) {
        let batch = || (first..first + BATCH).map(request);
        while first as f64 / RUNS as f64 >= allowed.get()
            || client.enqueue_many(batch()).await.is_err()
        {
            sleep(ms(20)).await;
        }
        sleep(ms(5)).await;
    }
    Ok(())
}
