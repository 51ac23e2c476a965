//! The processes in each session, as /proc lists them.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;
use std::time::Instant;

use rustix::process::Pid;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

pub struct Member {
    pub id: Pid,
    pub parent: Option<Pid>,
    pub group: Pid,
    pub is_zombie: bool,
}

/// By session. Empty where there is no /proc to tell.
#[derive(Default)]
pub struct Members(HashMap<Pid, Vec<Member>>);

impl Members {
    /// A list that was begun after this call.
    pub async fn current() -> Arc<Self> {
        // A thousand commands may be ending at once, so those that wait share one list.
        static LAST: Mutex<Option<(Instant, Arc<Members>)>> = Mutex::const_new(None);
        let asked_at = Instant::now();
        let mut last = LAST.lock().await;
        if let Some((_, members)) = last.as_ref().filter(|(begun_at, _)| *begun_at > asked_at) {
            return members.clone();
        }
        let begun_at = Instant::now();
        let members = spawn_blocking(|| Self::read(|_| true)).await;
        let members = Arc::new(members.unwrap_or_default());
        *last = Some((begun_at, members.clone()));
        members
    }

    /// Blocks while it lists the wanted sessions.
    pub fn read(is_wanted: impl Fn(Pid) -> bool) -> Self {
        let mut members = Self::default();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            if let Some(id) = entry.file_name().to_str().and_then(pid)
                && let Some(session) = session_of(id).filter(|it| is_wanted(*it))
                && let Ok(stat) = fs::read(entry.path().join("stat"))
                && let Some(member) = member(id, session, &stat)
            {
                members.0.entry(session).or_default().push(member);
            }
        }
        members
    }

    pub fn of(&self, session: Pid) -> &[Member] {
        self.0.get(&session).map_or(&[], Vec::as_slice)
    }
}

/// Through nix, since rustix assumes that it is never 0, as it is for the kernel's threads.
fn session_of(id: Pid) -> Option<Pid> {
    let id = nix::unistd::Pid::from_raw(id.as_raw_pid());
    Pid::from_raw(nix::unistd::getsid(Some(id)).ok()?.as_raw())
}

/// `stat` reads `ID (NAME) STATE PARENT GROUP SESSION ...`, and the name may hold anything.
fn member(id: Pid, session: Pid, stat: &[u8]) -> Option<Member> {
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
    let (state, parent, group) = (fields.next()?, fields.next()?, fields.next()?);
    // It must agree with the kernel, since this /proc may number another namespace's processes.
    (pid(fields.next()?) == Some(session)).then_some(Member {
        id,
        parent: pid(parent),
        group: pid(group).filter(|group| !group.is_init())?,
        is_zombie: state == "Z",
    })
}

fn pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|id| *id > 0)?)
}
