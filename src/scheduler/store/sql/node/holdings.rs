//! The runs that this node has claimed, from the claim until their endings are written.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use slab::Slab;
use tokio::time::Instant;

use super::allotment::{DEFAULT_BOUND, JobLoad, Load};
use super::catalog::Catalog;
use super::lease::Lease;
use super::signals::{Signals, Want};
use crate::scheduler::data::map::JobData;
use crate::scheduler::job::definition::JobDefinition;
use crate::scheduler::job::handler::Handler;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::job::policy::JobSettings;
use crate::scheduler::run::live::{Ending, Flag, Run, StopReason, Ticket};
use crate::scheduler::runner::ledger::{Dispatch, Ledger};
use crate::scheduler::store::sql::tables::run::{INTERRUPTED, REPLACED};
use crate::throttle::priority::Priority;

/// A job whose runs take no longer than this is worth fetching ahead for.
const QUICK: Duration = Duration::from_millis(5);
/// A run that was fetched ahead and has not started by then goes back, for other nodes to take.
const MAX_WAIT: Duration = Duration::from_millis(250);

/// A claimed run that this node is done with.
pub(super) struct Ended {
    pub(super) node: i64,
    pub(super) job: i64,
    pub(super) id: i64,
    pub(super) fate: Fate,
}

pub(super) enum Fate {
    Ran(Ending),
    NeverBegan,
    /// Its node died, so nobody knows how far it got.
    Lost,
    /// Its data could not be read, for this reason.
    Unreadable(String),
}

/// The runs of one job that a claim has brought.
pub(super) struct Delivery {
    pub(super) job: i64,
    pub(super) definition: Arc<JobDefinition>,
    /// The registered handler, if it names one.
    pub(super) handler: Option<Handler>,
    pub(super) is_prefetch: bool,
    /// Each ticket's stub is the size of its data.
    pub(super) tickets: Vec<Ticket>,
}

/// A run as the database has it in this node's lane.
pub(super) struct Claim {
    pub(super) id: i64,
    pub(super) job: i64,
    pub(super) interrupted: i64,
    pub(super) has_job: bool,
}

pub(crate) struct Holdings {
    state: Mutex<State>,
    catalog: Arc<Catalog>,
    lease: Arc<Lease>,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct State {
    /// By each ticket's stub.
    runs: Slab<Held>,
    jobs: HashMap<i64, HeldJob>,
    /// The stubs of runs that were fetched ahead. One starts whenever another run ends.
    prefetched: BTreeMap<(Priority, i64), usize>,
    /// Since the last claim.
    lately: HashMap<i64, JobLoad>,
    ended: Vec<Ended>,
    /// What the runs in `ended` saved, which a claim does not find in the database yet.
    unsaved: HashMap<i64, JobData>,
}

struct Held {
    run: Arc<Run>,
    node: i64,
    job: i64,
    bytes: usize,
    claimed_at: Instant,
    has_begun: bool,
    /// An interrupt came before it began, and was not meant for it.
    is_spared: bool,
}

struct HeldJob {
    definition: Arc<JobDefinition>,
    handler: Option<Handler>,
    is_removed: bool,
    held: usize,
    unbegun: usize,
}

impl Held {
    fn id(&self) -> i64 {
        self.run.ticket.id.number() as i64
    }
}

impl Holdings {
    pub(crate) fn new(catalog: &Arc<Catalog>, lease: &Arc<Lease>, signals: &Arc<Signals>) -> Self {
        Self {
            state: Mutex::default(),
            catalog: catalog.clone(),
            lease: lease.clone(),
            signals: signals.clone(),
        }
    }

    /// The load, with what has happened since the last call.
    pub(super) fn take_load(&self, limit: Option<usize>, has_peers: bool) -> Load {
        let mut state = self.state.lock();
        let mut jobs = std::mem::take(&mut state.lately);
        for (&id, job) in &state.jobs {
            let load = jobs.entry(id).or_default();
            (load.held, load.unbegun) = (job.held, job.unbegun);
        }
        Load {
            limit,
            has_peers,
            going: state.going(),
            prefetched: state.prefetched.len(),
            jobs,
        }
    }

    /// Takes in what a claim has brought, and gives the runs to start now.
    pub(super) fn receive(
        &self,
        node: i64,
        limit: Option<usize>,
        mut deliveries: Vec<Delivery>,
    ) -> Vec<Dispatch> {
        let (state, claimed_at) = (&mut *self.state.lock(), Instant::now());
        let mut starting = Vec::new();
        deliveries.sort_by_key(|delivery| delivery.is_prefetch);
        for delivery in deliveries {
            let room = limit.unwrap_or(DEFAULT_BOUND).saturating_sub(state.going());
            let held = state.open_job(&delivery);
            let to_start = match (delivery.is_prefetch, limit) {
                (false, _) => usize::MAX,
                (true, Some(_)) => room,
                (true, None) => (room + held).div_ceil(2).saturating_sub(held),
            };
            for (place, ticket) in delivery.tickets.into_iter().enumerate() {
                let (bytes, stub) = (ticket.stub as usize, state.runs.vacant_key());
                let held = Held {
                    run: Run::new(Ticket {
                        stub: stub as u64,
                        ..ticket
                    }),
                    node,
                    job: delivery.job,
                    bytes,
                    claimed_at,
                    has_begun: false,
                    is_spared: false,
                };
                if place < to_start {
                    starting.push(Dispatch::after_wait(held.run.clone()));
                } else {
                    (state.prefetched).insert((held.run.ticket.priority, held.id()), stub);
                }
                state.runs.insert(held);
            }
        }
        starting.sort_by_key(|it| (it.run.ticket.priority, it.run.ticket.id));
        starting
    }

    pub(super) fn add_ended(&self, ended: impl IntoIterator<Item = Ended>) {
        self.state.lock().ended.extend(ended);
        self.signals.raise(Want::Runs);
    }

    /// They must be written before the next claim.
    pub(super) fn take_ended(&self) -> Vec<Ended> {
        let mut state = self.state.lock();
        state.unsaved.clear();
        std::mem::take(&mut state.ended)
    }

    /// Acts on what the database says of this node's runs.
    pub(super) fn reconcile(&self, node: i64, claims: Vec<Claim>) {
        let state = &mut *self.state.lock();
        state.give_back(|held| held.claimed_at.elapsed() > MAX_WAIT);
        let ended = state.ended.iter().filter(|it| it.node == node);
        let ended: HashSet<_> = ended.map(|it| it.id).collect();
        let runs = state.runs.iter_mut().filter(|(_, held)| held.node == node);
        let mut runs: HashMap<_, _> = runs.map(|(_, held)| (held.id(), held)).collect();
        for claim in claims.into_iter().filter(|it| !ended.contains(&it.id)) {
            let Some(held) = runs.get_mut(&claim.id) else {
                // The claim was committed, but the answer never came.
                state.ended.push(Ended {
                    node,
                    job: claim.job,
                    id: claim.id,
                    fate: Fate::NeverBegan,
                });
                continue;
            };
            held.is_spared |= claim.interrupted == INTERRUPTED && !held.has_begun;
            if claim.interrupted == REPLACED || claim.interrupted == INTERRUPTED && !held.is_spared
            {
                held.run.interrupt(StopReason::Interrupt);
            }
            if let Some(job) = state.jobs.get_mut(&claim.job) {
                job.is_removed |= !claim.has_job;
            }
        }
        if !state.ended.is_empty() {
            self.signals.raise(Want::Runs);
        }
    }

    /// Interrupts the runs that are going and that `wanted` picks, and counts them.
    pub(crate) fn interrupt(&self, wanted: impl Fn(&Run) -> bool) -> usize {
        let state = self.state.lock();
        let runs = state.runs.iter().map(|(_, held)| &held.run);
        let runs = runs.filter(|run| run.is(Flag::Started) && wanted(run));
        runs.map(|run| run.interrupt(StopReason::Interrupt)).count()
    }

    /// Asks every run to stop, as at shutdown, so that it is queued again.
    pub(super) fn cut_off(&self, deadline: Instant) -> Vec<Arc<Run>> {
        self.return_prefetched();
        let state = self.state.lock();
        let runs = Vec::from_iter(state.runs.iter().map(|(_, held)| held.run.clone()));
        drop(state);
        (runs.iter()).for_each(|run| run.ask_to_stop(StopReason::Shutdown, deadline));
        runs
    }

    pub(crate) fn return_prefetched(&self) {
        self.state.lock().give_back(|_| true);
        self.signals.raise(Want::Runs);
    }

    /// Brings a replacement to the job's runs that have not begun.
    pub(crate) fn change_job(
        &self,
        key: &JobKey,
        settings: &Arc<JobSettings>,
        handler: Option<&Handler>,
    ) {
        for job in self.state.lock().jobs_with(key) {
            Arc::make_mut(&mut job.definition).settings = settings.clone();
            job.handler = handler.cloned();
        }
    }

    /// Keeps the job's runs that have not begun from doing so.
    pub(crate) fn remove_job(&self, key: &JobKey) {
        (self.state.lock().jobs_with(key)).for_each(|job| job.is_removed = true);
    }

    /// How many runs of each job this node has claimed and not begun.
    pub(crate) fn unbegun(&self) -> HashMap<i64, usize> {
        let state = self.state.lock();
        (state.jobs.iter().map(|(&id, job)| (id, job.unbegun))).collect()
    }

    /// Drops users' closures.
    pub(crate) fn clear(&self) {
        let mut state = self.state.lock();
        state.give_back(|_| true);
        let handlers = state.jobs.values_mut().map(|job| job.handler.take());
        let _dropped_after_unlock = Vec::from_iter(handlers);
        drop(state);
    }
}

impl State {
    fn going(&self) -> usize {
        self.runs.len() - self.prefetched.len()
    }

    fn jobs_with(&mut self, key: &JobKey) -> impl Iterator<Item = &mut HeldJob> {
        (self.jobs.values_mut()).filter(move |job| job.definition.key == *key)
    }

    /// Counts the delivery in, and gives how many runs of the job were held before.
    fn open_job(&mut self, delivery: &Delivery) -> usize {
        let mut definition = delivery.definition.clone();
        if let Some(unsaved) = self.unsaved.get(&delivery.job) {
            Arc::make_mut(&mut definition).saved.overlay(unsaved);
        }
        let before = self.jobs.get(&delivery.job);
        let (held, unbegun) = before.map_or((0, 0), |job| (job.held, job.unbegun));
        let job = HeldJob {
            definition,
            handler: delivery.handler.clone(),
            is_removed: false,
            held: held + delivery.tickets.len(),
            unbegun: unbegun + delivery.tickets.len(),
        };
        self.jobs.insert(delivery.job, job);
        held
    }

    fn give_back(&mut self, wanted: impl Fn(&Held) -> bool) {
        let stale = (self.prefetched).extract_if(.., |_, stub| wanted(&self.runs[*stub]));
        for (_, stub) in Vec::from_iter(stale) {
            self.end(stub, None);
        }
    }

    fn end(&mut self, stub: usize, ending: Option<Ending>) {
        let held = self.runs.remove(stub);
        let saved = ending.as_ref().map(|ending| &ending.saved);
        let saved = saved.filter(|saved| !saved.is_empty());
        if let Some(job) = self.jobs.get_mut(&held.job) {
            job.held -= 1;
            job.unbegun -= usize::from(!held.has_begun);
            if job.held == 0 {
                self.jobs.remove(&held.job);
            } else if let Some(saved) = saved {
                Arc::make_mut(&mut job.definition).saved.overlay(saved);
            }
        }
        if let Some(saved) = saved {
            self.unsaved.entry(held.job).or_default().overlay(saved);
        }
        if let Some(ending) = &ending {
            let lately = self.lately.entry(held.job).or_default();
            lately.ended += 1;
            if ending.duration <= QUICK {
                lately.quick += 1;
                lately.quick_bytes += held.bytes;
            }
        }
        self.ended.push(Ended {
            node: held.node,
            job: held.job,
            id: held.id(),
            fate: ending.map_or(Fate::NeverBegan, Fate::Ran),
        });
    }
}

impl Ledger for Holdings {
    fn refresh(&self, run: &Run) -> Option<Handler> {
        let state = &mut *self.state.lock();
        let held = &mut state.runs[run.ticket.stub as usize];
        let job = state.jobs.get_mut(&held.job)?;
        if job.is_removed || !self.lease.is_held_as(held.node) {
            return None;
        }
        let declared = || self.catalog.get(&job.definition.key)?.code.clone();
        let handler = job.handler.clone().or_else(declared)?;
        run.refresh(job.definition.clone());
        held.has_begun = true;
        job.unbegun -= 1;
        if job.definition.settings.throttle.is_some() {
            state.lately.entry(held.job).or_default().begun += 1;
            self.signals.raise(Want::Runs);
        }
        Some(handler)
    }

    fn settle(&self, run: &Run, ending: Option<Ending>) -> Option<Dispatch> {
        let mut state = self.state.lock();
        state.end(run.ticket.stub as usize, ending);
        let next = state.prefetched.pop_first();
        let next = next.map(|(_, stub)| Dispatch::after_wait(state.runs[stub].run.clone()));
        drop(state);
        self.signals.raise(Want::Runs);
        next
    }
}
