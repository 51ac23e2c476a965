//! The host: ordered start-up, supervision, health and graceful shutdown.
//!
//! Services are the leaves of a tree of `node`s, whose inner nodes are supervisors. A `call` runs
//! one method of one service, and `phase` makes one kind of call on many, under deadlines and in
//! the order of their `graph`. `lifecycle` starts the whole tree, and later stops it. In between, an
//! `operation` starts or stops a part of it, because `supervision` decided on a restart or a user of
//! `control` asked.
//!
//! | Topic | Files, from the outside in |
//! | --- | --- |
//! | `Host` and its handles | `entry`, `context`, `lifetime`, `reload` |
//! | Describing a service | `service`, `service_fn`, `factory`, `supervisor`, `options`, `ready`, `spec` |
//! | The tree | `registry`, `system_service`, `node`, `dependencies` |
//! | Starting and stopping | `lifecycle`, `graph`, `phase`, `call_task`, `call`, `current_call` |
//! | Changes while it runs | `control`, `supervision`, `restart`, `operation` |
//! | Reporting | `error`, `failures`, `health`, `health_check`, `record`, `events`, `listeners`, `slow` |
//! | Ready-made services | `tasks`, `http` |
//! | The process | `signals`, `systemd` |
//!
//! The public names are exported from the crate root.

mod call;
mod call_task;
pub(crate) mod context;
pub(crate) mod control;
pub(crate) mod current_call;
mod dependencies;
pub(crate) mod entry;
pub(crate) mod error;
pub(crate) mod events;
pub(crate) mod factory;
mod failures;
mod graph;
pub(crate) mod health;
pub(crate) mod health_check;
#[cfg(feature = "axum")]
pub(crate) mod http;
mod lifecycle;
pub(crate) mod lifetime;
pub(crate) mod listeners;
mod node;
mod operation;
pub(crate) mod options;
mod phase;
pub(crate) mod ready;
pub(crate) mod record;
mod registry;
pub(crate) mod reload;
pub(crate) mod restart;
pub(crate) mod service;
pub(crate) mod service_fn;
mod signals;
mod slow;
pub(crate) mod spec;
mod supervision;
pub(crate) mod supervisor;
mod system_service;
#[cfg(all(unix, feature = "systemd"))]
mod systemd;
pub(crate) mod tasks;
