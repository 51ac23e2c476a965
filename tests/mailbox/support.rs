use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use hostling::mailbox::{Address, Mailbox, MailboxService, Reply};
use hostling::{Host, Result, async_trait};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// On paused time, lets everything happen that can happen now.
pub async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

pub type Action = Box<dyn FnOnce(&Address<Do>) + Send>;

/// What a [`Puppet`] can be told.
pub enum Do {
    Note(&'static str),
    Sleep(u64),
    /// Answers with the number of messages that this value has handled.
    Count(Reply<u32>),
    Run(Action),
    /// Sends itself these, with `?`.
    Forward(Vec<Do>),
    /// Sends these to another service.
    Pass(Address<Do>, Vec<Do>),
    CallSelf,
    /// Asks another service for its count.
    Call(Address<Do>),
    Fail,
    Panic,
}

pub fn run(action: impl FnOnce(&Address<Do>) + Send + 'static) -> Do {
    Do::Run(Box::new(action))
}

/// What happened, each with the whole seconds since the start.
#[derive(Clone)]
pub struct Journal {
    start: Instant,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Journal {
    pub fn new() -> Self {
        Self {
            start: Instant::now(),
            lines: Arc::default(),
        }
    }

    pub fn write(&self, what: &str) {
        self.lines
            .lock()
            .push(format!("{what}@{}", self.start.elapsed().as_secs()));
    }

    /// All that was written since the last call.
    pub fn take(&self) -> String {
        std::mem::take(&mut *self.lines.lock()).join(" ")
    }

    pub fn puppet(&self) -> Puppet {
        Puppet {
            journal: self.clone(),
            handled: 0,
            on_init: |_| {},
        }
    }
}

pub struct Puppet {
    journal: Journal,
    handled: u32,
    on_init: fn(&Address<Do>),
}

impl Puppet {
    pub fn on_init(self, on_init: fn(&Address<Do>)) -> Self {
        Self { on_init, ..self }
    }
}

#[async_trait]
impl MailboxService for Puppet {
    type Message = Do;

    async fn init(&mut self, me: &Address<Do>) -> Result<()> {
        self.journal.write("init");
        (self.on_init)(me);
        Ok(())
    }

    async fn handle(&mut self, message: Do, me: &Address<Do>) -> Result<()> {
        self.handled += 1;
        match message {
            Do::Note(what) => self.journal.write(what),
            Do::Sleep(seconds) => sleep(secs(seconds)).await,
            Do::Count(reply) => reply.send(self.handled),
            Do::Run(action) => action(me),
            Do::Forward(messages) => {
                for message in messages {
                    me.send(message).await?;
                }
            }
            Do::Pass(other, messages) => send_all(&other, messages).await,
            Do::CallSelf => {
                let outcome = me.call(Do::Count, secs(60)).await;
                self.journal.write(&format!("{outcome:?}"));
            }
            Do::Call(other) => {
                let outcome = other.call(Do::Count, secs(60)).await;
                self.journal.write(&format!("{outcome:?}"));
            }
            Do::Fail => bail!("told to fail"),
            Do::Panic => panic!("told to panic"),
        }
        Ok(())
    }

    async fn terminate(&mut self) -> Result<()> {
        self.journal.write("terminate");
        Ok(())
    }
}

/// A running host with one puppet, whose `init` has been taken off the journal.
pub async fn hosted(capacity: usize) -> (Host, Address<Do>, Journal) {
    let (mut host, journal) = (Host::new(), Journal::new());
    let mailbox = Mailbox::bounded(capacity).unwrap();
    let address = mailbox.address();
    host.add_hosted_service(mailbox.serve(journal.puppet()));
    host.start().await.unwrap();
    assert_eq!(journal.take(), "init@0");
    (host, address, journal)
}

pub async fn send_all(address: &Address<Do>, messages: impl IntoIterator<Item = Do>) {
    for message in messages {
        address.send(message).await.unwrap();
    }
}
