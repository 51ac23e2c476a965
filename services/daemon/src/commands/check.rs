//! `hostling check`.

use std::io::Write;

use hostling::config::Config;
use hostling::{Host, Result};
use jiff::Timestamp;

use crate::print;
use crate::settings::daemon::Settings;
use crate::settings::job::JobSettings;
use crate::settings::trigger::{Kind, TriggerSettings};

pub fn check(config: Config, out: &mut impl Write) -> Result {
    for file in config.files() {
        writeln!(out, "Read {}", file.display())?;
    }
    for file in config.unread_files() {
        writeln!(out, "Did not read {}", file.display())?;
    }
    writeln!(out)?;
    let settings = Settings::read(&config)?;
    check_host_settings(&config)?;
    settings.require_work(&config)?;
    let now = Timestamp::now();
    let rows: Vec<_> = settings.jobs.iter().flat_map(|j| rows(j, now)).collect();
    if !rows.is_empty() {
        print::table(["JOB", "TRIGGER", "NEXT RUN", "SCHEDULE"], rows, out)?;
        writeln!(out)?;
    }
    Ok(writeln!(
        out,
        "The configuration is valid: {} and {}.",
        print::counted(settings.services.len(), "service"),
        print::counted(settings.jobs.len(), "job"),
    )?)
}

/// A host checks how its settings fit together when it starts, so start one that has no services.
fn check_host_settings(config: &Config) -> Result {
    let host = Host::with_config(config.clone())?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(host.run_until(async {}));
    Ok(result.map_err(|error| config.error("host", error))?)
}

fn rows(job: &JobSettings, now: Timestamp) -> Vec<[String; 4]> {
    if job.triggers.is_empty() {
        return vec![[job.name.as_str(), "-", "-", "on request"].map(str::to_owned)];
    }
    let row = |trigger: &TriggerSettings| {
        let (name, schedule) = (trigger.name.clone(), trigger.trigger.to_string());
        [job.name.clone(), name, next_run(trigger, now), schedule]
    };
    job.triggers.iter().map(row).collect()
}

fn next_run(settings: &TriggerSettings, now: Timestamp) -> String {
    match (settings.kind, settings.trigger.upcoming(now).next()) {
        (Kind::At(at), _) if at < now => "has passed".to_owned(),
        (_, Some(next)) => print::time(next, settings.zone.as_ref()),
        (_, None) => "has ended".to_owned(),
    }
}
