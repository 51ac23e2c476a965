//! Holds a replay to the lifecycle rules, and to its case's `hostling` field.

use anyhow::{Result, ensure};

use crate::case::{Case, Kind, Replay, parts};

const START_HOOKS: [&str; 3] = ["starting", "start", "started"];
const STOP_HOOKS: [&str; 3] = ["stopping", "stop", "stopped"];
const GRACE: u64 = 250;
const OVERTIME: u64 = 2000;
/// tokio's timers round up to the next millisecond.
const ROUNDING: u64 = 3;

pub fn judge(case: &Case, replay: &Replay) -> Result<()> {
    let verdict = case.hostling.to_lowercase();
    let is_same = verdict.starts_with("same") || verdict.starts_with("the same");
    if is_same {
        matches_dotnet(case, replay, verdict.contains("the run fails"))?;
    }
    if was_ended_by_signal(replay)? {
        return Ok(());
    }
    starts_in_order(case, replay)?;
    stops_what_started(case, replay)?;
    keeps_deadlines(case, replay)?;
    reports_every_failure(case, replay)?;
    if !is_same {
        bears_out(case, replay)?;
    }
    Ok(())
}

fn matches_dotnet(case: &Case, replay: &Replay, fails: bool) -> Result<()> {
    let ours = comparable(case, &replay.events);
    let mut recorded = std::iter::once(&case.trace).chain(&case.other_traces);
    let is_recorded = recorded.any(|trace| stopping_first(comparable(case, trace)) == ours);
    ensure!(is_recorded, "the trace is not .NET's: {:?}", case.trace);
    if fails {
        ensure!(replay.exit_code != 0, "the run should fail");
    } else {
        ensure!(
            Some(replay.exit_code) == case.outcome.exit_code,
            "the exit code is not .NET's"
        );
    }
    let named = case.outcome.errors.iter().filter(|it| *it != "cancelled");
    let mut ours = replay.failures.iter();
    for error in named {
        ensure!(
            ours.any(|it| it == error),
            "{error} is missing or out of order"
        );
    }
    Ok(())
}

/// Leaves out a background service's own `start` and `stop`.
fn comparable<'a>(case: &Case, trace: &'a [String]) -> Vec<&'a str> {
    let is_own = |event: &str| {
        let (service, hook, _) = parts(event);
        hook != "execute" && is_background(case, service)
    };
    trace
        .iter()
        .map(String::as_str)
        .filter(|it| !is_own(it))
        .collect()
}

fn stopping_first(mut trace: Vec<&str>) -> Vec<&str> {
    let first_hook = trace
        .iter()
        .position(|it| STOP_HOOKS.contains(&parts(it).1));
    let announced = trace.iter().position(|it| *it == "app.stopping");
    if let (Some(first_hook), Some(announced)) = (first_hook, announced) {
        trace[first_hook..=announced].rotate_right(1);
    }
    trace
}

fn is_background(case: &Case, name: &str) -> bool {
    (case.services.iter()).any(|it| it.name == name && it.kind == Kind::Background)
}

fn names_with_hook<'a>(case: &'a Case, hook: &str) -> Vec<&'a str> {
    let all_have_it = matches!(hook, "start" | "stop");
    let services = case
        .services
        .iter()
        .filter(|it| all_have_it || it.kind == Kind::Lifecycle);
    services.map(|it| it.name.as_str()).collect()
}

/// SIGHUP, or a second stop signal, ends the process with 128 + its number.
fn was_ended_by_signal(replay: &Replay) -> Result<bool> {
    let signals = replay
        .events
        .iter()
        .filter_map(|it| it.strip_prefix("trigger.sig"));
    let mut fatal = signals
        .enumerate()
        .filter(|(count, name)| *count > 0 || *name == "hup");
    let Some((_, name)) = fatal.next() else {
        return Ok(false);
    };
    let numbers = [("hup", 1), ("int", 2), ("quit", 3), ("term", 15)];
    let is_its_code = numbers.contains(&(name, replay.exit_code - 128));
    // The host may have got to its end in the moment that the signal took to arrive.
    ensure!(
        is_its_code || replay.has("app.stopped"),
        "the signal did not end the process"
    );
    Ok(is_its_code)
}

/// The failure that an event stands for, if it is an error or an unprompted cancellation.
fn failure_at(case: &Case, replay: &Replay, position: usize) -> Option<String> {
    let (service, hook, ending) = parts(&replay.events[position]);
    let call = format!("{service}.{hook}");
    let prompted =
        replay.has(&format!("{call}.token")) || replay.has(&format!("{call}.enter_cancelled"));
    let failed = ending == "error" || (ending == "cancelled" && !prompted);
    let ignored = hook == "execute" && case.options.ignores_execute_errors();
    (failed && !ignored).then_some(call)
}

/// The first event that calls for shutdown: a request, a failure, or a start's token.
fn first_cause(case: &Case, replay: &Replay) -> Option<usize> {
    (0..replay.events.len()).find(|&position| {
        let (subject, hook, what) = parts(&replay.events[position]);
        subject == "trigger"
            || what == "stop_app"
            || (what == "token" && START_HOOKS.contains(&hook))
            || failure_at(case, replay, position).is_some()
    })
}

/// Rules 1 and 3.
fn starts_in_order(case: &Case, replay: &Replay) -> Result<()> {
    let cause = first_cause(case, replay).unwrap_or(usize::MAX);
    let announced = replay.position("app.started");
    let mut is_complete = true;
    let mut in_flight = 0;
    for hook in START_HOOKS {
        let (all, entered) = (names_with_hook(case, hook), replay.entered(hook));
        ensure!(all.starts_with(&entered), "{hook} is out of order");
        let ended = |name| replay.position(&format!("{name}.{hook}.ok"));
        is_complete &= all
            .iter()
            .all(|name| ended(name).is_some_and(|at| at < cause));
    }
    for (position, event) in replay.events.iter().enumerate() {
        let (_, hook, what) = parts(event);
        if !START_HOOKS.contains(&hook) {
            continue;
        }
        if what.starts_with("enter") {
            ensure!(position < cause, "{event} came after start-up was given up");
            ensure!(
                in_flight == 0 || case.options.concurrent_start,
                "{event} overlaps a call"
            );
            in_flight += 1;
        } else if matches!(what, "ok" | "error" | "cancelled" | "aborted") {
            in_flight -= 1;
            let token_fired = replay.has(&event.replace(&format!(".{what}"), ".token"));
            let outlasted = position > cause && replay.times[position] > replay.times[cause];
            ensure!(
                token_fired || !outlasted,
                "the token of {event} never fired"
            );
        }
    }
    ensure!(
        announced.is_some() == is_complete,
        "started was wrongly announced or withheld"
    );
    Ok(())
}

fn was_aborted(replay: &Replay, name: &str, hooks: &[&str]) -> bool {
    hooks
        .iter()
        .any(|hook| replay.has(&format!("{name}.{hook}.aborted")))
}

/// Rules 1 and 2.
fn stops_what_started(case: &Case, replay: &Replay) -> Result<()> {
    let stopping = replay.position("app.stopping");
    // In real time, a late trigger may fall between the host's end and the process's.
    let last = replay.events.iter().rfind(|it| parts(it).0 != "trigger");
    ensure!(
        last.is_some_and(|it| it == "app.stopped"),
        "stopped is not last"
    );
    let mut earlier = vec!["started", "execute"];
    for hook in STOP_HOOKS {
        let mut due = names_with_hook(case, hook);
        due.retain(|it| {
            replay.has(&format!("{it}.start.ok")) && !was_aborted(replay, it, &earlier)
        });
        due.reverse();
        let mut entered = replay.entered(hook);
        if case.options.concurrent_stop {
            due.sort_unstable();
            entered.sort_unstable();
        }
        ensure!(
            entered == due,
            "{hook} ran for {entered:?}, and was due for {due:?}"
        );
        earlier.push(hook);
    }
    for (position, event) in replay.events.iter().enumerate() {
        let (subject, hook, what) = parts(event);
        let is_stop = (subject != "app" && STOP_HOOKS.contains(&hook))
            || (hook, what) == ("execute", "token");
        ensure!(
            !is_stop || stopping.is_some_and(|at| at < position),
            "{event} is too early"
        );
        if (hook, what) == ("execute", "token") && !case.options.concurrent_stop {
            let later = case
                .services
                .iter()
                .skip_while(|it| it.name != subject)
                .skip(1);
            for service in later {
                let stopped = replay.position(&format!("{}.stop.ok", service.name));
                ensure!(
                    stopped.is_none_or(|at| at < position),
                    "{event} is out of turn"
                );
            }
        }
    }
    Ok(())
}

/// Rule 5. In real time only the lower bounds hold, since the machine may be busy.
fn keeps_deadlines(case: &Case, replay: &Replay) -> Result<()> {
    let late_by = if case.needs_real_time() {
        u64::MAX / 2
    } else {
        ROUNDING
    };
    let is_at =
        |time: u64, due: u64| (due.saturating_sub(ROUNDING)..=due + late_by).contains(&time);
    let asked = first_cause(case, replay).filter(|_| case.needs_real_time());
    let began = asked
        .map(|it| replay.times[it])
        .or(replay.time("app.stopping"));
    let deadline = began.unwrap_or(0) + case.options.shutdown_timeout_ms();
    let limits = [deadline, deadline + GRACE + OVERTIME];
    for (event, &time) in replay.events.iter().zip(&replay.times) {
        let (_, hook, what) = parts(event);
        let is_stop = STOP_HOOKS.contains(&hook);
        if what == "token" && is_stop {
            ensure!(
                limits.iter().any(|due| is_at(time, *due)),
                "{event} missed its deadline"
            );
        } else if what == "enter_cancelled" {
            let is_late = if is_background(case, parts(event).0) {
                limits[0]
            } else {
                limits[1]
            };
            ensure!(
                is_stop && time + ROUNDING >= is_late,
                "{event} had no fresh token"
            );
        } else if what == "aborted" && time < limits[1] + GRACE {
            let mut due = limits.into_iter().chain(case.options.start_timeout_ms);
            ensure!(
                due.any(|due| is_at(time, due + GRACE)),
                "{event} had the wrong grace"
            );
        }
    }
    let end = replay.time("app.stopped").unwrap_or(0);
    ensure!(end <= deadline + 3000 + late_by, "shutdown overran");
    Ok(())
}

/// Rules 4 and 6.
fn reports_every_failure(case: &Case, replay: &Replay) -> Result<()> {
    let cause = first_cause(case, replay);
    let timed_out = cause.filter(|at| parts(&replay.events[*at]).2 == "token");
    let mut expected = Vec::new();
    for (position, event) in replay.events.iter().enumerate() {
        let (service, hook, what) = parts(event);
        let is_start = START_HOOKS.contains(&hook);
        let late_call = match what {
            "token" if STOP_HOOKS.contains(&hook) || (is_start && timed_out.is_some()) => {
                Some(hook)
            }
            "aborted" if hook == "execute" => Some("stop"),
            "aborted" => Some(hook),
            "enter_cancelled" if is_background(case, service) => Some(hook),
            _ => None,
        };
        let late = late_call.map(|hook| format!("{service}.{hook}.timeout"));
        let failure = failure_at(case, replay, position).or(late);
        expected.extend(failure.filter(|it| !expected.contains(it)));
    }
    let mut reported = replay.failures.clone();
    if case.options.concurrent_start || case.options.concurrent_stop {
        // Calls that share a deadline miss it in no particular order.
        for list in [&mut expected, &mut reported] {
            for run in list.chunk_by_mut(|a, b| a.ends_with("timeout") && b.ends_with("timeout")) {
                run.sort_unstable();
            }
        }
    }
    ensure!(reported == expected, "the failures should be {expected:?}");
    ensure!(
        replay.exit_code == i32::from(!expected.is_empty()),
        "wrong exit code"
    );
    Ok(())
}

/// Checks each clause of the `hostling` field that makes a claim in one of the usual forms.
fn bears_out(case: &Case, replay: &Replay) -> Result<()> {
    let clauses = case.hostling.split(['.', ';']).map(str::trim);
    for clause in clauses.filter(|clause| !clause.contains(" if ")) {
        let mut named = Vec::new();
        let words: Vec<_> = clause
            .split([' ', ','])
            .filter(|it| !it.is_empty())
            .collect();
        for (position, word) in words.iter().enumerate() {
            let name = word.trim_end_matches("'s");
            if case.services.iter().any(|it| it.name == name) {
                named.push(name);
                continue;
            }
            let stopped = |name: &&str| replay.entered("stop").contains(name);
            let holds = match words[position..] {
                ["Nothing", "is", "stopped", ..] => replay.entered("stop").is_empty(),
                ["Exit" | "exit", "0", ..] => replay.exit_code == 0,
                ["non-zero", ..] => replay.exit_code != 0,
                ["started", "is", "not", "announced", ..] => !replay.has("app.started"),
                ["names", first, ref rest @ ..] => replay.failures.first().is_some_and(|failure| {
                    let (service, _, late) = parts(failure);
                    service == first.trim_end_matches("'s")
                        && (rest.first() != Some(&"timeout") || late == "timeout")
                }),
                ["is" | "are", "stopped", ..] | ["still", "stops", ..] => named.iter().all(stopped),
                ["are", "not"] | ["never", "are"] => !named.iter().any(stopped),
                ["never", "start" | "starts", ..] => {
                    !named.iter().any(|it| replay.entered("start").contains(it))
                }
                ["is", "aborted", ..] => named
                    .iter()
                    .all(|it| was_aborted(replay, it, &["start", "execute", "stop"])),
                ["finish", "their", "stops", ..] => {
                    named.iter().all(|it| replay.has(&format!("{it}.stop.ok")))
                }
                ["clean-up", ..] => named
                    .iter()
                    .all(|it| replay.has(&format!("{it}.execute.ok"))),
                ["and" | "then" | "both", ..] => continue,
                _ => true,
            };
            ensure!(holds, "it is not so that: {clause}");
            named.clear();
        }
    }
    Ok(())
}
