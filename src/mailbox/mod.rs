//! Services that keep private state and handle one message at a time, like Elixir's `GenServer`.
//!
//! ```
//! use hostling::mailbox::{Address, Mailbox, MailboxService, Reply};
//! use hostling::{Host, Result, async_trait};
//! use std::time::Duration;
//!
//! enum Message {
//!     Add(u64),
//!     Total(Reply<u64>),
//! }
//!
//! struct Counter(u64);
//!
//! #[async_trait]
//! impl MailboxService for Counter {
//!     type Message = Message;
//!
//!     async fn handle(&mut self, message: Message, _me: &Address<Message>) -> Result<()> {
//!         match message {
//!             Message::Add(amount) => self.0 += amount,
//!             Message::Total(reply) => reply.send(self.0),
//!         }
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<()> {
//! let mailbox = Mailbox::new();
//! let counter = mailbox.address();
//! let mut host = Host::new();
//! host.add_hosted_service(mailbox.serve(Counter(0)));
//! host.start().await?;
//!
//! counter.send(Message::Add(2)).await?;
//! counter.send_after(Message::Add(40), Duration::from_secs(60));
//! assert_eq!(counter.call(Message::Total, Duration::from_secs(5)).await?, 2);
//! host.stop().await?;
//! # Ok(())
//! # }
//! ```

mod address;
mod error;
mod inbox;
mod owner;
mod receiver;
mod reply;
mod sender;
mod served;
mod service;
mod shared;
mod timer;
mod timers;

pub use address::Address;
pub use error::{CallError, SendError, ZeroError};
pub use owner::Mailbox;
pub use reply::Reply;
pub use served::Served;
pub use service::MailboxService;
pub use timer::Timer;
