//! A fresh PostgreSQL, near or far.

use std::env;
use std::time::Duration;

use crate::database::on_postgres;
use crate::proxy::Proxy;

/// Two ways to one database.
pub struct Route {
    /// For the worker and the callers.
    pub url: String,
    /// For setting up and looking on, which are not what is measured.
    pub direct: String,
    /// What `url` leads through, if the database is far.
    pub proxy: Option<Proxy>,
}

impl Route {
    pub fn without_proxy(url: &str) -> Self {
        Self {
            url: url.into(),
            direct: url.into(),
            proxy: None,
        }
    }
}

/// The round trip to a far database: 2 ms, or `BENCH_RTT_MS`.
pub fn round_trip() -> Duration {
    let millis = env::var("BENCH_RTT_MS").map_or(Ok(2.0), |millis| millis.parse());
    Duration::from_secs_f64(millis.expect("BENCH_RTT_MS is a number") / 1e3)
}

pub fn near<T>(work: impl AsyncFnOnce(&Route) -> T) -> T {
    on_postgres(async |url| work(&Route::without_proxy(url)).await)
}

pub fn far<T>(work: impl AsyncFnOnce(&Route) -> T) -> T {
    on_postgres(async |url| {
        let server = url.split(['@', '/']).nth(3).expect("a host in the URL");
        let proxy = Proxy::start(server.parse().expect("an address"), round_trip());
        let route = Route {
            url: url.replace(server, &proxy.address().to_string()),
            direct: url.into(),
            proxy: Some(proxy),
        };
        work(&route).await
    })
}
