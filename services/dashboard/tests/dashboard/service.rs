//! Starting, stopping, and handing the token over.

use std::fs;
use std::time::Duration;

use hostling::Host;
use hostling_dashboard::Dashboard;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::client::Client;
use crate::support::{TOKEN, host_with, listener, started_host};

#[tokio::test]
async fn a_missing_token_file_is_made_and_then_kept() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("token");
    let mut first = None;
    for _ in 0..2 {
        let (mut host, address) = host_with(|dashboard| dashboard.token_file(&file));
        host.start().await.unwrap();
        let token = first.get_or_insert_with(|| fs::read_to_string(&file).unwrap());
        let client = Client::stranger(address).with_token(token.trim());
        client.json("/api/host").await;
        host.stop().await.unwrap();
    }
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let mode = fs::metadata(&file).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_token_file_may_have_a_byte_order_mark_and_crlf() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("\u{feff}{TOKEN}\r\n")).unwrap();
    let (mut host, address) = host_with(|dashboard| dashboard.token_file(file.path()));
    host.start().await.unwrap();
    Client::operator(address).json("/api/host").await;
}

#[tokio::test]
async fn a_start_that_fails_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let short = folder.path().join("short");
    fs::write(&short, "hunter2").unwrap();
    let (_taken, address) = listener();
    let anywhere = || Dashboard::new("127.0.0.1:0");
    let lost = folder.path().join("no/folder");
    for (dashboard, words) in [
        (Dashboard::new(address), format!("listen on \"{address}\"")),
        (anywhere().token_file(&short), "this one has 7".into()),
        (anywhere().token_file(&lost), format!("{lost:?}")),
    ] {
        let mut host = Host::new();
        host.add_hosted_service(dashboard);
        let error = host.start().await.unwrap_err().to_string();
        assert!(error.contains(&words), "{error}");
        assert!(!error.contains("hunter2"));
    }
}

#[tokio::test]
async fn a_stalled_client_does_not_hold_up_shutdown() {
    let (host, address) = started_host([]).await;
    let mut stalled = TcpStream::connect(address).await.unwrap();
    let head = format!(
        "POST /api/run HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nExpect: 100-continue\r\n\
         Content-Type: application/json\r\nContent-Length: 99\r\n\r\n"
    );
    stalled.write_all(head.as_bytes()).await.unwrap();
    assert!(stalled.read(&mut [0; 99]).await.unwrap() > 0);
    host.stop().await.unwrap();
    assert_eq!(stalled.read(&mut [0]).await.unwrap_or(0), 0);
}

#[tokio::test]
async fn a_silent_client_is_disconnected() {
    let (_host, address) = started_host([]).await;
    let mut silent = TcpStream::connect(address).await.unwrap();
    // Connections are accepted in order, so the silent one has been by now.
    Client::operator(address).json("/api/host").await;
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(11)).await;
    tokio::time::resume();
    assert_eq!(silent.read(&mut [0]).await.unwrap_or(0), 0);
}
