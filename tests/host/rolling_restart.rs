//! One host after another takes over a listening socket, under load.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::routing::post;
use hostling::{CancellationToken, Host, HttpService, Tasks};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::{JoinSet, yield_now};

use crate::http::read_until;

/// Starts a host, and returns once it has answered many requests. Each leaves a task to `finish`.
async fn take_over(listener: &TcpListener, finished: &Arc<AtomicUsize>) -> Host {
    let (mut host, tasks) = (Host::new(), Tasks::new());
    host.add_hosted_service(tasks.clone());
    let (answered, mut count) = watch::channel(0);
    let finished = finished.clone();
    let handler = async move || {
        yield_now().await;
        let task = |_| async move {
            yield_now().await;
            finished.fetch_add(1, Ordering::Relaxed);
            Ok(())
        };
        tasks.spawn(task).unwrap();
        answered.send_modify(|count| *count += 1);
        "<done>"
    };
    let router = Router::new().route("/", post(handler));
    let web = HttpService::from_listener(listener.try_clone().unwrap(), router);
    host.add_hosted_service(web.unwrap());
    host.start().await.unwrap();
    count.wait_for(|count| *count >= 100).await.unwrap();
    host
}

/// Sends requests with no retry, at most `reuse` on a connection, and returns how many.
async fn client(address: SocketAddr, reuse: usize, enough: CancellationToken) -> usize {
    let mut sent = 0;
    while !enough.is_cancelled() {
        let mut stream = TcpStream::connect(address).await.unwrap();
        for _ in 0..reuse {
            let request = b"POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 0\r\n\r\n";
            stream.write_all(request).await.unwrap();
            sent += 1;
            let answer = read_until(&mut stream, "<done>").await.unwrap();
            if answer.contains("connection: close") {
                break;
            }
        }
    }
    sent
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rolling_restart_under_load_loses_no_request_and_no_task() {
    let _watchdog = crate::watchdog::start();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (finished, enough) = (Arc::default(), CancellationToken::new());
    let mut clients = JoinSet::new();
    for reuse in [1, 3, 200].repeat(5) {
        let address = listener.local_addr().unwrap();
        clients.spawn(client(address, reuse, enough.clone()));
    }
    let mut old = take_over(&listener, &finished).await;
    for _ in 0..10 {
        let new = take_over(&listener, &finished).await;
        old.stop().await.unwrap();
        old = new;
    }
    enough.cancel();
    let sent: usize = clients.join_all().await.into_iter().sum();
    old.stop().await.unwrap();
    assert_eq!(finished.load(Ordering::Relaxed), sent);
}
