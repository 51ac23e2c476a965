//! The daemon's end.
//!
//! It is no hosted service, so that it answers before the store has and until the very end.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use hostling::{HostContext, Result, ServiceState};
use rustix::process::geteuid;
use serde::Serialize;
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::protocol::{Connection, Greeting, Request, receive, send, store_variables};
use super::status;
use crate::manage::execute::execute;
use crate::services::state::ProcessState;

const MAX_CONNECTIONS: usize = 256;
const MAX_REQUEST: u64 = 8 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The wait after a failure to accept, such as for lack of file descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_secs(1);

pub struct Server {
    pub host: HostContext,
    pub has_database: bool,
    pub states: Vec<Arc<ProcessState>>,
}

impl Server {
    pub async fn serve(self, listener: UnixListener) {
        let (server, room) = (Arc::new(self), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    // The socket's mode is set only after it is made.
                    let peer = stream.peer_cred().map(|peer| peer.uid());
                    let is_allowed = peer.is_ok_and(|uid| uid == 0 || uid == geteuid().as_raw());
                    if is_allowed && let Ok(permit) = room.clone().try_acquire_owned() {
                        let server = server.clone();
                        tokio::spawn(async move {
                            // A connection's errors are its client's.
                            let _ = server.converse(Connection::new(stream)).await;
                            drop(permit);
                        });
                    }
                }
                Err(error) => {
                    tracing::error!(%error, "cannot accept a control connection");
                    sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
    }

    async fn converse(&self, mut connection: Connection) -> io::Result<()> {
        let greeting = Greeting {
            variables: store_variables(),
            is_leaving_database: self.has_database && self.host.lifetime().is_stopping(),
        };
        send(&mut connection, &greeting).await?;
        let request = timeout(REQUEST_TIMEOUT, receive(&mut connection, MAX_REQUEST)).await?;
        let answer = tokio::select! {
            biased;
            answer = self.answer(request) => answer.map_err(|error| format!("{error:#}")),
            // The client has gone, as after Ctrl-C during a wait.
            _ = connection.read_u8() => return Ok(()),
        };
        send(&mut connection, &answer).await
    }

    async fn answer(&self, request: io::Result<Request>) -> Result<Value> {
        match request? {
            Request::Manage { task, zone } => {
                to_value(execute(task, &self.host.scheduler(), zone.as_deref()).await)
            }
            Request::Status => to_value(status::gather(&self.host, &self.states).await),
            Request::Restart { service } => to_value(self.restart(&service).await?),
        }
    }

    async fn restart(&self, name: &str) -> Result {
        let is_named = |it: &&Arc<ProcessState>| it.name == name || it.service == name;
        let processes =
            HashSet::<_>::from_iter(self.states.iter().filter(is_named).map(|it| &it.name));
        let advice = "`hostling status` shows those that there are";
        ensure!(
            !processes.is_empty(),
            "the daemon has no service {name:?}; {advice}"
        );
        tracing::info!(service = name, "an operator asked for a restart");
        let began = self.host.clock().now();
        let result = self.host.services().restart(name).await;
        // The host leaves a process that ends before it is ready to its policy, and tells only that.
        let mut failed = self.host.health().services().into_iter();
        let failed =
            failed.find(|it| processes.contains(&it.name) && it.last_failed_at >= Some(began));
        match failed.filter(|it| result.is_err() || it.state != ServiceState::Running) {
            Some(it) => bail!("{} {}", it.name, it.last_error.unwrap_or_default()),
            None => Ok(result?),
        }
    }
}

fn to_value(answer: impl Serialize) -> Result<Value> {
    Ok(serde_json::to_value(answer)?)
}
