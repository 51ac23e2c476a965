//! How many runs to claim from each lane. All of this is pure.

use foldhash::HashMap;

use crate::scheduler::job::policy::JobSettings;

/// How many stored runs a node has going, unless the scheduler has a limit of its own.
pub(super) const DEFAULT_BOUND: usize = 512;
/// The most runs, and bytes of their data, that a node fetches ahead.
const MAX_PREFETCH: usize = 8192;
const MAX_PREFETCH_BYTES: usize = 16 << 20;
/// A job is given this many times the runs that it quickly got through since the last claim.
const GROWTH: usize = 4;

/// What a node has, and has lately done.
#[derive(Debug, Default)]
pub(super) struct Load {
    /// The scheduler's concurrency limit.
    pub(super) limit: Option<usize>,
    pub(super) has_peers: bool,
    pub(super) going: usize,
    pub(super) prefetched: usize,
    pub(super) jobs: HashMap<i64, JobLoad>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct JobLoad {
    /// Claimed and not ended.
    pub(super) held: usize,
    /// Of those, the ones that have not begun.
    pub(super) unbegun: usize,
    /// Since the last claim: runs that began, that ended, and that ended quickly, with their data.
    pub(super) begun: usize,
    pub(super) ended: usize,
    pub(super) quick: usize,
    pub(super) quick_bytes: usize,
}

/// A lane of ready runs that this node can run.
#[derive(Debug)]
pub(super) struct Offer {
    pub(super) rank: i64,
    pub(super) job: i64,
    pub(super) settings: JobSettings,
    /// How many runs of the job all nodes have, if it has a limit.
    pub(super) claimed: usize,
    /// How many runs this node may take, if it is a lane of suspects.
    pub(super) suspects: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Grant {
    pub(super) rank: i64,
    pub(super) job: i64,
    pub(super) runs: usize,
    /// Whether it is more than can start at once.
    pub(super) is_prefetch: bool,
}

impl Load {
    fn room(&self) -> usize {
        (self.limit.unwrap_or(DEFAULT_BOUND)).saturating_sub(self.going)
    }

    pub(super) fn is_full(&self) -> bool {
        self.room() == 0 && self.jobs.values().all(|job| job.quick == 0)
    }

    /// Shares out this node's room. The offers are in order of rank, and then of turn.
    pub(super) fn allot(&self, offers: &[Offer]) -> Vec<Grant> {
        let mut room = self.room();
        let mut ahead = MAX_PREFETCH.saturating_sub(self.prefetched);
        let mut granted = HashMap::<i64, usize>::default();
        let mut grants = Vec::new();
        for (place, offer) in offers.iter().enumerate() {
            let granted = granted.entry(offer.job).or_default();
            let job = self.jobs.get(&offer.job).copied().unwrap_or_default();
            let wanted = self.appetite(offer, job, room).saturating_sub(*granted);
            let prefetch = prefetch(offer, job).saturating_sub(*granted);
            if room == 0 && wanted > 0 && prefetch == 0 {
                // Fetching ahead for later lanes would keep this one from ever finding room.
                break;
            }
            let equals = offers[place..].partition_point(|it| it.rank == offer.rank);
            let starting = wanted.min(room.div_ceil(equals));
            let runs = starting.max(prefetch.min(ahead));
            room -= starting;
            ahead -= runs - starting;
            *granted += runs;
            grants.extend((runs > 0).then_some(Grant {
                rank: offer.rank,
                job: offer.job,
                runs,
                is_prefetch: runs > starting,
            }));
        }
        grants
    }

    /// How many more runs of the job this node would start, given the room.
    fn appetite(&self, offer: &Offer, job: JobLoad, room: usize) -> usize {
        let mut most = offer.suspects.unwrap_or(usize::MAX);
        if self.limit.is_none() {
            // Half of what other jobs leave, so that no backlog fills the node.
            most = most.min(((room + job.held) / 2).max(1).saturating_sub(job.held));
        }
        if let Some(limit) = offer.settings.max_concurrency {
            most = most.min((limit as usize).saturating_sub(offer.claimed));
        }
        if offer.settings.throttle.is_some() {
            // Runs that waited here for the throttle could not be taken by another node.
            most = most.min((2 * job.begun).max(1).saturating_sub(job.unbegun));
        }
        if self.has_peers {
            // Growing step by step lets the other nodes take their share.
            most = most.min(job.ended + (job.held / 2).max(1));
        }
        most
    }
}

fn prefetch(offer: &Offer, job: JobLoad) -> usize {
    let settings = &offer.settings;
    let is_limited = settings.max_concurrency.is_some() || settings.throttle.is_some();
    if is_limited || settings.at_most_once || offer.suspects.is_some() {
        return 0;
    }
    let by_size = MAX_PREFETCH_BYTES / (1 + job.quick_bytes / job.quick.max(1));
    (GROWTH * job.quick).min(by_size).saturating_sub(job.held)
}
