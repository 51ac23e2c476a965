//! Reads requests' headers, and sets those that every response has.

use axum::http::header::{self, AsHeaderName};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;

pub(crate) fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// `Hostling-Token` is for use behind a proxy that wants `Authorization` for itself.
pub(crate) fn token(headers: &HeaderMap) -> Option<&str> {
    text(headers, "hostling-token").or(credentials(headers, "bearer"))
}

pub(crate) fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, rest) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| rest.trim())
}

/// Allows scripts and styles from `source` only, and no script to turn a string into markup.
pub(crate) fn content_policy(source: &str) -> String {
    format!(
        "default-src 'none'; script-src {source}; style-src {source}; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    )
}

pub(crate) async fn harden(mut response: Response) -> Response {
    let headers = response.headers_mut();
    for (name, value) in [
        ("cache-control", "no-store"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers
        .entry(header::CONTENT_SECURITY_POLICY)
        .or_insert_with(|| content_policy("'self'").parse().expect("it is ASCII"));
    response
}
