//! What a job's command is given, and what becomes of its output.

use serde_json::{Value, json};

use crate::harness::{BINARY, Site, assert_in_order, until_exists};

#[test]
fn a_command_gets_its_run_in_the_environment_with_merged_data() {
    let site = Site::new(
        r#"
        [jobs.billing]
        command = 'printf "%s\n" "$JOB_NAME $JOB_ATTEMPT $PORT" "$JOB_SCHEDULED_AT" "$JOB_DATA" > seen'
        cwd = "config"
        env = { PORT = 8080 }
        data = { batch-size = 50, CustomerId = 0 }
        triggers.europe = { after = "0s", data = { CustomerId = 1, note = "$(touch pasted)" } }
        "#,
    );
    let _daemon = site.start();
    let seen = site.wait_for_lines("config/seen", 3);
    assert_eq!(seen[0], "billing 1 8080");
    seen[1].parse::<jiff::Timestamp>().unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&seen[2]).unwrap(),
        json!({ "batch-size": 50, "CustomerId": 1, "note": "$(touch pasted)" })
    );
    assert!(!site.path("config/pasted").exists());
}

#[test]
fn an_array_does_not_go_through_the_shell() {
    let site = Site::new("jobs.a = { command = ['echo', '$JOB_NAME; *'], after = '0s' }");
    site.start().wait_for(": $JOB_NAME; *\n");
}

#[test]
fn output_is_logged_in_order_line_by_line_under_the_jobs_name() {
    let site = Site::new(
        r#"[jobs.talker]
        command = 'echo one; echo two >&2; printf "caf\351\r\nunfinished"'
        after = "0s""#,
    );
    let daemon = site.start();
    daemon.wait_for("command succeeded");
    let log = daemon.stop();
    let named = log.lines().filter(|line| line.contains("job=\"talker\""));
    let said: Vec<_> = named
        .map(|line| line.split_once("}: ").unwrap().1)
        .collect();
    assert_eq!(said[..4], ["one", "two", "caf\u{fffd}", "unfinished"]);
}

#[test]
fn a_long_line_is_logged_whole_in_pieces() {
    let site = Site::new("jobs.a = { command = ['cat', 'long'], after = '0s' }");
    site.write("long", &"€".repeat(50_000));
    let daemon = site.start();
    daemon.wait_for("command succeeded");
    assert_eq!(daemon.stop().matches('€').count(), 50_000);
}

#[test]
fn each_kind_of_failure_is_named_and_the_daemon_goes_on() {
    let site = Site::new(
        r#"[jobs]
        exits = { command = "exit 3", after = "0s" }
        dies = { command = "kill -KILL $$", after = "0s" }
        missing = { command = ["./absent", "hunter2"], after = "0s" }
        lost = { command = "true", cwd = "nowhere", after = "0s" }"#,
    );
    let daemon = site.start();
    daemon.wait_for("the command exited with code 3");
    daemon.wait_for("the command was ended by SIGKILL");
    daemon.wait_for("cannot run `./absent`: No such file");
    daemon.wait_for("the working folder nowhere does not exist");
    assert!(!daemon.stop().contains("hunter2"));
}

#[test]
fn a_run_ends_with_its_process_though_a_child_keeps_the_pipe_open() {
    let script = format!("({}; echo later) & echo sooner", until_exists("go"));
    let site = Site::new(&format!(
        "jobs.a = {{ command = '{script}', after = '0s' }}"
    ));
    let daemon = site.start();
    daemon.wait_for("command succeeded");
    site.write("go", "");
    daemon.wait_for("later");
    assert_in_order(&daemon.stop(), &["sooner", "command succeeded", "later"]);
}

#[test]
fn more_commands_run_at_once_than_the_inherited_file_limit_allows() {
    let job =
        |n| format!("jobs.j{n} = {{ command = 'echo begun; exec sleep 600', after = '0s' }}\n");
    let site = Site::new(&String::from_iter((0..100).map(job)));
    let script = format!("ulimit -Sn 64; exec '{BINARY}'");
    let daemon = site.start_with(site.command("sh").args(["-c", &script]));
    daemon.wait_for_count("begun", 100);
}

#[cfg(target_os = "linux")]
mod memory {
    use crate::harness::Site;

    /// The daemon's peak resident memory in MB, once `flood` has run.
    fn peak_after(flood: &str, level: &str) -> u64 {
        let site = Site::new(&format!(
            "log.level = 'info,hostling::output={level}'\n\
             jobs.flood = {{ command = '{flood}', after = '0s' }}"
        ));
        let daemon = site.start();
        let log = std::fs::File::open(site.path("log")).unwrap();
        site.wait_until("the end of the flood", || {
            let mut tail = [0; 200];
            let from = log.metadata().unwrap().len().saturating_sub(200);
            std::os::unix::fs::FileExt::read_at(&log, &mut tail, from).unwrap();
            String::from_utf8_lossy(&tail).contains("command succeeded")
        });
        let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.id())).unwrap();
        let (_, peak) = status.split_once("VmHWM:").unwrap();
        peak.split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
            / 1024
    }

    #[test]
    fn a_command_that_prints_a_gigabyte_leaves_memory_flat() {
        let quiet = peak_after("true", "info");
        let one_line = "head -c 500000000 /dev/zero";
        let many_lines = "yes $(printf %01000d 0) | head -c 500000000";
        let flooded = peak_after(&format!("{one_line}; {many_lines}"), "off");
        assert!(flooded < quiet + 10, "{quiet} MB became {flooded} MB");
    }

    #[test]
    fn logging_a_flood_leaves_memory_flat() {
        let quiet = peak_after("true", "info");
        let flooded = peak_after("yes $(printf %01000d 0) | head -c 20000000", "info");
        assert!(flooded < quiet + 10, "{quiet} MB became {flooded} MB");
    }
}
