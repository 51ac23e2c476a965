//! A command and everything it starts, as a session.
//!
//! A child may make a process group of its own, as `timeout` does. No call signals a session, so
//! its groups are looked up and signalled one by one. Without /proc only the leader's is known.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process_group};
use tokio::time::{sleep, timeout};

use super::members::Members;

/// No event tells that a group has emptied, so those who wait for it look this often.
const POLL_PERIOD: Duration = Duration::from_millis(10);
/// Listing a session's members costs far more.
pub const LIST_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Session(Pid);

impl Session {
    /// The session that process `id` leads. Never 1, a group that to `kill` means every process.
    pub fn led_by(id: u32) -> Option<Self> {
        let id = i32::try_from(id).ok().filter(|id| *id > 1)?;
        Pid::from_raw(id).map(Self)
    }

    pub fn id(self) -> i32 {
        self.0.as_raw_pid()
    }

    pub fn terminate(self, members: &Members, signal: Signal) {
        self.signal(members, signal);
        // A stopped process cannot act on it.
        self.signal(members, Signal::CONT);
    }

    /// Signals the first process alone, which must not have been reaped.
    pub async fn terminate_leader(self, signal: Signal) {
        let _ = kill_process(self.0, signal);
        self.signal(&*Members::current().await, Signal::CONT);
    }

    /// Signals each process once its parent has gone. So a server that a shell has left behind
    /// can still end its own workers. It never returns.
    pub async fn terminate_orphans(self, signal: Signal) {
        let mut terminated = HashSet::new();
        loop {
            let all = Members::current().await;
            let members = all.of(self.0);
            // With no way to tell them apart, all get it at once.
            if members.is_empty() && terminated.is_empty() {
                self.terminate(&all, signal);
                return std::future::pending().await;
            }
            let ids: HashSet<_> = members.iter().map(|member| member.id).collect();
            for member in members {
                let is_orphan = member.parent.is_none_or(|parent| !ids.contains(&parent));
                if is_orphan && terminated.insert(member.id) {
                    let _ = kill_process(member.id, signal);
                    self.signal(&all, Signal::CONT);
                }
            }
            sleep(LIST_PERIOD).await;
        }
    }

    pub async fn kill(self) {
        let mut killed = HashSet::new();
        // The leader's group need not wait for a list.
        kill_new(self.groups(&Members::default()), &mut killed);
        while kill_new(self.groups(&*Members::current().await), &mut killed) {}
    }

    /// For callers that cannot wait for [`kill`](Self::kill). It blocks.
    pub fn kill_all(sessions: &HashSet<Self>) {
        let groups = || {
            let members = Members::read(|id| sessions.contains(&Self(id)));
            sessions.iter().flat_map(|it| it.groups(&members)).collect()
        };
        let mut killed = HashSet::new();
        while kill_new(groups(), &mut killed) {}
    }

    pub fn is_empty(self, members: &Members) -> bool {
        !self.groups(members).into_iter().any(is_in_reach)
    }

    /// Waits until the session is empty or has only zombies, which stay for ever in a container
    /// whose first process does not reap.
    pub async fn ended(self) {
        loop {
            let all = Members::current().await;
            if self.is_empty(&all) {
                return;
            }
            let members = all.of(self.0);
            if !members.is_empty() && members.iter().all(|member| member.is_zombie) {
                // A process whose first thread has ended looks like a zombie too.
                return self.kill().await;
            }
            let emptied = async {
                while !self.is_empty(&all) {
                    sleep(POLL_PERIOD).await;
                }
            };
            let _ = timeout(LIST_PERIOD, emptied).await;
        }
    }

    fn groups(self, members: &Members) -> HashSet<Pid> {
        let groups = members.of(self.0).iter().map(|member| member.group);
        groups.chain([self.0]).collect()
    }

    fn signal(self, members: &Members, signal: Signal) {
        for group in self.groups(members) {
            // It fails only if nothing is left that the daemon may signal.
            let _ = kill_process_group(group, signal);
        }
    }
}

fn is_in_reach(group: Pid) -> bool {
    test_kill_process_group(group).is_ok()
}

/// Says whether it killed any. If so, they may have made further groups since they were listed.
fn kill_new(groups: HashSet<Pid>, killed: &mut HashSet<Pid>) -> bool {
    let new = groups.into_iter().filter(|group| killed.insert(*group));
    let reached = new.filter(|group| kill_process_group(*group, Signal::KILL).is_ok());
    reached.count() > 0
}
