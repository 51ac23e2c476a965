//! A command and everything it starts, as a process group.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process_group};
use tokio::time::sleep;

use super::members;

/// No event tells that a group has emptied, so those who wait for it look this often.
pub const POLL_PERIOD: Duration = Duration::from_millis(10);
/// Listing its members costs far more.
const LIST_PERIOD: Duration = Duration::from_millis(100);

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

    /// TERM for the first process alone, which must not have been reaped.
    pub fn terminate_leader(self) {
        let _ = kill_process(self.0, Signal::TERM);
        self.signal(Signal::CONT);
    }

    /// Sends TERM to each process once its parent has gone. So a server that a shell has left behind
    /// can still end its own workers. It never returns.
    pub async fn terminate_orphans(self) {
        let mut terminated = HashSet::new();
        loop {
            let members = members::list(self.0).await;
            // With no way to tell them apart, all get it at once.
            if members.is_empty() && terminated.is_empty() {
                self.terminate();
                return std::future::pending().await;
            }
            let ids: HashSet<_> = members.iter().map(|member| member.id).collect();
            for member in members {
                let is_orphan = member.parent.is_none_or(|parent| !ids.contains(&parent));
                if is_orphan && terminated.insert(member.id) {
                    let _ = kill_process(member.id, Signal::TERM);
                    self.signal(Signal::CONT);
                }
            }
            sleep(LIST_PERIOD).await;
        }
    }

    pub fn kill(self) {
        self.signal(Signal::KILL);
    }

    pub fn is_empty(self) -> bool {
        test_kill_process_group(self.0).is_err()
    }

    /// Waits until the group is empty or has only zombies, which stay for ever in a container whose
    /// first process does not reap.
    pub async fn ended(self) {
        let emptied = async {
            while !self.is_empty() {
                sleep(POLL_PERIOD).await;
            }
        };
        tokio::select! {
            () = emptied => {}
            // A process whose first thread has ended looks like a zombie too.
            () = self.left_to_zombies() => self.kill(),
        }
    }

    async fn left_to_zombies(self) {
        loop {
            sleep(LIST_PERIOD).await;
            let members = members::list(self.0).await;
            if !members.is_empty() && members.iter().all(|member| member.is_zombie) {
                return;
            }
        }
    }

    fn signal(self, signal: Signal) {
        // It fails only if nothing is left that the daemon may signal.
        let _ = kill_process_group(self.0, signal);
    }
}
