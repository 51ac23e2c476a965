//! One command, from its start to its end.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, anyhow};
use hostling::Result;
use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessSession};
use rustix::process::Signal;
use tracing::Instrument;

use super::janitor::Janitor;
use super::members::Members;
use super::output::{Output, log_line};
use super::session::Session;

/// Which of a command's processes are told to stop when.
#[derive(Clone, Copy)]
pub enum TermOrder {
    /// TERM, for a job, whose work is to be abandoned.
    AllAtOnce,
    /// For a service, whose main process may want its workers to finish what they have.
    ParentsFirst(Signal),
}

/// A command in a session of its own. Dropping it kills that session.
pub struct Running {
    child: Box<dyn ChildWrapper>,
    output: Output,
    claim: KillGuard,
}

/// The duty to end a session.
struct KillGuard {
    session: Session,
    janitor: Janitor,
    kill_on_drop: bool,
}

impl Drop for KillGuard {
    fn drop(&mut self) {
        if self.kill_on_drop {
            Session::kill_all(&[self.session].into());
        }
        self.janitor.forget(self.session);
    }
}

impl Running {
    pub fn start(command: Command, janitor: &Janitor) -> Result<Self> {
        Self::start_reading(Stdio::null(), command, janitor)
    }

    pub fn start_reading(input: Stdio, mut command: Command, janitor: &Janitor) -> Result<Self> {
        let (output, writer) = Output::pipe().context("cannot make a pipe for the output")?;
        command
            .stdin(input)
            .stdout(writer.try_clone()?)
            .stderr(writer);
        let mut command = CommandWrap::from(tokio::process::Command::from(command));
        // In a mere group, a command that read from the daemon's terminal would be stopped for ever.
        let spawned = command.wrap(ProcessSession).spawn();
        let wrapped = spawned.map_err(|error| start_error(command.command().as_std(), error))?;
        // The wrapper's own `wait` is for the whole group.
        let child = wrapped.into_inner();
        let session = child.id().and_then(Session::led_by);
        let session = session.context("the command has no process id")?;
        janitor.watch(session);
        let claim = KillGuard {
            session,
            janitor: janitor.clone(),
            kill_on_drop: true,
        };
        Ok(Self {
            child,
            output,
            claim,
        })
    }

    pub fn pid(&self) -> i32 {
        self.claim.session.id()
    }

    /// Waits for the command's own process to end, whoever still holds its output open. Cancel safe.
    pub async fn wait(&mut self, on_line: &mut impl FnMut(&str)) -> io::Result<ExitStatus> {
        let status = while_following(&mut self.output, on_line, self.child.wait()).await;
        self.output.catch_up(on_line).await;
        status
    }

    /// Whether its session is empty.
    pub async fn is_all_gone(&self) -> bool {
        self.claim.session.is_empty(&*Members::current().await)
    }

    /// Asks the session to stop, and sends KILL to what is left when `time_is_up`. Says whether
    /// asking was enough.
    pub async fn end(
        mut self,
        order: TermOrder,
        time_is_up: impl Future,
        on_line: &mut impl FnMut(&str),
    ) -> bool {
        // A command that is stuck on its pipe could not act on TERM.
        self.output.stop_pacing();
        let session = self.claim.session;
        let emptied = async {
            match order {
                TermOrder::AllAtOnce => session.terminate(&*Members::current().await, Signal::TERM),
                TermOrder::ParentsFirst(signal) if self.child.id().is_some() => {
                    session.terminate_leader(signal).await
                }
                TermOrder::ParentsFirst(_) => {}
            }
            let _ = self.child.wait().await;
            let TermOrder::ParentsFirst(signal) = order else {
                return session.ended().await;
            };
            tokio::select! {
                biased;
                () = session.ended() => {}
                () = session.terminate_orphans(signal) => {}
            }
        };
        let in_time = async {
            tokio::select! {
                biased;
                () = emptied => true,
                _ = time_is_up => false,
            }
        };
        let in_time = while_following(&mut self.output, on_line, in_time).await;
        if !in_time {
            tracing::warn!("the command has not stopped in time; sending KILL");
            session.kill().await;
        }
        self.claim.kill_on_drop = false;
        let _ = self.wait(on_line).await;
        in_time
    }

    /// Lets processes that the command left behind go on. Their output is still logged.
    pub fn release(mut self) {
        self.claim.kill_on_drop = false;
        let mut output = self.output;
        tokio::spawn(async move { output.follow(&mut log_line).await }.in_current_span());
    }
}

async fn while_following<T>(
    output: &mut Output,
    on_line: &mut impl FnMut(&str),
    future: impl Future<Output = T>,
) -> T {
    let mut future = std::pin::pin!(future);
    tokio::select! {
        biased;
        result = &mut future => result,
        () = output.follow(on_line) => future.await,
    }
}

/// Names the program but not its arguments, which may hold secrets.
fn start_error(command: &Command, error: io::Error) -> anyhow::Error {
    let program = command.get_program().display();
    match command.get_current_dir() {
        Some(folder) if !folder.is_dir() => {
            anyhow!("the working folder {} does not exist", folder.display())
        }
        _ if error.kind() == io::ErrorKind::ArgumentListTooLong => anyhow!(
            "cannot run `{program}`: its arguments or variables, such as JOB_DATA, are too long \
             for the system (128 KiB each on Linux)"
        ),
        _ => anyhow!(error).context(format!("cannot run `{program}`")),
    }
}

/// An error unless the command exited with 0.
pub fn require_success(status: ExitStatus) -> Result {
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => Err(anyhow!("the command exited with code {code}")),
        (None, signal) => {
            let name = signal.and_then(signal_hook::low_level::signal_name);
            let name = name.unwrap_or("a signal");
            Err(anyhow!("the command was ended by {name}"))
        }
    }
}
