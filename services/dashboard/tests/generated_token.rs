//! A test binary of its own, since it reads the whole process's log.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use hostling::Host;
use hostling_dashboard::Dashboard;

/// The text between `before` and `after`, the last time that `before` is in `log`.
fn between<'a>(log: &'a str, before: &str, after: char) -> &'a str {
    let (_, rest) = log.rsplit_once(before).unwrap();
    rest.split_once(after).unwrap().0
}

fn opens(log: &str, token: &str) -> bool {
    let mut stream = TcpStream::connect(between(log, "at http://", '/')).unwrap();
    let request = format!("GET /api/host HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer.starts_with("HTTP/1.0 200")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_generated_token_is_handed_over_in_a_private_file_and_never_logged() {
    let (log_file, log_path) = tempfile::NamedTempFile::new().unwrap().into_parts();
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_ansi(false)
        .with_writer(Arc::new(log_file))
        .init();
    let log = || std::fs::read_to_string(&log_path).unwrap();

    let mut host = Host::new();
    host.add_hosted_service(Dashboard::new("127.0.0.1:0"));
    host.start().await.unwrap();
    let file = Path::new(between(&log(), "token_file=\"", '"')).to_owned();
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let token = std::fs::read_to_string(&file).unwrap().trim().to_owned();
    assert!(opens(&log(), &token));
    host.services().restart("dashboard").await.unwrap();
    assert!(opens(&log(), &token));

    host.stop().await.unwrap();
    assert!(!file.exists());
    assert!(!log().contains(&token));
}
