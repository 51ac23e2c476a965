//! The services of one host, and the state that everything acting on them shares.
//!
//! Locks are taken in the order tree, node, record. No user code runs under any of them.

use std::any::{Any, TypeId};
use std::fmt::Write;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use anyhow::anyhow;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::context::HostContext;
use super::error::Failure;
use super::failures::Failures;
use super::lifetime::Lifetime;
use super::node::{Node, Origin};
use super::spec::{Body, Spec};
use crate::config::layered::Config;

/// Holds the host's one value of a type. An `Arc`, so that it can be filled without locking the map.
type TypedSlot = Arc<OnceLock<Box<dyn Any + Send + Sync>>>;

pub(super) struct Registry {
    pub(super) context: HostContext,
    pub(super) lifetime: Lifetime,
    /// What `run` will return.
    pub(super) failures: Arc<Failures>,
    pub(super) timing: Mutex<LifecycleSettings>,
    /// The values of the typed slots.
    pub(super) slots: Mutex<HashMap<TypeId, TypedSlot>>,
    /// How many system services that came after start-up began are still starting.
    pub(super) late_system_services: watch::Sender<usize>,
    tree: Mutex<Tree>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct LifecycleSettings {
    pub(super) start_timeout: Option<Duration>,
    pub(super) unready_delay: Duration,
    pub(super) concurrent_start: bool,
    pub(super) concurrent_stop: bool,
}

#[derive(Default)]
pub(super) struct Tree {
    pub(super) system_services: Vec<Arc<Node>>,
    /// The outermost services, in the order added.
    pub(super) roots: Vec<Arc<Node>>,
    by_name: Names,
    /// The last `#n` suffix given to each name that was added more than once.
    repeats: hashbrown::HashMap<String, u64, RandomState>,
    next_id: u64,
    /// Present from the beginning of start-up. Whatever is added later needs an operation.
    pub(super) runtime: Option<Handle>,
    pub(super) operations: JoinSet<()>,
}

/// Every node by its name. Hashes are stored, so that growing the table reads no node.
#[derive(Default)]
struct Names {
    table: HashTable<(u64, Arc<Node>)>,
    hasher: RandomState,
}

impl Names {
    fn get(&self, name: &str) -> Option<&Arc<Node>> {
        let hash = self.hasher.hash_one(name);
        let found = self
            .table
            .find(hash, |(its, node)| *its == hash && node.name() == name);
        found.map(|(_, node)| node)
    }

    fn insert(&mut self, node: &Arc<Node>) {
        let hash = self.hasher.hash_one(node.name());
        self.table
            .insert_unique(hash, (hash, node.clone()), |(hash, _)| *hash);
    }

    fn remove(&mut self, node: &Arc<Node>) {
        let hash = self.hasher.hash_one(node.name());
        if let Ok(entry) = self.table.find_entry(hash, |(_, it)| Arc::ptr_eq(it, node)) {
            entry.remove();
        }
    }
}

/// What to do with a service whose own name is in use.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnRepeat {
    Number,
    Refuse,
}

pub(super) enum Refusal {
    NameTaken(String),
    BadSetting(Failure),
}

impl Registry {
    pub(super) fn new(config: Config) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let context = HostContext::new(config, this.clone());
            Self {
                lifetime: context.lifetime(),
                failures: Arc::new(Failures::stopping(context.lifetime())),
                context,
                timing: Mutex::default(),
                slots: Mutex::default(),
                late_system_services: watch::Sender::new(0),
                tree: Mutex::default(),
            }
        })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Tree> {
        self.tree.lock()
    }

    /// The tree, unless shutdown has begun. Shutdown takes this lock before it looks at the tree,
    /// so it sees every change made through here.
    pub(super) fn lock_if_open(&self) -> Option<MutexGuard<'_, Tree>> {
        Some(self.lock()).filter(|_| !self.lifetime.is_stopping())
    }

    /// Adds a service whose names `Tree::admit` has made unique.
    pub(super) fn insert(&self, tree: &mut Tree, spec: Spec) -> Arc<Node> {
        let origin = match tree.runtime {
            None => Origin::Planned,
            Some(_) => Origin::Late,
        };
        let root = Node::build(tree.next_id, spec, origin);
        tree.next_id += 1;
        root.visit(&mut |node| tree.by_name.insert(node));
        root.visit(&mut |node| {
            let names = node.dependency_names().into_iter().flatten();
            for dependency in names.filter_map(|name| tree.find(name)) {
                node.link(dependency);
            }
        });
        tree.roots.push(root.clone());
        self.context.health().show(root.record.clone());
        root
    }

    pub(super) fn remove(&self, tree: &mut Tree, root: &Arc<Node>) {
        if let Ok(position) = tree
            .roots
            .binary_search_by_key(&root.record.id, |it| it.record.id)
        {
            tree.roots.remove(position);
            root.visit(&mut |node| {
                node.unlink();
                tree.by_name.remove(node);
                tree.repeats.remove(node.name());
            });
            self.context.health().hide(position);
        }
    }

    /// Aborts every task and drops everything of the user's, the last service first.
    pub(super) fn tear_down(&self) {
        self.lifetime.stop();
        let mut tree = std::mem::take(&mut *self.lock());
        tree.operations.abort_all();
        Node::discard_all(tree.system_services.iter().chain(&tree.roots));
        let slots = std::mem::take(&mut *self.slots.lock());
        drop(slots);
        self.context.health().clear_checks();
        self.context.reloader().clear_watchers();
        self.announce_stopped();
    }

    pub(super) fn announce_stopped(&self) {
        self.context.health().listeners().close();
        self.lifetime.announce_stopped();
    }
}

impl Tree {
    pub(super) fn find(&self, name: &str) -> Option<&Arc<Node>> {
        self.by_name.get(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.table.iter().map(|(_, node)| node.name())
    }

    /// Checks the settings of a service and those under it, and makes their names unique.
    pub(super) fn admit(&mut self, spec: &mut Spec, on_repeat: OnRepeat) -> Result<(), Refusal> {
        let is_group = matches!(spec.body, Body::Group(..));
        let mut in_group = HashSet::default();
        spec.visit(&mut |spec| {
            if let Some(fault) = spec.fault() {
                return Err(Refusal::BadSetting(Failure::setup(
                    &spec.name,
                    anyhow!(fault),
                )));
            }
            let is_taken = |name: &str| self.by_name.get(name).is_some() || in_group.contains(name);
            if is_taken(&spec.name) {
                let is_twin = in_group.contains(&spec.name);
                if spec.name_is_chosen || (on_repeat == OnRepeat::Refuse && !is_twin) {
                    return Err(Refusal::NameTaken(spec.name.clone()));
                }
                let stem = spec.name.len();
                let number = self.repeats.entry_ref(spec.name.as_str()).or_insert(1);
                loop {
                    *number += 1;
                    spec.name.truncate(stem);
                    let _ = write!(spec.name, "#{number}");
                    if !is_taken(&spec.name) {
                        break;
                    }
                }
            }
            if is_group {
                in_group.insert(spec.name.clone());
            }
            Ok(())
        })
    }

    /// Runs an operation in a task that shutdown waits for, and that dropping the host aborts.
    pub(super) fn spawn(&mut self, operation: impl Future<Output = ()> + Send + 'static) {
        while self.operations.try_join_next().is_some() {}
        if let Some(runtime) = &self.runtime {
            self.operations.spawn_on(operation, runtime);
        }
    }
}
