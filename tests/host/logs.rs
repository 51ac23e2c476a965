//! What a real process logs about its services.

use std::ffi::OsStr;

use anyhow::bail;
use hostling::cluster::Singleton;
use hostling::retry::Backoff;
use hostling::{Host, Restart, Result, Strategy, Supervisor, factory, service_fn};

use crate::child;
use crate::probe::ms;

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
