//! The dependencies that services name: checking them, and following them for a request by name.
//!
//! A service *names* another by listing it in `depends_on`. Every change and decision here is made
//! under the tree's lock.

use std::sync::Arc;

use anyhow::anyhow;
use foldhash::HashSet;

use super::error::Failure;
use super::node::{Node, StoppedBecause};
use super::record::ServiceState;
use super::registry::Tree;
use super::spec::{Body, Spec};

/// Why the dependencies of a service that is being added or restarted cannot be met.
pub(super) enum Unmet {
    Unknown(Failure),
    Stopped {
        service: String,
        dependency: String,
    },
    /// This service would have to start again, and cannot.
    UsedUp(String),
}

/// A service, and why it is to be left stopped, if it is.
pub(super) type Member = (Arc<Node>, Option<StoppedBecause>);

/// Checks the dependencies of `spec` and its descendants. `earlier` collects the descendants' names.
pub(super) fn check<'a>(
    tree: &Tree,
    spec: &'a Spec,
    earlier: &mut HashSet<&'a str>,
) -> Result<(), Unmet> {
    for name in spec.settings.depends_on.iter().flatten() {
        match tree.find(name) {
            Some(node) => {
                if let Some(stopped) = Node::leaves([node]).iter().find(|it| is_withdrawn(it)) {
                    return Err(Unmet::Stopped {
                        service: spec.name.clone(),
                        dependency: stopped.name().to_owned(),
                    });
                }
            }
            None if earlier.contains(name.as_str()) => {}
            None => {
                let known = tree.names().chain(earlier.iter().copied());
                return Err(Unmet::Unknown(unknown(&spec.name, name, known)));
            }
        }
    }
    if let Body::Group(_, children) = &spec.body {
        for child in children {
            check(tree, child, earlier)?;
            // Added after the check, so that nothing can depend on itself or its own supervisor.
            earlier.insert(&child.name);
        }
    }
    Ok(())
}

/// Drops dependencies on refused services. The refusal already fails start-up, so one error is enough.
pub(super) fn forget_refused(spec: &mut Spec, refusals: &[Failure]) {
    if let Some(names) = &mut spec.settings.depends_on {
        names.retain(|name| refusals.iter().all(|it| it.service() != name));
    }
    if let Body::Group(_, children) = &mut spec.body {
        (children.iter_mut()).for_each(|child| forget_refused(child, refusals));
    }
}

fn unknown<'a>(service: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Failure {
    let wanted = name.to_lowercase();
    let nearest = known.min_by_key(|it| (strsim::osa_distance(&it.to_lowercase(), &wanted), *it));
    let advice = nearest.map_or(String::new(), |it| format!("; the nearest is {it:?}"));
    let error = anyhow!("it depends on {name:?}, but no earlier service has that name{advice}");
    Failure::setup(service, error)
}

/// Whether the service was stopped on request, or with a dependency, so its dependents must not run.
fn is_withdrawn(leaf: &Node) -> bool {
    let hold = leaf.lock().hold();
    matches!(
        hold,
        Some(StoppedBecause::Requested | StoppedBecause::WithDependency)
    )
}

/// Whether it has finished or failed, with no restart to come.
fn has_ended(leaf: &Node) -> bool {
    let state = leaf.record.state();
    matches!(state, ServiceState::Finished | ServiceState::Failed) && !leaf.is_due_to_start()
}

/// The services that `leaf`, or a supervisor above it, names.
pub(super) fn dependencies_of(leaf: &Arc<Node>) -> Vec<Arc<Node>> {
    let named = (leaf.lineage()).flat_map(|node| node.named_dependencies().unwrap_or_default());
    Node::leaves(&Vec::from_iter(named))
}

/// A service outside `root` that names `root` or any node under it.
pub(super) fn outside_dependent(root: &Arc<Node>) -> Option<Arc<Node>> {
    let mut found = None;
    root.visit(&mut |node| {
        let is_outside = |it: &Arc<Node>| it.record.id != root.record.id;
        found = (found.take()).or_else(|| node.dependents().into_iter().find(is_outside));
    });
    found
}

/// The services outside `own` that name one of them, directly or through others, in starting order.
fn dependents_of(own: &[Arc<Node>]) -> Vec<Arc<Node>> {
    let own_keys: HashSet<_> = own.iter().map(|it| it.key()).collect();
    let (mut to_visit, mut visited) = (own.to_vec(), HashSet::default());
    let mut found = Vec::new();
    while let Some(leaf) = to_visit.pop() {
        for node in leaf.lineage().take_while(|it| visited.insert(it.key())) {
            to_visit.extend(Node::leaves(&node.dependents()));
            if Arc::ptr_eq(&node, &leaf) && !own_keys.contains(&leaf.key()) {
                found.push(node);
            }
        }
    }
    let mut in_order = Node::leaves(&Node::roots_of(&found));
    in_order.retain(|it| visited.contains(&it.key()) && !own_keys.contains(&it.key()));
    in_order
}

/// The services that stop when `node` is asked to: its own, and those that name them.
pub(super) fn to_stop(node: &Arc<Node>) -> Vec<Member> {
    let own = Node::leaves([node]);
    let dependents = dependents_of(&own).into_iter().map(|leaf| {
        let hold = leaf.lock().hold();
        let hold = hold.unwrap_or_else(|| match has_ended(&leaf) {
            true => StoppedBecause::Ended,
            false => StoppedBecause::WithDependency,
        });
        (leaf, Some(hold))
    });
    let own = own
        .into_iter()
        .map(|leaf| (leaf, Some(StoppedBecause::Requested)));
    own.chain(dependents).collect()
}

/// The services that a restart of `node` stops. Those with no `StoppedBecause` start again.
pub(super) fn to_restart(node: &Arc<Node>) -> Result<Vec<Member>, Unmet> {
    let own = Node::leaves([node]);
    let dependents = dependents_of(&own);
    let mut starting: HashSet<_> = own.iter().map(|it| it.key()).collect();
    let missing = |leaf: &Arc<Node>, starting: &HashSet<usize>| {
        let mut all = dependencies_of(leaf).into_iter();
        all.find(|it| !starting.contains(&it.key()) && is_withdrawn(it))
    };
    let mut members = Vec::new();
    for leaf in own {
        if !leaf.can_restart() {
            return Err(Unmet::UsedUp(node.name().to_owned()));
        }
        if let Some(stopped) = missing(&leaf, &starting) {
            return Err(Unmet::Stopped {
                service: leaf.name().to_owned(),
                dependency: stopped.name().to_owned(),
            });
        }
        members.push((leaf, None));
    }
    for leaf in dependents {
        let held = leaf.lock().hold();
        let hold = match held {
            Some(StoppedBecause::Requested | StoppedBecause::Ended) => held,
            Some(_) if !leaf.can_restart() || missing(&leaf, &starting).is_some() => held,
            Some(_) => None,
            // This dependent has yet to start for the first time, and will wait for its dependencies.
            None if leaf.record.state() == ServiceState::Pending => continue,
            None if has_ended(&leaf) => Some(StoppedBecause::Ended),
            None if !leaf.can_restart() => return Err(Unmet::UsedUp(leaf.name().to_owned())),
            None => None,
        };
        if hold.is_none() {
            starting.insert(leaf.key());
        }
        members.push((leaf, hold));
    }
    Ok(members)
}
