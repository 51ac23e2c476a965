//! Who gets in.

use hostling_dashboard::{Token, TokenError};

use crate::client::{ACTIONS, Client, READS};
use crate::support::{HOUR, TOKEN, host_with, idle_job, started_host, token};

#[tokio::test]
async fn every_route_refuses_a_missing_or_wrong_token() {
    let (host, address) = started_host([idle_job("report")]).await;
    let stranger = Client::stranger(address);
    let intruders = [
        stranger.clone(),
        stranger.with_token(""),
        stranger.with_token("wrong-horse-battery-staple"),
        stranger.with_token(&TOKEN[..TOKEN.len() - 1]),
        stranger.with_token(&format!("{TOKEN}s")),
        stranger.with("Hostling-Token", "wrong-horse-battery-staple"),
        stranger.with("Cookie", format!("token={TOKEN}")),
    ];
    for intruder in intruders {
        for path in READS.into_iter().chain(["/no/such/path"]) {
            let answer = intruder.get(path).await;
            assert_eq!(answer.status, 401, "{path}");
            assert_eq!(answer.header("www-authenticate"), Some("Bearer"));
            assert!(!answer.body.contains("report") && !answer.body.contains(TOKEN));
        }
        for (path, body) in ACTIONS.into_iter().chain([("/session", "")]) {
            intruder.post(path, body).await.expect_error(401, "token");
        }
        intruder.send("DELETE", "/session", "").await.expect(401);
    }
    let job = host.scheduler().job("report").await.unwrap().unwrap();
    assert!(!job.paused && job.waiting + job.running == 0 && job.last_run.is_none());
}

#[tokio::test]
async fn the_token_or_a_session_opens_every_route() {
    let (_host, address) = started_host([idle_job("report")]).await;
    let sloppy = Client::stranger(address).with("Authorization", format!("bearer  {TOKEN}"));
    let clients = [Client::operator(address), Client::signed_in(address).await];
    for client in clients.into_iter().chain([sloppy]) {
        for path in READS {
            let answer = client.get(path).await;
            assert_eq!(answer.status, 200, "{path}");
            assert_eq!(answer.header("cache-control"), Some("no-store"));
            assert!(!answer.body.contains(TOKEN));
        }
        let (path, body) = ACTIONS[0];
        client.post(path, body).await.expect(202);
    }
}

#[tokio::test]
async fn a_proxys_password_opens_nothing_and_leaves_room_for_the_token() {
    let (_host, address) = started_host([idle_job("report")]).await;
    let proxied = Client::stranger(address).with("Authorization", format!("Basic {TOKEN}"));
    for path in READS {
        assert_eq!(proxied.get(path).await.status, 403, "{path}");
        let answer = proxied.with("Hostling-Token", TOKEN).get(path).await;
        assert_eq!(answer.status, 200, "{path}");
    }
}

#[tokio::test]
async fn signing_out_ends_that_session_and_no_other() {
    let (_host, address) = started_host([idle_job("report")]).await;
    let (ended, other) = tokio::join!(Client::signed_in(address), Client::signed_in(address));
    ended.send("DELETE", "/session", "").await.expect(204);
    for path in READS {
        assert_eq!(ended.get(path).await.status, 401, "{path}");
        assert_eq!(other.get(path).await.status, 200, "{path}");
    }
    for (path, body) in ACTIONS {
        ended.post(path, body).await.expect(401);
    }
}

#[tokio::test]
async fn it_is_closed_by_default() {
    let (mut host, address) = host_with(|dashboard| dashboard);
    host.start().await.unwrap();
    for path in READS {
        assert_eq!(Client::stranger(address).get(path).await.status, 401);
    }
}

#[tokio::test]
async fn the_cookie_is_hidden_from_scripts_and_does_not_hold_the_token() {
    let (_host, address) = started_host([]).await;
    let operator = Client::operator(address);
    let answer = operator.post("/session", "").await;
    let cookie = answer.header("set-cookie").unwrap();
    assert!(cookie.ends_with("; HttpOnly; SameSite=Lax") && !cookie.contains(TOKEN));

    let behind_tls = operator.with("Origin", format!("https://{address}"));
    let answer = behind_tls.post("/session", "").await;
    assert!(answer.header("set-cookie").unwrap().ends_with("; Secure"));
}

#[tokio::test]
async fn a_session_cannot_be_prolonged_and_holds_only_where_the_token_does() {
    let (_host, address) = started_host([]).await;
    let answer = Client::operator(address).post("/session", "").await;
    let cookie = answer.header("set-cookie").unwrap().split(';').next();
    let cookie = cookie.unwrap();
    let status = async |address, cookie: &str| {
        let client = Client::stranger(address).with("Cookie", cookie);
        client.get("/api/host").await.status
    };
    assert_eq!(status(address, &format!("café=é; {cookie}")).await, 200);
    assert_eq!(status(address, &cookie.replace('=', "=9")).await, 401);
    let signed_in = Client::signed_in(address).await;
    signed_in.post("/session", "").await.expect(400);

    let (_same, same_token) = started_host([]).await;
    assert_eq!(status(same_token, cookie).await, 200);
    let (mut other, other_token) = host_with(|dashboard| dashboard);
    other.start().await.unwrap();
    assert_eq!(status(other_token, cookie).await, 401);
}

#[tokio::test]
async fn read_only_refuses_every_action_and_allows_every_read() {
    let (mut host, address) = host_with(|dashboard| dashboard.token(token()).read_only(true));
    let hourly = hostling::scheduler::Trigger::every(HOUR);
    let job = idle_job("report").trigger(hourly);
    host.scheduler().add_job(job).await.unwrap();
    host.start().await.unwrap();

    let client = Client::signed_in(address).await;
    for (path, body) in ACTIONS {
        client.post(path, body).await.expect_error(403, "read-only");
    }
    for path in READS {
        assert_eq!(client.get(path).await.status, 200, "{path}");
    }
    assert_eq!(client.json("/api/host").await["read_only"], true);
    assert_eq!(client.json("/api/job?job=report").await["paused"], false);
}

#[test]
fn a_weak_or_unsendable_token_is_refused() {
    let refusal = |text: &str| text.parse::<Token>().unwrap_err();
    assert_eq!(refusal(""), TokenError::Length(0));
    assert_eq!(refusal(" hunter2 "), TokenError::Length(7));
    assert_eq!(refusal(&"x".repeat(1025)), TokenError::Length(1025));
    assert_eq!(refusal("correct horse battery"), TokenError::Characters);
    assert_eq!(refusal("pässwörd-pässwörd"), TokenError::Characters);
}
