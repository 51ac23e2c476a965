//! What a real process logs about its services.

use std::ffi::OsStr;

use anyhow::bail;
use hostling::cluster::Singleton;
use hostling::retry::Backoff;
use hostling::{Host, Restart, Result, Strategy, Supervisor, Tasks, factory, service_fn};

use crate::child;
use crate::probe::{Act, Log, ms, secs};

async fn complain() -> Result<()> {
    tracing::warn!("complaint");
    bail!("broken")
}

/// Runs a singleton or a supervised service named `poller`, which fails until the host gives up.
fn main() -> Result<()> {
    let level = std::env::var("LEVEL")?;
    let mut host = Host::with_config(format!("log.level = '{level}'").parse()?)?;
    let once = Restart::on_failure()
        .backoff(Backoff::fixed(ms(1)))
        .limit(1, ms(60_000));
    if std::env::var("KIND")? == "singleton" {
        let poller = Singleton::from_fn("poller", |_, _| complain());
        host.add_hosted_service(poller).restart(once);
    } else {
        let mut group = Supervisor::new("group", Strategy::OneForAll).default_restart(once);
        group.add_hosted_service(factory(|| service_fn("poller", |_| complain())));
        host.add_hosted_service(group);
    }
    Ok(host.run_blocking()?)
}

#[test]
fn each_line_about_a_service_names_it_once_at_any_level() {
    let test = "logs::each_line_about_a_service_names_it_once_at_any_level";
    for kind in ["singleton", "supervised"] {
        for level in ["info", "warn"] {
            let variables = [("KIND", OsStr::new(kind)), ("LEVEL", OsStr::new(level))];
            let mut program = child::spawn(test, &variables, main);
            assert_eq!(program.exit_code(), 1);
            let output = &program.output;
            assert_eq!(output.matches("complaint").count(), 2, "{output}");
            let is_logged =
                |line: &&str| ["INFO", "WARN", "ERROR"].iter().any(|it| line.contains(it));
            for line in output.lines().filter(is_logged) {
                let expected = usize::from(!line.contains("INFO host "));
                assert_eq!(
                    line.matches("poller").count(),
                    expected,
                    "{line}\n\n{output}"
                );
            }
        }
    }
}

#[test]
fn a_json_line_keeps_the_name_of_its_service() {
    fn main() -> Result<()> {
        let mut host = Host::with_config("log.format = 'json'".parse()?)?;
        host.add_hosted_service(service_fn("poller", |_| complain()));
        Ok(host.run_blocking()?)
    }
    let test = "logs::a_json_line_keeps_the_name_of_its_service";
    let line = child::spawn(test, &[], main).expect("complaint");
    let event: serde_json::Value = serde_json::from_str(&line).unwrap();
    assert_eq!(event["span"]["id"], "poller");
}

#[test]
fn a_slow_start_or_stop_names_what_it_is_waiting_for() {
    #[tokio::main(flavor = "current_thread", start_paused = true)]
    async fn main() -> Result<()> {
        let log = Log::new();
        log.script("db.start", [Act::Take(secs(12))])
            .script("cache.start", [Act::Take(secs(7))])
            .script("web.stop", [Act::Take(secs(6))]);
        let mut host = Host::new();
        host.init_logging();
        host.add_hosted_service(log.hosted("db"));
        host.add_hosted_service(log.hosted("cache")).independent();
        host.add_hosted_service(log.hosted("web"));
        Ok(host.run_until(tokio::time::sleep(secs(60))).await?)
    }
    let test = "logs::a_slow_start_or_stop_names_what_it_is_waiting_for";
    let mut program = child::spawn(test, &[], main);
    assert_eq!(program.exit_code(), 0);
    let lines = program.output.lines();
    assert_eq!(
        Vec::from_iter(lines.filter_map(|it| Some(it.split_once("still waiting ")?.1))),
        [
            r#"services="db, cache" phase=start waited=5s"#,
            r#"services="db" phase=start waited=10s"#,
            r#"services="web" phase=stop waited=5s"#,
        ]
    );
    assert!(program.output.contains("service started took=12.0s"));
}

#[test]
fn a_tasks_failure_is_logged_with_the_place_that_spawned_it() {
    #[tokio::main(flavor = "current_thread")]
    async fn main() -> Result<()> {
        let (mut host, tasks) = (Host::new(), Tasks::new());
        host.init_logging();
        host.add_hosted_service(tasks.clone());
        host.start().await?;
        tasks.spawn(|_| complain())?;
        tasks.spawn(|_| async { std::panic::resume_unwind(Box::new("boom")) })?;
        tasks.spawn(|token| async move {
            token.cancelled().await;
            bail!(hostling::Cancelled)
        })?;
        Ok(host.stop().await?)
    }
    let test = "logs::a_tasks_failure_is_logged_with_the_place_that_spawned_it";
    let mut program = child::spawn(test, &[], main);
    for (what, why) in [("task failed", "broken"), ("task panicked", "boom")] {
        let line = program.expect(what);
        assert!(line.contains(why) && line.contains(file!()), "{line}");
    }
    assert_eq!(program.exit_code(), 0);
    assert_eq!(program.output.matches("ERROR").count(), 2);
}
