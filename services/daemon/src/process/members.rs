//! The processes in a group, as /proc lists them.

use std::fs;

use rustix::process::{Pid, getpgid};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

pub struct Member {
    pub id: Pid,
    pub parent: Option<Pid>,
    pub is_zombie: bool,
}

/// Empty where there is no /proc to tell.
pub async fn list(group: Pid) -> Vec<Member> {
    // A thousand commands may be ending at once, and each look reads all of /proc.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    let read = move || {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let stats = entries.filter_map(|entry| fs::read(entry.path().join("stat")).ok());
        stats.filter_map(|stat| member(group, &stat)).collect()
    };
    spawn_blocking(read).await.unwrap_or_default()
}

/// `stat` reads `ID (NAME) STATE PARENT GROUP ...`, and the name may hold anything.
fn member(group: Pid, stat: &[u8]) -> Option<Member> {
    let pid = |text: &str| Pid::from_raw(text.parse().ok().filter(|id| *id > 0)?);
    let id = pid(str::from_utf8(stat.split(|byte| *byte == b' ').next()?).ok()?)?;
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
    let (state, parent) = (fields.next()?, fields.next()?);
    // The kernel is asked too, since this /proc may number another namespace's processes.
    let is_member = pid(fields.next()?) == Some(group) && getpgid(Some(id)) == Ok(group);
    is_member.then(|| Member {
        id,
        parent: pid(parent),
        is_zombie: state == "Z",
    })
}
