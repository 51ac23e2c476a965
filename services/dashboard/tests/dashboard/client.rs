//! A bare HTTP client, which sends exactly the headers that it is given.

use std::net::SocketAddr;

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::TOKEN;

pub const READS: [&str; 19] = [
    "/",
    "/assets/main.js",
    "/assets/views/jobs.js",
    "/metrics",
    "/api/host",
    "/api/health",
    "/api/throttles",
    "/api/overview",
    "/api/jobs",
    "/api/job?job=report",
    "/api/triggers?job=report",
    "/api/history?job=report",
    "/api/running",
    "/api/failed",
    "/api/runs",
    "/api/runs/count",
    "/api/failures",
    "/api/partitions",
    "/api/service?service=dashboard",
];

pub const ACTIONS: [(&str, &str); 8] = [
    ("/api/run", r#"{"job": "report"}"#),
    ("/api/pause", r#"{"job": "report"}"#),
    ("/api/resume", r#"{"all": true}"#),
    ("/api/interrupt", r#"{"job": "report"}"#),
    ("/api/retry", r#"{"run": "m1"}"#),
    ("/api/discard", r#"{"run": "m1"}"#),
    ("/api/runs/change", r#"{"action": "cancel", "filter": {}}"#),
    ("/api/restart", r#"{"service": "dashboard"}"#),
];

#[derive(Clone)]
pub struct Client {
    address: SocketAddr,
    headers: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Client {
    pub fn stranger(address: SocketAddr) -> Self {
        let headers = Vec::new();
        Self { address, headers }
            .with("Host", address)
            .with("Content-Type", "application/json")
    }

    pub fn operator(address: SocketAddr) -> Self {
        Self::stranger(address).with_token(TOKEN)
    }

    /// A client with the cookie that signing in gives, and no token.
    pub async fn signed_in(address: SocketAddr) -> Self {
        let answer = Self::operator(address).post("/session", "").await;
        let cookie = answer.header("set-cookie").unwrap().split(';').next();
        Self::stranger(address).with("Cookie", cookie.unwrap())
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with("Authorization", format!("Bearer {token}"))
    }

    pub fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(other, _)| *other != name);
        client.headers.push((name, value.to_string()));
        client
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "").await
    }

    pub async fn json(&self, path: &str) -> Value {
        self.get(path).await.expect(200)
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Answer {
        self.send("POST", path, &body.to_string()).await
    }

    pub async fn send(&self, method: &str, path: &str, body: &str) -> Answer {
        let mut request = format!("{method} {path} HTTP/1.1\r\nConnection: close\r\n");
        for (name, value) in &self.headers {
            request += &format!("{name}: {value}\r\n");
        }
        request += &format!("Content-Length: {}\r\n\r\n{body}", body.len());
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        Answer {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            head: head.into(),
            body: body.into(),
        }
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        (self.head.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The JSON body, which is null if there is none.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        match self.body.as_str() {
            "" => Value::Null,
            body => serde_json::from_str(body).unwrap(),
        }
    }

    #[track_caller]
    pub fn expect_error(&self, status: u16, words: &str) {
        let error = &self.expect(status)["error"];
        assert!(error.as_str().unwrap().contains(words), "{error}");
    }
}

/// `text` as a value in a query string.
pub fn encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}
