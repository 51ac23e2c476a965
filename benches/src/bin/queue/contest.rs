//! Putting every contender through one workload.

use hostling_benches::Contest;
use hostling_benches::queue::{Queue, Route, busy, far, idle, near, pinned, steady};

use crate::apalis_peer::Apalis;
use crate::ours::Ours;
use crate::programs::{awa, graphile, has_awa, has_graphile};
use crate::river::River;
use crate::snapshot::pin;

#[derive(Clone, Copy)]
pub enum Place {
    Near,
    Far,
}

impl Place {
    fn run<T>(self, work: impl AsyncFnOnce(&Route) -> T) -> T {
        match self {
            Self::Near => near(work),
            Self::Far => far(work),
        }
    }
}

/// A workload that gives `N` figures.
pub trait Workload<const N: usize> {
    /// What the peers that are programs call it.
    const NAME: &str;

    async fn run<Q: Queue>(route: &Route) -> [f64; N];
}

pub fn compare<const N: usize, W: Workload<N>>(contest: Contest<'_, N>, place: Place) {
    contest
        .ours(move || place.run(async |route| W::run::<Ours>(route).await))
        .peer("apalis", move || {
            place.run(async |route| W::run::<Apalis>(route).await)
        })
        .peer("riverqueue", move || {
            place.run(async |route| W::run::<River>(route).await)
        })
        .peer_if(has_awa(), "awa", move || {
            place.run(async |route| awa::<N>(W::NAME, route))
        })
        .peer_if(has_graphile(), "graphile-worker", move || {
            place.run(async |route| graphile::<N>(W::NAME, route))
        })
        .run();
}

pub struct Steady;

impl Workload<1> for Steady {
    const NAME: &str = "steady";

    async fn run<Q: Queue>(route: &Route) -> [f64; 1] {
        [steady::<Q>(route).await]
    }
}

pub struct Idle;

impl Workload<2> for Idle {
    const NAME: &str = "idle";

    async fn run<Q: Queue>(route: &Route) -> [f64; 2] {
        idle::<Q>(route).await
    }
}

pub struct Busy;

impl Workload<1> for Busy {
    const NAME: &str = "busy";

    async fn run<Q: Queue>(route: &Route) -> [f64; 1] {
        [busy::<Q>(route).await]
    }
}

pub struct Pinned;

impl Workload<3> for Pinned {
    const NAME: &str = "pinned";

    async fn run<Q: Queue>(route: &Route) -> [f64; 3] {
        pinned::<Q>(route, pin(route)).await
    }
}
