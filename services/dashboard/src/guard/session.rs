//! Keeps a browser signed in without keeping the token in it.
//!
//! The cookie is an expiry time and a random id, signed with the token. So it holds across restarts
//! and on every node with that token, until it is signed out or the token changes.

use axum::extract::State;
use axum::http::header::{COOKIE, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
use jiff::Timestamp;

use super::headers::{self, text};
use crate::problem::{Problem, Result};
use crate::signed_out::SESSION_LIFETIME;
use crate::site::SiteState;
use crate::token::{Token, random_text};

const LIFETIME_SECONDS: i64 = SESSION_LIFETIME.as_secs() as i64;

/// The sessions that the request has genuine cookies for, whether or not they are signed out.
pub(crate) fn sessions(token: &Token, request: &HeaderMap) -> Vec<String> {
    let (name, now, mut sessions) = (cookie_name(token), Timestamp::now(), Vec::new());
    for header in request.get_all(COOKIE) {
        // Other applications' cookies come in the same header, and need not be ASCII.
        let cookies = String::from_utf8_lossy(header.as_bytes());
        let cookies = cookies
            .split(';')
            .filter_map(|it| it.trim().split_once('='));
        let tickets = cookies.filter(|(found, _)| *found == name);
        sessions.extend(tickets.filter_map(|(_, it)| Some(session(token, it, now)?.to_owned())));
    }
    sessions
}

pub(crate) async fn open(State(site): SiteState, request: HeaderMap) -> Result<impl IntoResponse> {
    // A session must not be able to prolong itself.
    let token = (site
        .token
        .as_ref()
        .filter(|_| headers::token(&request).is_some()))
    .ok_or_else(|| Problem::bad_request("a session is opened with a token"))?;
    let ticket = ticket(token, &random_text()?, Timestamp::now());
    let cookie = cookie(token, &ticket, LIFETIME_SECONDS, &request);
    Ok((StatusCode::NO_CONTENT, [(SET_COOKIE, cookie)]))
}

pub(crate) async fn close(State(site): SiteState, request: HeaderMap) -> impl IntoResponse {
    let token = site.token.as_ref();
    for session in token.map_or(Vec::new(), |token| sessions(token, &request)) {
        if let Err(problem) = site.signed_out.add(&session).await {
            tracing::warn!(?problem, "a session was signed out on this node only");
        }
    }
    let expired = token.map(|token| (SET_COOKIE, cookie(token, "", 0, &request)));
    (StatusCode::NO_CONTENT, AppendHeaders(expired))
}

fn ticket(token: &Token, id: &str, now: Timestamp) -> String {
    let session = format!("{}-{id:.32}", now.as_second() + LIFETIME_SECONDS);
    format!("{session}.{}", token.sign(&format!("session {session}")))
}

/// The ticket without its signature, which opens nothing and so may be stored.
fn session<'a>(token: &Token, ticket: &'a str, now: Timestamp) -> Option<&'a str> {
    let (session, signature) = ticket.split_once('.')?;
    let expiry: i64 = session.split('-').next()?.parse().ok()?;
    let is_genuine = token.has_signed(&format!("session {session}"), signature);
    (is_genuine && now.as_second() < expiry).then_some(session)
}

/// With no `Path`, the browser keeps it for the folder that `session` is in, wherever that is.
fn cookie(token: &Token, value: &str, seconds: i64, request: &HeaderMap) -> String {
    let is_https = text(request, ORIGIN).is_some_and(|origin| origin.starts_with("https:"));
    let secure = if is_https { "; Secure" } else { "" };
    let name = cookie_name(token);
    format!("{name}={value}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
}

/// Cookies ignore ports, so two dashboards on one machine need different names.
fn cookie_name(token: &Token) -> String {
    format!("hostling-{:.8}", token.sign("cookie name"))
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_ticket_lasts_twelve_hours() {
        let token: Token = "0123456789abcdef".parse().unwrap();
        let after = |minutes| Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes);
        let ticket = ticket(&token, "id", after(0));
        assert!(session(&token, &ticket, after(719)).is_some());
        assert!(session(&token, &ticket, after(720)).is_none());
    }
}
