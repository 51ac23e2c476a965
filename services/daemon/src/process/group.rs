//! A command and everything it starts, signalled as one.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

/// No event tells that a group has emptied, so those who wait for it look this often.
pub const POLL_PERIOD: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Group(Pid);

impl Group {
    /// The group that process `id` leads. Never group 1, which to `kill` means every process.
    pub fn led_by(id: u32) -> Option<Self> {
        let id = i32::try_from(id).ok().filter(|id| *id > 1)?;
        Pid::from_raw(id).map(Self)
    }

    pub fn id(self) -> i32 {
        self.0.as_raw_pid()
    }

    pub fn terminate(self) {
        self.signal(Signal::TERM);
        // A stopped process cannot act on TERM.
        self.signal(Signal::CONT);
    }

    pub fn kill(self) {
        self.signal(Signal::KILL);
    }

    pub fn is_empty(self) -> bool {
        test_kill_process_group(self.0).is_err()
    }

    fn signal(self, signal: Signal) {
        // It fails only if nothing is left that the daemon may signal.
        let _ = kill_process_group(self.0, signal);
    }
}
