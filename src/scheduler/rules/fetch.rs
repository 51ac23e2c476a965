//! How many runs a node claims of each job in a database.
//!
//! A node claims what admission would start, in admission's order, and fetches a few short runs ahead.
//! It claims only one *suspect* at a time, so that a run that crashes its node can be identified.

use std::time::Duration;

use foldhash::HashMap;

use super::limits::{ProcessLimit, job_room};
use super::partition::PartitionPolicy;
use crate::scheduler::model::{JobSettings, Run};
use crate::throttle::priority::Priority;

/// A run becomes a suspect once this many nodes have died while they had claimed it.
const SUSPECT_CRASHES: u32 = 3;
/// The most runs that a node has fetched and not begun.
const MAX_AHEAD: usize = 8192;
/// A job's runs are fetched ahead up to this multiple of the number that ended since the last claim.
const GROWTH: usize = 4;
/// Only runs that should start within the *horizon* are fetched ahead. The horizon is four round trips,
/// clamped to this range.
const HORIZON: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(150));
/// Runs that last longer than this many horizons are not fetched ahead, as they would gain too little.
const MAX_HORIZONS: u32 = 5;
/// The most run data that a node holds in all, and that one claim fetches.
const MAX_BYTES: usize = 128 << 20;
const MAX_CLAIM_BYTES: usize = 4 << 20;

/// A ready run's place in the claim order across all jobs, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Rank {
    Forced,
    Suspect,
    Priority(Priority),
}

impl Rank {
    pub(crate) fn of(run: &Run) -> Self {
        match run {
            Run {
                is_forced: true, ..
            } => Self::Forced,
            _ if run.crashes >= SUSPECT_CRASHES => Self::Suspect,
            _ => Self::Priority(run.priority),
        }
    }

    pub(crate) fn priority(self) -> Priority {
        match self {
            Self::Priority(priority) => priority,
            _ => Priority::HIGHEST,
        }
    }
}

/// What a node has claimed, and what it has done since its last claim. A job's figures may be older:
/// see [`Plan::kept_loads`].
#[derive(Debug, Default)]
pub(crate) struct Load {
    pub(crate) limit: ProcessLimit,
    /// How long a claim takes.
    pub(crate) round_trip: Duration,
    pub(crate) has_suspect: bool,
    pub(crate) jobs: HashMap<i64, JobLoad>,
    pub(crate) throttles: HashMap<String, ThrottleLoad>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct JobLoad {
    /// The job's runs that this node has claimed. They count against the job's concurrency limit.
    pub(crate) claimed: usize,
    /// The claimed runs that hold a slot, or were claimed for a free slot.
    pub(crate) slotted: usize,
    /// The claimed runs that were fetched ahead, and have not begun.
    pub(crate) ahead: usize,
    /// The size of the claimed runs' data, excluding runs that have lent their slots to await other runs.
    pub(crate) bytes: usize,
    pub(crate) ended: usize,
    /// The total duration of the `ended` runs.
    pub(crate) busy: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ThrottleLoad {
    pub(crate) waiting: usize,
    pub(crate) begun: usize,
}

/// A job's ready runs of one rank.
#[derive(Debug)]
pub(crate) struct Offer<'a> {
    pub(crate) job: i64,
    pub(crate) rank: Rank,
    pub(crate) settings: &'a JobSettings,
    /// Whether these runs belong to partitions.
    pub(crate) is_partitioned: bool,
    /// This node's share of these runs. Other nodes have the duration of one claim to take the rest.
    pub(crate) share: usize,
    /// Whether this node has claimed some of these runs already, and left others.
    pub(crate) has_backlog: bool,
    /// How many of the job's runs other nodes have claimed.
    pub(crate) elsewhere: usize,
    /// Whether the job's throttle is known to refuse these runs.
    pub(crate) is_refused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    /// An index into the list of offers.
    pub(crate) offer: usize,
    pub(crate) runs: usize,
    /// Whether all these runs begin immediately.
    pub(crate) starts_now: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(crate) grants: Vec<Grant>,
    /// The first rank for which there was no room. Less urgent runs that were fetched ahead are released.
    pub(crate) left_out: Option<Rank>,
    /// If the most urgent jobs outnumber the slots: the loads of those with no run claimed, for the next
    /// [`Load`]. Otherwise a job would have no measurement when it is next served.
    pub(crate) kept_loads: HashMap<i64, JobLoad>,
}

impl Load {
    /// How many bytes of run data the next claim may fetch.
    pub(crate) fn byte_budget(&self) -> usize {
        self.free_bytes().min(MAX_CLAIM_BYTES)
    }

    fn free_bytes(&self) -> usize {
        MAX_BYTES.saturating_sub(self.jobs.values().map(|job| job.bytes).sum())
    }

    /// Divides this node's free capacity among the offers, which are sorted by rank and then by turn.
    pub(crate) fn plan(mut self, offers: &[Offer<'_>]) -> Plan {
        let sum = |part: fn(&JobLoad) -> usize| self.jobs.values().map(part).sum();
        let mut room = self.limit.slots().saturating_sub(sum(|job| job.slotted));
        let mut room_ahead = MAX_AHEAD.saturating_sub(sum(|job| job.ahead));
        // As with slots, a job gets half of the bytes that other jobs leave.
        let free_bytes = self.free_bytes();
        let has_bytes = |job| self.jobs.get(job).is_none_or(|it| it.bytes <= free_bytes);
        let usable = offers
            .iter()
            .enumerate()
            .filter(|(_, it)| has_bytes(&it.job));
        let usable = Vec::from_iter(usable.filter(|(_, offer)| self.allowance(offer) > 0));
        let count_if_over_slots = |rank| {
            let up_to = usable.partition_point(|(_, it)| it.rank <= rank);
            let count = up_to - usable.partition_point(|(_, it)| it.rank < rank);
            (count > self.limit.slots()).then_some(count)
        };
        let (mut plan, mut backlogged_rank) = (Plan::default(), None);
        for (position, &(index, offer)) in usable.iter().enumerate() {
            let allowance = self.allowance(offer);
            let job = self.jobs.entry(offer.job).or_default();
            let slots = job.slotted + self.limit.share(room, job.slotted);
            let within_horizon = |slots| runs_within_horizon(*job, slots, self.round_trip);
            let most = match count_if_over_slots(offer.rank) {
                // Not every job can have a slot, so they divide the whole node's runs equally.
                Some(count) => within_horizon(self.limit.slots()) / count,
                None => within_horizon(slots.max(1)),
            };
            // A claim that fetched less urgent runs too would outlast the backlogged job's horizon, and
            // they would then take its slots.
            if backlogged_rank.is_some_and(|rank| rank < offer.rank) {
                room_ahead = 0;
            }
            let ahead = wanted_ahead(offer, *job, most).min(room_ahead);
            if offer.has_backlog && job.ahead + ahead > 0 {
                backlogged_rank = Some(offer.rank);
            }
            let wants_slot = allowance > 0 && self.limit.share(1, job.slotted) > 0;
            if room == 0 && ahead == 0 && wants_slot {
                // Fetching ahead for later offers would keep this one from ever finding room.
                plan.left_out = Some(offer.rank);
                break;
            }
            let equals = usable[position..].partition_point(|(_, it)| it.rank == offer.rank);
            let starting = (slots.saturating_sub(job.slotted + job.ahead))
                .min(allowance.min(offer.share))
                .min(room.div_ceil(equals));
            let runs = starting + ahead;
            if runs == 0 {
                continue;
            }
            (room, room_ahead) = (room - starting, room_ahead - ahead);
            (job.slotted, job.ahead) = (job.slotted + starting, job.ahead + ahead);
            job.claimed += runs;
            self.has_suspect |= offer.rank == Rank::Suspect;
            if let Some(name) = &offer.settings.throttle {
                self.throttles.entry(name.clone()).or_default().waiting += runs;
            }
            plan.grants.push(Grant {
                offer: index,
                runs,
                starts_now: ahead == 0 && offer.settings.throttle.is_none(),
            });
        }
        if let Some(count) = (usable.first()).and_then(|(_, it)| count_if_over_slots(it.rank)) {
            let most_urgent = usable[..count].iter();
            let loads = most_urgent.filter_map(|(_, it)| self.jobs.remove_entry(&it.job));
            plan.kept_loads = loads.filter(|(_, job)| job.claimed == 0).collect();
        }
        plan
    }

    /// How many runs the offer's own limits allow.
    fn allowance(&self, offer: &Offer<'_>) -> usize {
        let settings = offer.settings;
        let here = self.jobs.get(&offer.job).map_or(0, |job| job.claimed);
        let mut most = job_room(settings.max_concurrency, here + offer.elsewhere);
        if offer.rank == Rank::Suspect {
            most = most.min(usize::from(!self.has_suspect));
        }
        if let Some(name) = &settings.throttle {
            // Runs that wait here for the throttle cannot be taken by another node.
            let ThrottleLoad { waiting, begun } =
                self.throttles.get(name).copied().unwrap_or_default();
            let ahead = 2 * begun * usize::from(may_wait(settings, offer.is_partitioned));
            most = most.min(
                ahead
                    .max(usize::from(!offer.is_refused))
                    .saturating_sub(waiting),
            );
        }
        most
    }
}

/// Whether a claimed run may wait on its node before it starts. An at-most-once run may not, as it would
/// fail if the node died. Nor may a run in a rate-limited partition, as the rate is charged at the claim.
pub(crate) fn may_wait(job: &JobSettings, is_partitioned: bool) -> bool {
    !(job.at_most_once || (is_partitioned && PartitionPolicy::of(job).has_rate()))
}

/// How many of the job's runs would start within the horizon, if it had that many slots. It is zero for a
/// job whose runs are long.
fn runs_within_horizon(job: JobLoad, slots: usize, round_trip: Duration) -> usize {
    let horizon = (4 * round_trip).clamp(HORIZON.0, HORIZON.1);
    let mean = job.busy / job.ended.max(1) as u32;
    if mean > MAX_HORIZONS * horizon {
        return 0;
    }
    let runs = slots as u128 * horizon.as_nanos() / mean.as_nanos().max(1);
    runs.min(MAX_AHEAD as u128) as usize
}

/// How many more runs to fetch ahead, so that the job has at most `most`.
fn wanted_ahead(offer: &Offer<'_>, job: JobLoad, most: usize) -> usize {
    let settings = offer.settings;
    let is_limited = settings.max_concurrency.is_some() || settings.throttle.is_some();
    if is_limited || !may_wait(settings, offer.is_partitioned) || offer.rank == Rank::Suspect {
        return 0;
    }
    most.min(GROWTH * job.ended).saturating_sub(job.ahead)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each offer is a separate job, written as a kind and a priority. `l` is at its limit, `t` has a
    /// throttle, `r` has a throttle that refuses, and `s` is a suspect. Runs of `m` take 40 ms, those of
    /// `f` 1 ms, and those of `q` and `o` no time. `o` runs at most once. Offers of
    /// priority 0 have a backlog.
    fn plan(limit: u32, slotted: usize, offers: &str) -> Vec<usize> {
        let mut load = Load {
            limit: ProcessLimit(Some(limit)),
            ..Load::default()
        };
        load.jobs.entry(-1).or_default().slotted = slotted;
        let offers = Vec::from_iter(offers.split(' ').map(|offer| {
            let (kind, priority) = offer.split_at(1);
            let settings = JobSettings {
                max_concurrency: (kind == "l").then_some(1),
                throttle: matches!(kind, "t" | "r").then(|| kind.into()),
                at_most_once: kind == "o",
                ..JobSettings::default()
            };
            (kind, Priority::new(priority.parse().unwrap()), settings)
        }));
        let offer = |(job, (kind, priority, settings)): (i64, &'_ (&str, Result<_, _>, _))| {
            let lately = load.jobs.entry(job).or_default();
            (lately.ended, lately.busy) = match *kind {
                "q" | "o" => (10, Duration::ZERO),
                "f" => (10, Duration::from_millis(10)),
                "m" => (10, Duration::from_millis(400)),
                _ => (10, Duration::from_secs(10)),
            };
            let rank = match *kind {
                "s" => Rank::Suspect,
                _ => Rank::Priority(priority.unwrap()),
            };
            (job, rank, JobSettings::clone(settings), *kind == "r")
        };
        let offers = Vec::from_iter((0..).zip(&offers).map(offer));
        let offers = Vec::from_iter(offers.iter().map(|(job, rank, settings, refused)| Offer {
            job: *job,
            rank: *rank,
            settings,
            is_partitioned: false,
            share: usize::MAX,
            has_backlog: rank == &Rank::Priority(Priority::HIGHEST),
            elsewhere: 1,
            is_refused: *refused,
        }));
        let mut runs = vec![0; offers.len()];
        for grant in load.plan(&offers).grants {
            runs[grant.offer] = grant.runs;
        }
        runs
    }

    #[test]
    fn room_goes_to_what_can_start() {
        for (limit, slotted, offers, expected) in [
            (10, 0, "a5 a5 a9", &[5, 5, 0][..]),
            (10, 0, "l0 l0 a9", &[0, 0, 10]),
            (10, 0, "t0 t0 r0 a9", &[1, 0, 0, 9]),
            (10, 0, "s0 s0 a5", &[1, 0, 9]),
            (10, 0, "q5", &[50]),
            (10, 0, "m5", &[15]),
            (10, 0, "o5", &[10]),
            (2, 2, "f5 f5", &[20, 20]),
            (2, 2, "f5 f5 f5 f5", &[10, 10, 10, 10]),
            (2, 2, "q0 m5 m5 m5", &[40, 0, 0, 0]),
            (10, 10, "q5 a5", &[40, 0]),
            (10, 10, "a0 q5", &[0, 0]),
            (10, 10, "q0 q0 q5", &[40, 40, 0]),
            (10, 10, "q1 q5", &[40, 40]),
        ] {
            assert_eq!(plan(limit, slotted, offers), expected, "{offers}");
        }
    }
}
