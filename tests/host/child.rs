//! Runs part of a test as a real program, in a copy of the test process.

use std::ffi::OsStr;
use std::process::Command;

use hostling::Result;

use crate::program::Program;

const IS_CHILD: &str = "HOST_TEST_CHILD";

/// In the child, runs `main` and exits. A test calls it before it makes any file.
pub fn become_main_in_child(main: fn() -> Result<()>) {
    if std::env::var_os(IS_CHILD).is_some() {
        let result = main().inspect_err(|error| eprintln!("Error: {error:?}"));
        std::process::exit(result.is_err().into());
    }
}

/// Runs the test named `test` again in a child, where this call becomes `main`.
pub fn spawn(test: &str, variables: &[(&str, &OsStr)], main: fn() -> Result<()>) -> Program {
    Program::start(command(test, variables, main))
}

/// As [`spawn`], for a test that starts the child itself.
pub fn command(test: &str, variables: &[(&str, &OsStr)], main: fn() -> Result<()>) -> Command {
    become_main_in_child(main);
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", test, "--nocapture"])
        .env(IS_CHILD, "1")
        .env_remove("NOTIFY_SOCKET")
        .envs(variables.iter().copied());
    command
}
