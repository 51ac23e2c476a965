//! Keeps a browser signed in without keeping the token in it.
//!
//! The cookie is an expiry time signed with the token. Nothing is stored, so it holds across
//! restarts and on every node with that token, and ends when the token changes.

use axum::extract::State;
use axum::http::header::{COOKIE, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
use jiff::Timestamp;

use super::headers::{bearer, text};
use crate::problem::{Problem, Result};
use crate::site::SiteState;
use crate::token::Token;

const LIFETIME_SECONDS: i64 = 12 * 60 * 60;

pub(crate) fn is_open(token: &Token, request: &HeaderMap) -> bool {
    let (name, now) = (cookie_name(token), Timestamp::now());
    // Other applications' cookies come in the same header, and need not be ASCII.
    request.get_all(COOKIE).iter().any(|header| {
        String::from_utf8_lossy(header.as_bytes())
            .split(';')
            .filter_map(|cookie| cookie.trim().split_once('='))
            .any(|(found, ticket)| found == name && is_valid(token, ticket, now))
    })
}

pub(crate) async fn open(State(site): SiteState, request: HeaderMap) -> Result<impl IntoResponse> {
    // A session must not be able to prolong itself.
    let token = (site.token.as_ref().filter(|_| bearer(&request).is_some()))
        .ok_or_else(|| Problem::bad_request("a session is opened with a token"))?;
    let ticket = ticket(token, Timestamp::now());
    let cookie = cookie(token, &ticket, LIFETIME_SECONDS, &request);
    Ok((StatusCode::NO_CONTENT, [(SET_COOKIE, cookie)]))
}

pub(crate) async fn close(State(site): SiteState, request: HeaderMap) -> impl IntoResponse {
    let expired = (site.token.as_ref()).map(|token| (SET_COOKIE, cookie(token, "", 0, &request)));
    (StatusCode::NO_CONTENT, AppendHeaders(expired))
}

fn ticket(token: &Token, now: Timestamp) -> String {
    let expiry = now.as_second() + LIFETIME_SECONDS;
    format!("{expiry}.{}", token.sign(&format!("session {expiry}")))
}

fn is_valid(token: &Token, ticket: &str, now: Timestamp) -> bool {
    ticket.split_once('.').is_some_and(|(expiry, signature)| {
        token.has_signed(&format!("session {expiry}"), signature)
            && expiry.parse().is_ok_and(|expiry| now.as_second() < expiry)
    })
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
        let ticket = ticket(&token, after(0));
        assert!(is_valid(&token, &ticket, after(719)));
        assert!(!is_valid(&token, &ticket, after(720)));
    }
}
