//! The command line's end.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use hostling::Result;
use hostling::config::Config;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::protocol::{Connection, Greeting, Request, receive, send, store_variables};
use super::socket::{EXTENSION, is_foreign};
use crate::print;
use crate::settings::control::ControlSettings;

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

/// A running daemon that waits for one request.
pub struct Daemon {
    connection: Connection,
    pub is_leaving_database: bool,
}

/// The sockets of the configuration's daemons, and any that crashed ones have left.
pub fn sockets(config: &Config) -> Result<Vec<PathBuf>> {
    let ControlSettings { folder, fallback } = ControlSettings::read(config)?;
    let mut sockets = sockets_in(&folder);
    if let Some(fallback) = fallback.filter(|it| it.exists() && !is_foreign(it)) {
        sockets.extend(sockets_in(&fallback));
    }
    Ok(sockets)
}

fn sockets_in(folder: &Path) -> Vec<PathBuf> {
    let entries = match std::fs::read_dir(folder) {
        Ok(entries) => entries.flatten(),
        Err(error) => {
            if error.kind() != ErrorKind::NotFound {
                print::note(format_args!(
                    "cannot look for a daemon in {}: {error}",
                    folder.display()
                ));
            }
            return Vec::new();
        }
    };
    let mut sockets = Vec::from_iter(entries.map(|entry| entry.path()));
    sockets.retain(|path| path.extension().is_some_and(|end| end == EXTENSION));
    sockets.sort();
    sockets
}

impl Daemon {
    /// `None` if no daemon answers there, or if this process's variables ask for another store.
    pub async fn connect(socket: &Path) -> Option<Self> {
        let greeted = async {
            let mut connection = Connection::new(UnixStream::connect(socket).await?);
            let greeting: Greeting = receive(&mut connection, u64::MAX).await?;
            io::Result::Ok((connection, greeting))
        };
        let greeted = timeout(GREETING_TIMEOUT, greeted).await;
        let problem = match greeted.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())) {
            Ok((connection, greeting)) => {
                let mut asked = store_variables().into_iter();
                match asked.find(|(name, value)| greeting.variables.get(name) != Some(value)) {
                    Some((name, _)) => format!("it has another {name}"),
                    None => {
                        return Some(Self {
                            connection,
                            is_leaving_database: greeting.is_leaving_database,
                        });
                    }
                }
            }
            Err(error) => match error.kind() {
                ErrorKind::ConnectionRefused | ErrorKind::NotFound => return None,
                ErrorKind::UnexpectedEof => "it is stopping, or has too many connections".into(),
                _ => error.to_string(),
            },
        };
        print::note(format_args!(
            "not using the daemon at {}: {problem}",
            socket.display()
        ));
        None
    }

    /// The outer error is the connection's, and the inner one the daemon's.
    pub async fn ask<T: DeserializeOwned>(mut self, request: &Request) -> Result<Result<T>> {
        let answer = async {
            send(&mut self.connection, request).await?;
            receive::<Result<T, String>>(&mut self.connection, u64::MAX).await
        };
        let answer = answer.await.context("the daemon gave no answer")?;
        Ok(answer.map_err(anyhow::Error::msg))
    }
}
