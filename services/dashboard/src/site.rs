//! What every handler is given.

use std::sync::Arc;

use axum::extract::State;
use hostling::HostContext;
use hostling::scheduler::Scheduler;

use crate::service_output::ServiceOutput;
use crate::signed_out::SignedOut;
use crate::token::Token;

pub(crate) struct Site {
    pub(crate) context: HostContext,
    pub(crate) scheduler: Scheduler,
    /// `None` behind an application's own authentication.
    pub(crate) token: Option<Token>,
    pub(crate) signed_out: SignedOut,
    pub(crate) read_only: bool,
    pub(crate) service_output: ServiceOutput,
}

pub(crate) type SiteState = State<Arc<Site>>;
