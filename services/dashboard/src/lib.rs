//! A web page, a JSON API, probes and Prometheus metrics for a [`hostling::Host`].
//!
//! [`Dashboard`] is a hosted service with a port of its own. [`Routes`] is the same thing as an
//! axum router, to nest in your own application. In both, all but `/healthz` and `/readyz` needs
//! a [`Token`]. The crates [`axum`] and [`hostling`] are exported, for their types in this API.
//!
//! ```no_run
//! use hostling::{Host, Result};
//! use hostling_dashboard::Dashboard;
//!
//! #[tokio::main]
//! async fn main() -> Result {
//!     let mut host = Host::new();
//!     host.add_hosted_service(Dashboard::new("127.0.0.1:9190"));
//!     Ok(host.run().await?)
//! }
//! ```

#![warn(missing_debug_implementations, unreachable_pub)]

mod api;
mod guard;
mod metrics;
mod outcome;
mod page;
mod problem;
mod routes;
mod service;
mod service_output;
mod settings;
mod signed_out;
mod site;
mod token;
mod token_file;

pub use axum;
pub use hostling;
pub use routes::Routes;
pub use service::Dashboard;
pub use service_output::ServiceOutput;
pub use token::{Token, TokenError};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/dashboard.md")]
mod dashboard_doc {}
