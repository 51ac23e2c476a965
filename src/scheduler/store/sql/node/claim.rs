//! Taking ready runs from the queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::allotment::{Grant, Offer};
use super::holdings::{Delivery, Ended, Fate};
use super::set_aside::SetAside;
use super::suspects::{self, Picks};
use crate::scheduler::error::Result;
use crate::scheduler::job::definition::JobDefinition;
use crate::scheduler::job::policy::JobSettings;
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::live::Ticket;
use crate::scheduler::runner::toolkit::Toolkit;
use crate::scheduler::store::sql::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::shared::Shared;
use crate::scheduler::store::sql::tables::codec::{decode, decode_data};
use crate::scheduler::store::sql::tables::job::{self, JobRow};
use crate::scheduler::store::sql::tables::lane;
use crate::scheduler::store::sql::tables::run::{self, RunRow};

/// How many lanes one claim chooses among.
const WINDOW: usize = 512;

#[derive(Default)]
pub(super) struct Claimer {
    /// The lane that the last look stopped at, if there were more.
    stopped_at: Option<i64>,
    /// The claim that each job last had runs from, so that jobs take turns.
    served: HashMap<i64, u64>,
    claims: u64,
    pub(super) has_peers: bool,
    pub(super) set_aside: SetAside<i64>,
}

impl Claimer {
    /// Claims and starts what there is room for, and says whether another claim might find more.
    pub(super) async fn claim(
        &mut self,
        shared: &Shared,
        pool: &Arc<Pool>,
        node: i64,
    ) -> Result<bool> {
        let limit = shared.runner.limit();
        let load = shared.holdings.take_load(limit, self.has_peers);
        if load.is_full() {
            return Ok(false);
        }
        let mut tx = pool.work().await?;
        let mut offers = self.offers(shared, &mut tx).await?;
        let picks = pick_suspects(&mut tx, node, &mut offers).await?;
        let grants = load.allot(&offers);
        if grants.is_empty() {
            tx.commit().await?;
            return Ok(false);
        }
        let jobs = job::lock(&mut tx, grants.iter().map(|grant| grant.job)).await?;
        let mut deliveries = HashMap::default();
        for row in jobs.values() {
            match open_delivery(shared, row) {
                Ok(delivery) => _ = deliveries.insert(row.id, delivery),
                Err(error) => self.set_aside.note(row.id, row.key.as_str(), None, &error),
            }
        }
        let grants = within_limits(&mut tx, grants, &mut deliveries).await?;
        let rows = take(&mut tx, &grants, &picks, node).await?;
        tx.commit().await?;

        let has_more = self.note_served(&grants, &rows);
        for row in rows {
            let Some(delivery) = deliveries.get_mut(&row.job) else {
                continue;
            };
            let (job, id) = (row.job, row.id);
            match ticket(row, &delivery.definition) {
                Ok(ticket) => delivery.tickets.push(ticket),
                Err(error) => {
                    let fate = Fate::Unreadable(error);
                    shared.holdings.add_ended([Ended {
                        node,
                        job,
                        id,
                        fate,
                    }]);
                }
            }
        }
        let deliveries = deliveries.into_values().filter(|it| !it.tickets.is_empty());
        let starting = shared.holdings.receive(node, limit, deliveries.collect());
        shared.runner.submit(starting);
        if shared.runner.lifetime.is_stopping() {
            shared.runner.return_waiting();
        }
        Ok(has_more)
    }

    /// The lanes that this node could take from, in order of rank and then of turn.
    async fn offers(&mut self, shared: &Shared, tx: &mut Tx) -> Result<Vec<Offer>> {
        let mut offers = Vec::new();
        'look: for (mut after, before) in ranges(self.stopped_at.take()) {
            loop {
                let found = self.look(shared, tx, after, before, &mut offers).await?;
                let Some(last) = found else { break };
                after = last;
                if offers.len() >= WINDOW {
                    self.stopped_at = Some(last);
                    break 'look;
                }
            }
        }
        offers.sort_by_key(|(oldest, it)| (it.rank, self.served.get(&it.job), *oldest));
        let mut offers = Vec::from_iter(offers.into_iter().map(|(_, offer)| offer));
        if offers
            .iter()
            .any(|it| it.settings.max_concurrency.is_some())
        {
            let claimed = run::count_claimed(&mut **tx).await?;
            for offer in &mut offers {
                offer.claimed = claimed.get(&offer.job).copied().unwrap_or_default();
            }
        }
        Ok(offers)
    }

    /// Adds a page of lanes with their oldest runs, and gives the last lane if more may follow.
    async fn look(
        &mut self,
        shared: &Shared,
        tx: &mut Tx,
        after: i64,
        before: i64,
        offers: &mut Vec<(i64, Offer)>,
    ) -> Result<Option<i64>> {
        let look = sql(format!(
            "{} SELECT occupied.lane, job.key, job.handler, job.settings,
                (SELECT id FROM hostling_run WHERE lane = occupied.lane ORDER BY id LIMIT 1)
            FROM occupied LEFT JOIN hostling_job AS job ON job.id = occupied.lane % $4",
            lane::OCCUPIED
        ));
        let look = look.bind(after).bind(before).bind(WINDOW).bind(lane::KIND);
        let rows = tx.rows(look).await?;
        let (is_full, mut last) = (rows.len() == WINDOW, after);
        for mut row in rows {
            let (lane, key, handler) = (row.int(), row.maybe_text(), row.maybe_text());
            let (rank, job) = (lane / lane::KIND, lane::owner(lane));
            last = last.max(lane);
            let Some(key) = key else {
                // They were enqueued while their job was being removed.
                run::cancel_waiting(tx, job).await?;
                continue;
            };
            let toolkit = &shared.runner.toolkit;
            if self.set_aside.has(job)
                || !(shared.catalog).may_run(toolkit, &key, handler.as_deref(), None)
            {
                continue;
            }
            match decode(&row.text()).and_then(|it| check_throttle(toolkit, &it).map(|()| it)) {
                Ok(settings) => {
                    let offer = Offer {
                        rank,
                        job,
                        settings,
                        claimed: 0,
                        suspects: None,
                    };
                    offers.push((row.int(), offer));
                }
                Err(error) => self.set_aside.note(job, &key, None, &error),
            }
        }
        Ok(is_full.then_some(last))
    }

    /// Says whether any lane may have had more to give.
    fn note_served(&mut self, grants: &[Grant], rows: &[RunRow]) -> bool {
        if self.served.len() > 100 * WINDOW {
            self.served.clear();
        }
        self.claims += 1;
        (self.served).extend(grants.iter().map(|grant| (grant.job, self.claims)));
        let mut taken = HashMap::<_, usize>::default();
        for row in rows {
            *taken.entry((row.rank(), row.job)).or_default() += 1;
        }
        // A lane that gave nothing was emptied by another node, and others may wait behind it.
        let is_open = |it: &Grant| (taken.get(&(it.rank, it.job))).is_none_or(|&n| n == it.runs);
        let has_shared_room = grants.len() > 1 || self.stopped_at.is_some();
        grants.iter().any(is_open) || has_shared_room
    }
}

/// The order in which to look at lanes, as exclusive bounds. Where there are too many for one look,
/// each goes on from the last within that rank, so that every job has its turn.
fn ranges(stopped_at: Option<i64>) -> Vec<(i64, i64)> {
    let Some(stop) = stopped_at else {
        return vec![(0, lane::DELAYED)];
    };
    let start = stop - lane::owner(stop);
    let end = start + lane::KIND;
    vec![
        (0, start),
        (stop, end),
        (start, stop + 1),
        (end, lane::DELAYED),
    ]
}

/// Cuts the offers of suspects to what the node may take.
async fn pick_suspects(tx: &mut Tx, node: i64, offers: &mut [Offer]) -> Result<Picks> {
    let end = offers.partition_point(|offer| offer.rank == lane::SUSPECT_RANK);
    let jobs = Vec::from_iter(offers[..end].iter().map(|offer| offer.job));
    let picks = suspects::pick(tx, node, &jobs).await?;
    for offer in &mut offers[..end] {
        offer.suspects = Some(picks.get(&offer.job).map_or(0, Vec::len));
    }
    Ok(picks)
}

/// A newer program may have given the job a throttle that this one does not register.
fn check_throttle(toolkit: &Toolkit, settings: &JobSettings) -> Result<(), String> {
    let require = |name| toolkit.throttles.require("throttle", name).map(drop);
    settings.throttle.as_deref().map_or(Ok(()), require)
}

fn open_delivery(shared: &Shared, row: &JobRow) -> Result<Delivery, String> {
    let declared = shared.catalog.get(&row.key);
    let definition = JobDefinition {
        has_service: declared.is_some_and(|draft| draft.has_service),
        ..row.definition()?
    };
    check_throttle(&shared.runner.toolkit, &definition.settings)?;
    let handlers = &shared.runner.toolkit.handlers;
    Ok(Delivery {
        job: row.id,
        definition: Arc::new(definition),
        handler: row.handler.as_ref().and_then(|name| handlers.get(name)),
        is_prefetch: false,
        tickets: Vec::new(),
    })
}

/// Cuts the grants to the jobs' limits. Only a count made after the jobs are locked can be trusted.
async fn within_limits(
    tx: &mut Tx,
    mut grants: Vec<Grant>,
    deliveries: &mut HashMap<i64, Delivery>,
) -> Result<Vec<Grant>> {
    let limit = |delivery: &Delivery| delivery.definition.settings.max_concurrency;
    let mut claimed = HashMap::default();
    if deliveries.values().any(|it| limit(it).is_some()) {
        claimed = run::count_claimed(&mut **tx).await?;
    }
    grants.retain_mut(|grant| {
        let Some(delivery) = deliveries.get_mut(&grant.job) else {
            return false;
        };
        delivery.is_prefetch |= grant.is_prefetch;
        if let Some(limit) = limit(delivery) {
            let claimed = claimed.entry(grant.job).or_default();
            grant.runs = grant.runs.min((limit as usize).saturating_sub(*claimed));
            *claimed += grant.runs;
        }
        grant.runs > 0
    });
    Ok(grants)
}

/// Moves the granted runs to the node's lane, and gives them in the order in which they start.
async fn take(tx: &mut Tx, grants: &[Grant], picks: &Picks, node: i64) -> Result<Vec<RunRow>> {
    let (now, heads_of_lanes) = (tx.now, tx.dialect().heads_of_lanes);
    let take = |condition: &str| {
        let text = format!(
            "UPDATE hostling_run SET lane = $1, claimed_at = $4 WHERE {condition} RETURNING {}",
            RunRow::COLUMNS,
        );
        sql(text).bind(lane::CLAIMED + node)
    };
    let (mut takes, mut by_size) = (Vec::new(), BTreeMap::<usize, Vec<i64>>::new());
    for grant in grants {
        let lane = lane::ready(grant.rank, grant.job);
        if grant.rank == lane::SUSPECT_RANK {
            let ids = picks[&grant.job].iter().copied().take(grant.runs);
            takes.push(take("lane = $2 AND id IN $3").bind(lane).list(ids));
        } else {
            by_size.entry(grant.runs).or_default().push(lane);
        }
    }
    for (size, lanes) in by_size {
        takes.push(take(heads_of_lanes).list(lanes).bind(size));
    }
    let mut rows = Vec::new();
    for take in takes {
        rows.extend(tx.rows(take.bind(now)).await?.iter_mut().map(RunRow::read));
    }
    rows.sort_by_key(|row| (row.priority, row.id));
    Ok(rows)
}

fn ticket(row: RunRow, job: &Arc<JobDefinition>) -> Result<Ticket, String> {
    Ok(Ticket {
        id: RunId::stored(row.id.unsigned_abs()),
        job: job.clone(),
        trigger: row.trigger_name.map(Into::into),
        data: decode_data(row.data.as_deref())?,
        scheduled_at: row.scheduled_at,
        attempt: row.attempt,
        priority: row.priority.try_into().unwrap_or_default(),
        stub: row.data.map_or(0, |data| data.len() as u64),
    })
}
