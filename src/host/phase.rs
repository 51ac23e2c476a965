//! One kind of call on many services, under the deadlines of starting or of stopping.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::{OptionFuture, join_all};
use tokio::task::coop::unconstrained;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::call::{Caller, has_method};
use super::call_task::{CallTask, StartOrder};
use super::error::{Failure, FailureKind, Phase};
use super::graph::{Direction, Graph};
use super::node::Node;
use super::slow;
use crate::clock::alarm::{self, FOREVER};

/// The time from firing an overdue call's token to aborting the call.
pub(super) const GRACE: Duration = Duration::from_millis(250);
/// Extra time, after the deadline and `GRACE`, shared by the services that have yet to be stopped.
const OVERTIME: Duration = Duration::from_secs(2);
/// The time given, concurrently, to the services that were still not called when `OVERTIME` ended.
const LAST_CHANCE: Duration = Duration::from_millis(80);
/// A task needs a moment to begin its call, even if the service's own timeout is zero.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);

/// When starting has to end.
pub(super) struct StartLimit {
    /// Fires to give up: on a failure, at the timeout, or from outside.
    pub(super) token: CancellationToken,
    timeout: Duration,
    deadline: Instant,
}

impl StartLimit {
    pub(super) fn new(token: CancellationToken, timeout: Option<Duration>) -> Self {
        let timeout = timeout.unwrap_or(FOREVER);
        Self {
            token,
            timeout,
            deadline: alarm::deadline(Instant::now(), timeout),
        }
    }
}

/// Makes the calls of one phase of starting, until the limit's token fires.
pub(super) async fn start(caller: &Caller, graph: &Graph, phase: Phase, limit: &StartLimit) {
    if limit.token.is_cancelled() {
        return;
    }
    let mut start_orders = StartOrder::sequence();
    let calls = graph.visit_in_order(Direction::Start, |chain| {
        let nodes = with_method(graph.chain(chain), phase);
        let is_due = !nodes.is_empty() && !limit.token.is_cancelled();
        let start_order = is_due.then(|| start_orders.next()).flatten();
        OptionFuture::from(
            start_order.map(|start_order| start_chain(caller, nodes, phase, limit, start_order)),
        )
    });
    slow::log_while(graph, phase, calls).await;
}

async fn start_chain(
    caller: &Caller,
    nodes: Vec<Arc<Node>>,
    phase: Phase,
    limit: &StartLimit,
    start_order: StartOrder,
) {
    let mut task = CallTask::spawn(caller, nodes, phase, limit.token.clone(), start_order);
    let mut why = None;
    let out_of_time = async {
        let given_up = async {
            limit.token.cancelled().await;
            alarm::sleep_until(caller.context.lifetime().stop_deadline()).await;
        };
        tokio::select! {
            biased;
            () = alarm::sleep_until(limit.deadline), if limit.timeout < FOREVER => {}
            () = given_up => why = Some(shutdown_timeout_passed(caller)),
        }
    };
    if task.finishes_before(out_of_time).await {
        return;
    }
    let why = why.unwrap_or_else(|| format!("the start timeout of {:?} passed", limit.timeout));
    let uncalled = task.cut_short(&why, GRACE).await;
    // Time ran out between two calls, so no call failed. Record why start-up was abandoned.
    if let Some(next) = uncalled.first()
        && caller.failures.is_empty()
    {
        report_uncalled(caller, next, phase, FailureKind::Timeout, &why);
    }
}

/// Makes the calls of one phase of stopping, each service's before those of its dependencies.
pub(super) async fn stop(caller: &Caller, graph: &Graph, phase: Phase, deadline: Instant) {
    let mut start_orders = StartOrder::sequence();
    let calls = graph.visit_in_order(Direction::Stop, |chain| {
        let nodes = with_method(graph.chain(chain), phase);
        let start_order = (!nodes.is_empty()).then(|| start_orders.next()).flatten();
        stop_chain(
            caller,
            nodes,
            phase,
            deadline,
            start_order.unwrap_or_default(),
        )
    });
    let uncalled = slow::log_while(graph, phase, calls).await;
    // All at once, so that a deep graph takes no longer than a flat one.
    let uncalled = uncalled
        .into_iter()
        .flat_map(|chain| chain.into_iter().rev());
    last_chance(caller, uncalled.collect(), phase).await;
}

/// The latest time by which a service's three stop calls have ended, however overdue each is.
pub(super) fn latest_end(deadline: Instant) -> Instant {
    deadline + GRACE + OVERTIME + GRACE + 2 * LAST_CHANCE
}

/// Stops `nodes`, given in starting order, and returns those not called before `OVERTIME` ended.
async fn stop_chain(
    caller: &Caller,
    mut nodes: Vec<Arc<Node>>,
    phase: Phase,
    deadline: Instant,
    mut start_order: StartOrder,
) -> Vec<Arc<Node>> {
    while let Some(next) = nodes.last() {
        let now = Instant::now();
        let limits = [deadline, deadline + GRACE + OVERTIME];
        let Some(shared_limit) = limits.into_iter().find(|limit| now < *limit) else {
            break;
        };
        // A service with a timeout of its own needs a task of its own.
        let own_timeout = next.stop_timeout();
        let others = match own_timeout {
            Some(_) => nodes.len() - 1,
            None => (nodes.iter().rposition(|node| node.stop_timeout().is_some()))
                .map_or(0, |position| position + 1),
        };
        let batch = nodes.drain(others..).rev().collect();
        let own_timeout = own_timeout.filter(|own| alarm::deadline(now, *own) < shared_limit);
        let limit = own_timeout.map_or(shared_limit, |own| now + own.max(SHORTEST_TIMEOUT));

        let start_order = std::mem::take(&mut start_order);
        let mut task = CallTask::spawn(caller, batch, phase, CancellationToken::new(), start_order);
        if !task.finishes_before(alarm::sleep_until(limit)).await {
            let why = match own_timeout {
                Some(own) => format!("its stop timeout of {own:?} passed"),
                None => shutdown_timeout_passed(caller),
            };
            nodes.extend(task.cut_short(&why, GRACE).await.into_iter().rev());
        }
    }
    nodes
}

/// Calls the remaining services with a fired token, since every started service must get its `stop`.
async fn last_chance(caller: &Caller, nodes: Vec<Arc<Node>>, phase: Phase) {
    if nodes.is_empty() {
        return;
    }
    let token = CancellationToken::new();
    token.cancel();
    let limit = Instant::now() + LAST_CHANCE;
    let why = &shutdown_timeout_passed(caller);
    let tasks = nodes.into_iter().zip(StartOrder::sequence());
    let tasks = tasks.map(|(node, start_order)| {
        let mut task = CallTask::spawn(caller, vec![node], phase, token.clone(), start_order);
        async move {
            if task.finishes_before(alarm::sleep_until(limit)).await {
                return;
            }
            for node in task.cut_short(why, Duration::ZERO).await {
                if node.is_up() {
                    report_uncalled(caller, &node, phase, FailureKind::Aborted, why);
                    node.discard();
                }
            }
        }
    });
    // Under tokio's coop budget, each poll would finish 128 tasks and wake all the others in vain.
    unconstrained(join_all(tasks)).await;
}

fn with_method(nodes: &[Arc<Node>], phase: Phase) -> Vec<Arc<Node>> {
    let due = nodes.iter().filter(|node| has_method(node, phase));
    due.cloned().collect()
}

fn report_uncalled(caller: &Caller, node: &Node, phase: Phase, kind: FailureKind, why: &str) {
    let failure = Failure::new(node.name(), phase, kind, anyhow!("{why} before its turn"));
    node.note(&caller.context, &failure);
    caller.failures.push(failure);
}

fn shutdown_timeout_passed(caller: &Caller) -> String {
    let timeout = caller.context.lifetime().shutdown_timeout();
    format!("the shutdown timeout of {timeout:?} passed")
}
