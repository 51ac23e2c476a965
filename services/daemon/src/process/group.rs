//! A command and everything it starts, signalled as one.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

/// No event tells that a group has emptied, so those who wait for it look this often.
pub const POLL_PERIOD: Duration = Duration::from_millis(10);
const ZOMBIE_PERIOD: Duration = Duration::from_millis(100);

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
        // A thousand commands may be ending at once, and each look reads all of /proc.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
        loop {
            sleep(ZOMBIE_PERIOD).await;
            let _turn = ONE_AT_A_TIME.lock().await;
            if let Ok(true) = spawn_blocking(move || self.has_only_zombies()).await {
                return;
            }
        }
    }

    /// False where there is no /proc to tell.
    fn has_only_zombies(self) -> bool {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let stats = entries.filter_map(|entry| fs::read(entry.path().join("stat")).ok());
        let mut states = stats.filter_map(|stat| self.member_state(&stat)).peekable();
        states.peek().is_some() && states.all(|state| state == 'Z')
    }

    /// `stat` reads `ID (NAME) STATE PARENT GROUP ...`, and the name may hold anything.
    fn member_state(self, stat: &[u8]) -> Option<char> {
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
        let (state, group) = (fields.next()?, fields.nth(1)?);
        state
            .parse()
            .ok()
            .filter(|_| group.parse() == Ok(self.id()))
    }

    fn signal(self, signal: Signal) {
        // It fails only if nothing is left that the daemon may signal.
        let _ = kill_process_group(self.0, signal);
    }
}
