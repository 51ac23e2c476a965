//! Carries a W3C trace context from an HTTP request into the spans of its runs, and of theirs.
//!
//! With OpenTelemetry, the two hooks would call its propagator in place of the task-local value.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use hostling::scheduler::Scheduler;
use tracing::{Instrument, info_span};

const HEADER: &str = "traceparent";

tokio::task_local! {
    static PARENT: Option<String>;
}

pub async fn enter_request(request: Request, next: Next) -> Response {
    let header = request.headers().get(HEADER);
    let parent = header.and_then(|it| it.to_str().ok()).map(String::from);
    PARENT.scope(parent, next.run(request)).await
}

pub fn carry_out_of_requests(scheduler: &Scheduler) {
    scheduler.on_enqueue(|request| match PARENT.try_get() {
        Ok(Some(parent)) => request.meta(HEADER, parent),
        _ => request,
    });
}

pub fn carry_into_runs(scheduler: &Scheduler) {
    scheduler.wrap(|ctx, next| {
        let parent = ctx.meta(HEADER).map(String::from);
        let span = info_span!("trace", traceparent = parent);
        PARENT.scope(parent, next.run(ctx).instrument(span))
    });
}
