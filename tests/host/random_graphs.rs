//! The order holds on seeded random graphs, whatever fails.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::ensure;
use fastrand::Rng;
use hostling::{
    CancellationToken, Host, HostedService, Result, ServiceOptions, Strategy, Supervisor,
    async_trait, factory,
};
use tokio::time::{Instant, sleep};

use crate::probe::ms;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    StartBegan,
    Started,
    StopBegan,
    Stopped,
}

#[derive(Clone, Default)]
struct Trace(Arc<Mutex<Vec<(usize, Step, Instant)>>>);

impl Trace {
    fn note(&self, service: usize, step: Step) {
        self.0.lock().unwrap().push((service, step, Instant::now()));
    }

    /// The place of a step among all, and its time.
    fn find(&self, service: usize, step: Step) -> Option<(usize, Instant)> {
        let steps = self.0.lock().unwrap();
        let mut found =
            (steps.iter().enumerate()).filter(|(_, it)| (it.0, it.1) == (service, step));
        let first = found.next().map(|(place, it)| (place, it.2));
        assert!(found.next().is_none(), "{service} had {step:?} twice");
        first
    }
}

#[derive(Clone)]
struct Service {
    number: usize,
    millis: u64,
    fails: [bool; 2],
    trace: Trace,
}

#[async_trait]
impl HostedService for Service {
    fn name(&self) -> String {
        self.number.to_string()
    }

    async fn start(&mut self, _: CancellationToken) -> Result<()> {
        self.trace.note(self.number, Step::StartBegan);
        sleep(ms(self.millis)).await;
        ensure!(!self.fails[0], "broke");
        self.trace.note(self.number, Step::Started);
        Ok(())
    }

    async fn stop(&mut self, _: CancellationToken) -> Result<()> {
        self.trace.note(self.number, Step::StopBegan);
        sleep(ms(self.millis)).await;
        self.trace.note(self.number, Step::Stopped);
        ensure!(!self.fails[1], "broke");
        Ok(())
    }
}

type Numbers = BTreeSet<usize>;

/// A random host, and what each service needs by the manual's rules.
struct Model {
    random: Rng,
    trace: Trace,
    /// For each service: in an ordered host, and in a concurrent one.
    needs: Vec<[Numbers; 2]>,
    /// What can be named, and the services in it.
    names: Vec<(String, Numbers)>,
}

impl Model {
    /// Names to depend on, if any are to be given, and the services that they stand for.
    fn choose(&mut self) -> Option<(Vec<String>, Numbers)> {
        let count = self.random.usize(0..5).checked_sub(2)?;
        let chosen = self.random.choose_multiple(self.names.clone(), count);
        let (names, numbers): (Vec<_>, Vec<_>) = chosen.into_iter().unzip();
        Some((names, numbers.into_iter().flatten().collect()))
    }

    fn service(&mut self, needs: [Numbers; 2]) -> Service {
        let number = self.needs.len();
        self.needs.push(needs);
        self.names.push((number.to_string(), [number].into()));
        Service {
            number,
            millis: self.random.u64(0..4) * 10,
            fails: [self.random.u8(..30) == 0, self.random.u8(..8) == 0],
            trace: self.trace.clone(),
        }
    }

    fn add_root(&mut self, host: &mut Host) {
        let (first, chosen) = (self.needs.len(), self.choose());
        let needs = match &chosen {
            Some((_, named)) => [named.clone(), named.clone()],
            None => [(0..first).collect(), Numbers::new()],
        };
        if self.random.u8(..4) > 0 {
            return name_dependencies(host.add_hosted_service(self.service(needs)), chosen);
        }
        let name = format!("group{first}");
        let mut group = Supervisor::new(&name, Strategy::OneForOne);
        for _ in 0..self.random.u8(1..4) {
            let chosen = self.choose();
            let own = match &chosen {
                Some((_, named)) => named.clone(),
                None => (first..self.needs.len()).collect(),
            };
            let service = self.service(needs.clone().map(|shared| &shared | &own));
            let options = group.add_hosted_service(factory(move || service.clone()));
            name_dependencies(options, chosen);
        }
        name_dependencies(host.add_hosted_service(group), chosen);
        self.names.push((name, (first..self.needs.len()).collect()));
    }
}

fn name_dependencies<Kind>(
    options: ServiceOptions<'_, Kind>,
    chosen: Option<(Vec<String>, Numbers)>,
) {
    if let Some((names, _)) = chosen {
        options.depends_on(names);
    }
}

#[tokio::test(start_paused = true)]
async fn services_start_and_stop_in_the_graphs_order_and_wait_for_nothing_else() {
    let mut roll_backs = 0;
    for seed in 0..400 {
        let mut model = Model {
            random: Rng::with_seed(seed),
            trace: Trace::default(),
            needs: Vec::new(),
            names: Vec::new(),
        };
        let mut host = Host::new();
        let [on_start, on_stop] = [(); 2].map(|()| model.random.u8(..3) == 0);
        host.concurrent_start(on_start).concurrent_stop(on_stop);
        for _ in 0..model.random.u8(1..14) {
            model.add_root(&mut host);
        }
        let began = Instant::now();
        let is_up = host.start().await.is_ok();
        roll_backs += usize::from(!is_up);
        let stop_began = Instant::now();
        let _ = host.stop().await;

        let Model { trace, needs, .. } = model;
        for service in 0..needs.len() {
            let case = format!("seed {seed}, service {service}");
            let Some((place, time)) = trace.find(service, Step::StartBegan) else {
                assert!(!is_up, "{case}");
                continue;
            };
            let before = needs[service][usize::from(on_start)].iter();
            let last = before.map(|it| trace.find(*it, Step::Started).expect(&case));
            let last = last.max();
            assert!(last.is_none_or(|last| last.0 < place), "{case}");
            assert_eq!(time, last.map_or(began, |last| last.1), "{case}");

            let stop = trace.find(service, Step::StopBegan);
            let has_started = trace.find(service, Step::Started).is_some();
            assert_eq!(stop.is_some(), has_started, "{case}");
            let Some((place, time)) = stop else { continue };
            let after =
                (0..needs.len()).filter(|it| needs[*it][usize::from(on_stop)].contains(&service));
            let last = after.filter_map(|it| trace.find(it, Step::Stopped)).max();
            assert!(last.is_none_or(|last| last.0 < place), "{case}");
            if is_up {
                assert_eq!(time, last.map_or(stop_began, |last| last.1), "{case}");
            }
        }
    }
    assert!((40..200).contains(&roll_backs), "{roll_backs}");
}
