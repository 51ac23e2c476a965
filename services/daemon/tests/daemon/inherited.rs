//! What the daemon's parent leaves it with, and what commands get of that.

use crate::harness::{BINARY, Site, TOKEN};

#[test]
fn commands_get_none_of_the_daemons_settings_but_those_they_ask_for() {
    let site = Site::new(
        "jobs.a = { command = 'env > job', after = '0s', env.HOSTLING_ENV = 'asked' }\n\
         services.b.command = 'env > service'",
    );
    site.write("config/staging.toml", "");
    let daemon = site.start_with(site.command(BINARY).envs([
        ("HOSTLING_ENV", "staging"),
        ("HOSTLING__STORE__URL", "sqlite:hunter2.db"),
        ("HOSTLING__DASHBOARD__TOKEN", TOKEN),
        ("OTHER", "kept"),
    ]));
    daemon.wait_for("command succeeded");
    daemon.wait_for("service finished");
    let seen = |file| {
        let mut variables = site.lines(file);
        variables.retain(|it| it.starts_with("HOSTLING") || it.starts_with("OTHER"));
        variables.sort();
        variables
    };
    assert_eq!(seen("job"), ["HOSTLING_ENV=asked", "OTHER=kept"]);
    assert_eq!(seen("service"), ["OTHER=kept"]);
}

/// These use util-linux's `script` and GNU `env`.
#[cfg(target_os = "linux")]
mod linux {
    use std::process::Stdio;

    use crate::harness::{BINARY, Site};

    #[test]
    fn a_command_that_asks_the_terminal_fails_and_its_next_tick_runs() {
        let site = Site::new(
            "jobs.a = { command = 'read x < /dev/tty; echo $? >> codes', every = '50ms' }",
        );
        let script = format!("true < /dev/tty && echo $$ > pid && exec '{BINARY}' 2> log");
        let mut terminal = site.command("script");
        let terminal = terminal.args(["-qec", &script, "/dev/null"]);
        let _terminal = site.start_with(terminal.stdin(Stdio::piped()).stdout(Stdio::null()));
        let _daemon = KillOnDrop(site.process("pid").0);
        let codes = site.wait_for_lines("codes", 2);
        assert!(codes.iter().all(|code| code != "0"), "{codes:?}");
    }

    /// The daemon is not the test's own child, and outlasts its terminal.
    struct KillOnDrop(i32);

    impl Drop for KillOnDrop {
        fn drop(&mut self) {
            let daemon = rustix::process::Pid::from_raw(self.0).unwrap();
            let _ = rustix::process::kill_process(daemon, rustix::process::Signal::KILL);
        }
    }

    /// Signals 1 to 31 of a command's set `field`, when `env` starts the daemon with `option`.
    fn signals_of_a_command(option: &str, field: &str) -> u64 {
        let site = Site::new(&format!(
            "jobs.a = {{ command = ['grep', '{field}', '/proc/self/status'], after = '0s' }}"
        ));
        let arguments = ["--default-signal", option, BINARY];
        let daemon = site.start_with(site.command("env").args(arguments));
        daemon.wait_for("command succeeded");
        let log = daemon.stop();
        let mask = log.split_once(&format!("{field}:\t")).unwrap().1;
        u64::from_str_radix(mask.lines().next().unwrap(), 16).unwrap() & 0x7fff_ffff
    }

    #[test]
    fn signals_that_the_parent_ignores_cost_no_exit_status_and_reach_commands() {
        let option = "--ignore-signal=CHLD,HUP,INT,QUIT,TERM,PIPE,ALRM,USR1,USR2";
        assert_eq!(signals_of_a_command(option, "SigIgn"), 0);
    }

    #[test]
    fn signals_that_the_parent_blocks_reach_the_daemon_and_its_commands() {
        assert_eq!(signals_of_a_command("--block-signal", "SigBlk"), 0);
    }
}
