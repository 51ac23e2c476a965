//! A TCP proxy on loopback that puts a server at a distance.
//!
//! Each chunk is forwarded half a round trip after it arrived, whatever else is in flight, so the
//! proxy adds latency and does not limit throughput. It uses threads because tokio's timer is a
//! millisecond or two late.

mod statements;

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use statements::StatementCounter;

/// It serves until the process ends.
pub struct Proxy {
    address: SocketAddr,
    statements: Arc<AtomicUsize>,
}

impl Proxy {
    pub fn start(server: SocketAddr, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let proxy = Self {
            address: listener.local_addr().expect("a bound address"),
            statements: Arc::default(),
        };
        let statements = proxy.statements.clone();
        thread::spawn(move || {
            keep_exact_time();
            for client in listener.incoming().flatten() {
                // A failure closes the client's connection, which is how it finds out.
                _ = relay(client, server, round_trip / 2, statements.clone());
            }
        });
        proxy
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many statements the clients have sent, if they speak to PostgreSQL without TLS.
    pub fn statements(&self) -> usize {
        self.statements.load(Ordering::Relaxed)
    }
}

/// Linux lets a timer be 50 µs late unless told otherwise. New threads inherit the setting.
fn keep_exact_time() {
    #[cfg(target_os = "linux")]
    rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1)).expect("timer slack");
}

fn relay(
    client: TcpStream,
    server: SocketAddr,
    delay: Duration,
    statements: Arc<AtomicUsize>,
) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut counter = StatementCounter::default();
    let count =
        move |chunk: &[u8]| _ = statements.fetch_add(counter.feed(chunk), Ordering::Relaxed);
    spawn_direction(client.try_clone()?, server.try_clone()?, delay, count);
    spawn_direction(server, client, delay, |_| ());
    Ok(())
}

fn spawn_direction(
    from: TcpStream,
    to: TcpStream,
    delay: Duration,
    inspect: impl FnMut(&[u8]) + Send + 'static,
) {
    thread::spawn(move || {
        _ = forward(&from, &to, delay, inspect);
        _ = to.shutdown(Shutdown::Write);
    });
}

fn forward(
    mut from: &TcpStream,
    mut to: &TcpStream,
    delay: Duration,
    mut inspect: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut in_flight = VecDeque::<(Instant, Vec<u8>)>::new();
    let mut buffer = vec![0; 256 * 1024];
    loop {
        if let Some((due, chunk)) = in_flight.front() {
            let wait = due.saturating_duration_since(Instant::now());
            if wait.is_zero() {
                to.write_all(chunk)?;
                in_flight.pop_front();
                continue;
            }
            if !becomes_readable(from, wait) {
                continue;
            }
        }
        let Ok(length @ 1..) = from.read(&mut buffer) else {
            break;
        };
        in_flight.push_back((Instant::now() + delay, buffer[..length].to_vec()));
        inspect(&buffer[..length]);
    }
    for (due, chunk) in in_flight {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        to.write_all(&chunk)?;
    }
    Ok(())
}

/// A socket's own read timeout would be rounded up to the kernel's tick.
fn becomes_readable(socket: &TcpStream, within: Duration) -> bool {
    let within = Timespec::try_from(within).expect("a short wait");
    poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&within)) == Ok(1)
}
