//! `HttpService`, on real sockets.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use futures_util::{StreamExt, stream};
use hostling::{CancellationToken, FailureKind, Host, HttpService, Phase};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::probe::{Log, failures, ms, secs};

fn on_any_port(router: Router) -> HttpService {
    HttpService::new("127.0.0.1:0", router)
}

async fn started(log: &Log, web: HttpService) -> (Host, SocketAddr) {
    let mut host = Host::new();
    let address = web.local_addr();
    host.add_hosted_service(log.hosted("db"));
    host.add_hosted_service(web);
    host.start().await.unwrap();
    log.take();
    (host, address.get().unwrap())
}

async fn send(address: SocketAddr, path: &str, headers: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nHost: test\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

pub async fn read_until(stream: &mut TcpStream, end: &str) -> std::io::Result<String> {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(stream.read_u8().await?.into());
    }
    Ok(text)
}

async fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

async fn fetch(address: SocketAddr, path: &str) -> String {
    rest(send(address, path, "Connection: close\r\n").await).await
}

#[tokio::test]
async fn a_port_in_use_fails_start_up() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let mut host = Host::new();
    host.add_hosted_service(HttpService::new(address, Router::new()));
    let error = host.start().await.unwrap_err();
    let expected = format!("HttpService failed in start: cannot listen on \"{address}\"");
    assert!(error.to_string().starts_with(&expected), "{error}");
}

#[tokio::test]
async fn it_tells_its_port_serves_the_probes_and_gives_the_clients_address() {
    let mut host = Host::new();
    let peer = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.ip().to_string();
    let router = Router::new().route("/", get(peer));
    let web = on_any_port(router.merge(host.health().probes()));
    let bound = web.local_addr();
    host.add_hosted_service(web);
    host.shutdown_timeout(secs(600)).unready_delay(secs(300));
    assert_eq!(bound.get(), None);
    host.start().await.unwrap();
    let address = bound.get().unwrap();
    assert!(fetch(address, "/").await.ends_with("127.0.0.1"));
    assert!(fetch(address, "/readyz").await.starts_with("HTTP/1.1 200"));

    host.lifetime().stop();
    assert!(fetch(address, "/readyz").await.starts_with("HTTP/1.1 503"));
    let kept_alive = rest(send(address, "/healthz", "").await).await;
    assert!(kept_alive.starts_with("HTTP/1.1 200") && kept_alive.contains("connection: close"));
    drop(host);
    assert_eq!(bound.get(), None);
}

#[tokio::test]
async fn at_its_turn_it_refuses_new_clients_and_finishes_its_requests() {
    static FINISH: Notify = Notify::const_new();
    let log = Log::new();
    let notes = log.clone();
    let handler = async move |Extension(token): Extension<CancellationToken>| {
        notes.note("began");
        token.cancelled().await;
        notes.note("told");
        FINISH.notified().await;
        notes.note("answered");
        "late"
    };
    let (host, address) = started(&log, on_any_port(Router::new().route("/", get(handler)))).await;
    let request = send(address, "/", "").await;
    log.seen("began").await;
    let (stopped, answer) = tokio::join!(host.stop(), async {
        log.seen("told").await;
        while TcpStream::connect(address).await.is_ok() {}
        FINISH.notify_one();
        rest(request).await
    });
    stopped.unwrap();
    assert!(answer.ends_with("late"), "{answer}");
    assert_eq!(log.take(), "began told answered db.stop");
}

#[tokio::test]
async fn a_client_that_was_not_yet_accepted_is_served() {
    let router = Router::new().route("/", get(async || "served"));
    let (host, address) = started(&Log::new(), on_any_port(router).max_connections(1)).await;
    let mut first = send(address, "/", "").await;
    read_until(&mut first, "served").await.unwrap();
    let waiting = send(address, "/", "").await;
    host.stop().await.unwrap();
    assert!(rest(waiting).await.ends_with("served"));
    assert_eq!(rest(first).await, "");
}

/// Sends `hello`, and at `/polite` sends `bye` and ends when it is told to.
fn event_streams() -> Router {
    let hello = || stream::iter([Ok::<_, Infallible>("data: hello\n\n")]);
    let polite = async move |Extension(token): Extension<CancellationToken>| {
        let bye = stream::once(token.cancelled_owned()).map(|()| Ok("data: bye\n\n"));
        Body::from_stream(hello().chain(bye))
    };
    let endless = async move || Body::from_stream(hello().chain(stream::pending()));
    Router::new()
        .route("/polite", get(polite))
        .route("/endless", get(endless))
}

#[tokio::test]
async fn an_event_stream_is_told_and_then_closed() {
    let log = Log::new();
    let (mut host, address) = started(&log, on_any_port(event_streams())).await;
    host.shutdown_timeout(secs(1));
    let mut polite = send(address, "/polite", "").await;
    let mut endless = send(address, "/endless", "").await;
    for stream in [&mut polite, &mut endless] {
        read_until(stream, "hello\n\n\r\n").await.unwrap();
    }
    let error = host.stop().await.unwrap_err();
    let late = ("HttpService", Phase::Stop, FailureKind::Timeout);
    assert_eq!(failures(&error), [late]);
    assert!(rest(polite).await.ends_with("bye\n\n\r\n0\r\n\r\n"));
    assert_eq!(rest(endless).await, "");
    assert_eq!(log.take(), "db.stop");
}

/// Upgrades as axum's `WebSocketUpgrade` does: the socket goes to a task of its own.
fn upgrades(log: &Log) -> Router {
    let log = log.clone();
    let handler = async move |Extension(token): Extension<CancellationToken>, request: Request| {
        tokio::spawn(async move {
            let is_deaf = request.uri() == "/deaf";
            let mut socket = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            socket.write_all(b"hello").await.unwrap();
            if is_deaf {
                pending::<()>().await;
            }
            token.cancelled().await;
            socket.write_all(b"bye?").await.unwrap();
            socket.read_u8().await.unwrap();
            log.note("socket.done");
        });
        let headers = [("connection", "upgrade"), ("upgrade", "websocket")];
        (StatusCode::SWITCHING_PROTOCOLS, headers)
    };
    Router::new().fallback(handler)
}

async fn upgraded(address: SocketAddr, path: &str) -> TcpStream {
    let headers = "Connection: upgrade\r\nUpgrade: websocket\r\n";
    let mut socket = send(address, path, headers).await;
    read_until(&mut socket, "hello").await.unwrap();
    socket
}

#[tokio::test]
async fn a_websockets_task_is_told_and_awaited() {
    let log = Log::new();
    let (host, address) = started(&log, on_any_port(upgrades(&log))).await;
    let mut socket = upgraded(address, "/").await;
    let (stopped, ()) = tokio::join!(host.stop(), async {
        read_until(&mut socket, "bye?").await.unwrap();
        socket.write_u8(0).await.unwrap();
    });
    stopped.unwrap();
    assert_eq!(log.take(), "socket.done db.stop");
}

#[tokio::test]
async fn a_drain_timeout_closes_even_a_socket_that_nobody_polls_and_fails_nothing() {
    let log = Log::new();
    let web = on_any_port(upgrades(&log)).drain_timeout(ms(10));
    let (host, address) = started(&log, web).await;
    let socket = upgraded(address, "/deaf").await;
    host.stop().await.unwrap();
    assert_eq!(rest(socket).await, "");
}

#[tokio::test]
async fn dropping_the_host_closes_its_connections() {
    let log = Log::new();
    let (host, address) = started(&log, on_any_port(upgrades(&log))).await;
    let socket = upgraded(address, "/deaf").await;
    drop(host);
    assert_eq!(rest(socket).await, "");
}

#[tokio::test]
async fn a_handlers_panic_costs_only_its_connection() {
    async fn broken() {
        std::panic::resume_unwind(Box::new("boom"))
    }
    let router = Router::new().route("/broken", get(broken));
    let (host, address) = started(&Log::new(), on_any_port(router)).await;
    assert_eq!(fetch(address, "/broken").await, "");
    assert!(fetch(address, "/").await.starts_with("HTTP/1.1 404"));
    host.stop().await.unwrap();
}

#[tokio::test]
async fn half_a_request_does_not_hold_up_a_stop() {
    let (host, address) = started(&Log::new(), on_any_port(Router::new())).await;
    let mut stalled = TcpStream::connect(address).await.unwrap();
    stalled.write_all(b"GET / HT").await.unwrap();
    host.stop().await.unwrap();
    assert_eq!(rest(stalled).await, "");
}
