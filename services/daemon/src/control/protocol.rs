//! What goes over a connection: the daemon's greeting, one request and its answer, each a line of
//! JSON.

use std::collections::BTreeMap;
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::manage::task::Task;

pub type Connection = BufReader<UnixStream>;

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub variables: BTreeMap<String, String>,
    /// Whether it is stopping, and so its database is better reached another way.
    pub is_leaving_database: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with a `Report`.
    Manage { task: Task, zone: Option<String> },
    /// Answered with a `DaemonStatus`.
    Status,
    /// Answered with nothing.
    Restart { service: String },
}

/// The variables of this process that choose between stores.
pub fn store_variables() -> BTreeMap<String, String> {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let all = std::env::vars_os().map(|(name, value)| (text(name).to_uppercase(), text(value)));
    let chooses = |name: &str| matches!(name, "HOSTLING_ENV" | "HOSTLING__STORE__URL");
    (all.filter(|(name, value)| chooses(name) && !value.is_empty())).collect()
}

pub async fn send(connection: &mut Connection, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    connection.write_all(&line).await
}

pub async fn receive<T: DeserializeOwned>(
    connection: &mut Connection,
    max_bytes: u64,
) -> io::Result<T> {
    let mut line = Vec::new();
    connection
        .take(max_bytes)
        .read_until(b'\n', &mut line)
        .await?;
    if !line.ends_with(b"\n") {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let problem = "the daemon and this program are different versions; restart the daemon";
    serde_json::from_slice(&line).map_err(|_| io::Error::new(io::ErrorKind::InvalidData, problem))
}
