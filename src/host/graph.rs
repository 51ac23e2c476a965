//! The order among services, which every start and stop follows.
//!
//! A service comes only after earlier ones, so the order added is a valid order and there are no
//! cycles. Services that simply follow one another are joined into a chain, which one task can
//! serve: a host in which nobody names a dependency is a single chain.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::coop::unconstrained;

use super::node::{Node, Role};

/// Chains of `T`, which stands for a service, and the order among the chains.
pub(super) struct Graph<T = Arc<Node>> {
    chains: Vec<Vec<T>>,
    /// For each chain, the chains that start before it.
    before: Vec<Vec<usize>>,
    after: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    /// Dependencies first.
    Start,
    /// Dependents first.
    Stop,
}

impl Graph {
    /// Every service at and under `roots`. If `concurrent`, a root waits only for its `depends_on`.
    pub(super) fn of(roots: &[Arc<Node>], concurrent: bool) -> Self {
        Self::picking(roots, concurrent, |leaf| Some(leaf.clone()))
    }
}

impl<T> Graph<T> {
    pub(super) fn in_order(items: Vec<T>) -> Self {
        Self {
            chains: vec![items],
            before: vec![Vec::new()],
            after: vec![Vec::new()],
        }
    }

    /// The services for which `pick` gives a value. Ordering through the omitted services is kept.
    pub(super) fn picking(
        roots: &[Arc<Node>],
        concurrent: bool,
        mut pick: impl FnMut(&Arc<Node>) -> Option<T>,
    ) -> Self {
        let mut builder = Builder {
            vertices: Vec::with_capacity(roots.len()),
            edges: Vec::with_capacity(roots.len()),
            named: HashMap::default(),
            pick: &mut pick,
        };
        for root in roots {
            root.visit(&mut |node| {
                let named = node.named_dependencies().into_iter().flatten();
                builder.named.extend(named.map(|it| (it.key(), None)));
            });
        }
        builder.add_siblings(roots, None, concurrent);
        builder.into_chains()
    }

    /// The items of one chain, in starting order.
    pub(super) fn chain(&self, chain: usize) -> &[T] {
        &self.chains[chain]
    }

    pub(super) fn items(&self) -> impl Iterator<Item = &T> {
        self.chains.iter().flatten()
    }

    /// Runs `visit` for each chain as soon as the chains that it waits for have ended, and returns the
    /// results in order of completion.
    pub(super) async fn visit_in_order<F: Future>(
        &self,
        direction: Direction,
        mut visit: impl FnMut(usize) -> F,
    ) -> Vec<F::Output> {
        let (earlier, later) = match direction {
            Direction::Start => (&self.before, &self.after),
            Direction::Stop => (&self.after, &self.before),
        };
        let mut waits_for: Vec<_> = earlier.iter().map(Vec::len).collect();
        let mut due: VecDeque<_> = (0..waits_for.len())
            .filter(|chain| waits_for[*chain] == 0)
            .collect();
        let (mut running, mut results) = (FuturesUnordered::new(), Vec::new());
        loop {
            while let Some(chain) = match direction {
                Direction::Start => due.pop_front(),
                Direction::Stop => due.pop_back(),
            } {
                let visit = visit(chain);
                running.push(async move { (chain, visit.await) });
            }
            // Under tokio's coop budget, each poll would end 128 chains and wake the rest in vain.
            let Some((chain, result)) = unconstrained(running.next()).await else {
                return results;
            };
            results.push(result);
            for &next in &later[chain] {
                waits_for[next] -= 1;
                if waits_for[next] == 0 {
                    due.push_back(next);
                }
            }
        }
    }
}

struct Builder<'a, T> {
    /// A `None` vertex only carries ordering, like those for the beginning and the end of a supervisor.
    vertices: Vec<Option<T>>,
    /// From the earlier vertex to the later, sorted by the later.
    edges: Vec<(usize, usize)>,
    /// By key, for each node that is named as a dependency: the vertex after which it has started.
    named: HashMap<usize, Option<usize>>,
    pick: &'a mut dyn FnMut(&Arc<Node>) -> Option<T>,
}

impl<T> Builder<'_, T> {
    /// Returns vertices that, between them, come after all the siblings. Adding edges from those alone
    /// keeps "after everything so far" to a linear number of edges.
    fn add_siblings(
        &mut self,
        siblings: &[Arc<Node>],
        parent: Option<usize>,
        concurrent: bool,
    ) -> Vec<usize> {
        let (mut latest, mut needs) = (Vec::from_iter(parent), Vec::new());
        for node in siblings {
            match node.named_dependencies() {
                None if !concurrent => needs.append(&mut latest),
                named => {
                    let named = named.into_iter().flatten();
                    needs.extend(parent);
                    needs.extend(named.filter_map(|it| *self.named.get(&it.key())?));
                }
            }
            let started = match &node.role {
                Role::Supervisor(_, children) => {
                    let beginning = self.add_vertex(None, &mut needs);
                    let mut ends = self.add_siblings(children, Some(beginning), false);
                    self.add_vertex(None, &mut ends)
                }
                _ => {
                    let item = (self.pick)(node);
                    self.add_vertex(item, &mut needs)
                }
            };
            if let Some(vertex) = self.named.get_mut(&node.key()) {
                *vertex = Some(started);
            }
            latest.push(started);
        }
        latest
    }

    fn add_vertex(&mut self, item: Option<T>, needs: &mut Vec<usize>) -> usize {
        let vertex = self.vertices.len();
        self.vertices.push(item);
        self.edges.extend(needs.drain(..).map(|it| (it, vertex)));
        vertex
    }

    /// A vertex extends a chain if it waits only for that chain's end, and no other vertex waits for it.
    fn into_chains(self) -> Graph<T> {
        let mut followers = vec![0_u32; self.vertices.len()];
        for (earlier, _) in &self.edges {
            followers[*earlier] += 1;
        }
        let mut graph = Graph {
            chains: Vec::new(),
            before: Vec::new(),
            after: Vec::new(),
        };
        let mut chain_of: Vec<usize> = Vec::with_capacity(self.vertices.len());
        let mut edges = self.edges.chunk_by(|a, b| a.1 == b.1).peekable();
        for (vertex, item) in self.vertices.into_iter().enumerate() {
            let needs = edges.next_if(|edges| edges[0].1 == vertex);
            let chain = match needs.unwrap_or_default() {
                [(only, _)] if followers[*only] == 1 => chain_of[*only],
                needs => graph.add_chain(needs.iter().map(|(it, _)| chain_of[*it]).collect()),
            };
            chain_of.push(chain);
            graph.chains[chain].extend(item);
        }
        graph
    }
}

impl<T> Graph<T> {
    fn add_chain(&mut self, before: Vec<usize>) -> usize {
        let chain = self.chains.len();
        for earlier in &before {
            self.after[*earlier].push(chain);
        }
        self.chains.push(Vec::new());
        self.before.push(before);
        self.after.push(Vec::new());
        chain
    }
}
