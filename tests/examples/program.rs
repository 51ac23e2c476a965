//! A real process, whose output a test reads line by line.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

/// Long enough for a busy machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Program {
    child: Child,
    lines: mpsc::Receiver<String>,
    /// Standard output and standard error, as far as they have been read.
    pub output: String,
}

impl Program {
    pub fn start(mut command: Command) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let child = command
            .env_remove("RUST_LOG")
            .stdin(Stdio::null())
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .spawn()
            .unwrap();
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = BufReader::new(reader).lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.send(line))
        });
        Self {
            child,
            lines,
            output: String::new(),
        }
    }

    fn next_line(&mut self) -> Option<String> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => {
                self.output += &format!("{line}\n");
                Some(line)
            }
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("the program hangs:\n{}", self.output),
        }
    }

    /// Reads up to the next line that contains `text`, and returns that line.
    pub fn expect(&mut self, text: &str) -> String {
        let found = std::iter::from_fn(|| self.next_line()).find(|line| line.contains(text));
        found.unwrap_or_else(|| panic!("the program ended without {text:?}:\n{}", self.output))
    }

    pub fn send(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the end, and gives the exit code as a shell shows it.
    pub fn exit_code(&mut self) -> i32 {
        while self.next_line().is_some() {}
        let status = self.child.wait().unwrap();
        status
            .code()
            .or(status.signal().map(|it| 128 + it))
            .unwrap()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
