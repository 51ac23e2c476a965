//! What every handler is given.

use std::sync::Arc;

use axum::extract::State;
use hostling::HostContext;
use hostling::scheduler::Scheduler;

use crate::token::Token;

pub(crate) struct Site {
    pub(crate) context: HostContext,
    pub(crate) scheduler: Scheduler,
    /// `None` behind an application's own authentication.
    pub(crate) token: Option<Token>,
    pub(crate) read_only: bool,
}

pub(crate) type SiteState = State<Arc<Site>>;
