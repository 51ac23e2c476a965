//! Connecting to a PostgreSQL server, by URL or with the options of a user's pool.

use std::{fmt, io};

use async_trait::async_trait;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use sqlx::{ConnectOptions, PgConnection, PgPool};

use super::connection::DIALECT;
use super::session::Session;
use super::url::{self, Target};
use crate::scheduler::model::Result;
use crate::scheduler::store::db::connection::{
    Connector, OwnConnection, SchemaLocation, connect_beside,
};
use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::db::error::{SILENCE_TIMEOUT, failure, with_timeout};

pub(crate) enum Server {
    At { url: String, name: String },
    Behind(PgPool),
}

impl Server {
    /// The error never quotes the URL.
    pub(crate) fn parse(url: &str) -> Result<Self, String> {
        let name = name(&url::read(url)?.options);
        let url = url.into();
        Ok(Self::At { url, name })
    }

    /// Made anew for each connection, since passwords and certificates are rotated.
    fn target(&self) -> Result<Target> {
        match self {
            Self::At { url, .. } => url::read(url).map_err(failure),
            Self::Behind(pool) => {
                let options = PgConnectOptions::clone(&pool.connect_options());
                let mode = options.get_ssl_mode();
                Ok(Target {
                    // Setting the mode makes sqlx discard its cached certificates.
                    options: options.ssl_mode(mode),
                    timeout: None,
                })
            }
        }
    }
}

fn name(options: &PgConnectOptions) -> String {
    let database = options.get_database().unwrap_or(options.get_username());
    let (host, port) = (options.get_host(), options.get_port());
    format!("PostgreSQL database {database:?} at {host}:{port}")
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At { name, .. } => f.write_str(name),
            Self::Behind(pool) => f.write_str(&name(&pool.connect_options())),
        }
    }
}

#[async_trait]
impl Connector for Server {
    fn dialect(&self) -> &'static SqlDialect {
        &DIALECT
    }

    async fn connect(&self, _: SchemaLocation<'_>) -> Result<Box<dyn OwnConnection>> {
        let target = self.target()?;
        Ok(Box::new(Session::new(match self {
            Self::At { .. } => connect(target).await?,
            Self::Behind(pool) => connect_beside(pool, target.options).await?,
        })))
    }

    async fn listen(&self, channel: &str, heard: &(dyn for<'a> Fn(&'a str) + Sync)) -> Result {
        let Target { options, timeout } = self.target()?;
        let pool = PgPoolOptions::new().max_lifetime(None).idle_timeout(None);
        let pool =
            pool.acquire_timeout(timeout.map_or(SILENCE_TIMEOUT, |it| it.min(SILENCE_TIMEOUT)));
        let pool = pool.connect_lazy_with(options);
        let mut listener = with_timeout(PgListener::connect_with(&pool)).await?;
        listener.eager_reconnect(false);
        with_timeout(listener.listen(channel)).await?;
        while let Some(message) = listener.try_recv().await.map_err(failure)? {
            heard(message.payload());
        }
        Ok(())
    }
}

async fn connect(Target { options, timeout }: Target) -> Result<PgConnection> {
    let connect = with_timeout(async { options.connect().await.map_err(name_missing_file) });
    match timeout {
        Some(limit) => (tokio::time::timeout(limit, connect).await)
            .map_err(|_| failure(format!("no answer within `connect_timeout`, {limit:?}")))?,
        None => connect.await,
    }
}

/// sqlx's error does not say which file is missing.
fn name_missing_file(error: sqlx::Error) -> sqlx::Error {
    match error {
        sqlx::Error::Io(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let problem = "its socket, `sslrootcert`, `sslcert` or `sslkey` file does not exist";
            io::Error::new(cause.kind(), problem).into()
        }
        other => other,
    }
}
