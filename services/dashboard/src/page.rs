//! Serves the files in `web/`. They hold no data: the page gets all of that from the JSON API.

use axum::extract::{OriginalUri, Path, State};
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};

use crate::guard::{access, headers};
use crate::problem::{Problem, Result};
use crate::site::SiteState;
use crate::token::random_text;

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../web/", $name)))),*]
    };
}

const ASSETS: &[(&str, &str)] = &embed![
    "theme.css",
    "layout.css",
    "widgets.css",
    "lists.css",
    "actions/ask.js",
    "actions/jobs.js",
    "actions/runs.js",
    "actions/services.js",
    "api.js",
    "attempts.js",
    "chart.js",
    "dom.js",
    "feed.js",
    "filter.js",
    "format.js",
    "frame.js",
    "listing.js",
    "main.js",
    "pauses.js",
    "route.js",
    "runs.js",
    "steady.js",
    "widgets.js",
    "views/job.js",
    "views/jobs.js",
    "views/nodes.js",
    "views/overview.js",
    "views/partitions.js",
    "views/run.js",
    "views/runs.js",
    "views/service.js",
    "views/services.js",
    "views/throttles.js",
];

pub(crate) async fn index(
    State(site): SiteState,
    OriginalUri(uri): OriginalUri,
    request: HeaderMap,
) -> Result<Response> {
    let nonce = random_text()?;
    let fill = |page: &str, sources: &str| {
        let policy = headers::content_policy(&format!("{sources}'nonce-{nonce}'"));
        let page = page
            .replace("/*slash*/", include_str!("../web/slash.js"))
            .replace("{{nonce}}", &nonce)
            .replace("{{root}}", &relative_root(uri.path()));
        ([(CONTENT_SECURITY_POLICY, policy)], Html(page))
    };
    if access::is_allowed(&site, &request).await {
        return Ok(fill(include_str!("../web/index.html"), "'self' ").into_response());
    }
    // The assets are closed too, so this page carries its own style and script.
    let page =
        include_str!("../web/sign-in.html").replace("/*theme*/", include_str!("../web/theme.css"));
    Ok(access::challenge(&request, fill(&page, "")))
}

pub(crate) async fn asset(Path(path): Path<Vec<(String, String)>>) -> Result<impl IntoResponse> {
    // An application may have nested the routes under parameters of its own, which come first.
    let wanted = path.last().map(|(_, name)| name.as_str());
    let (name, text) = (ASSETS.iter().find(|(name, _)| Some(*name) == wanted))
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no such file"))?;
    let kind = match name.ends_with(".css") {
        true => "text/css; charset=utf-8",
        false => "text/javascript; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, kind)], *text))
}

/// The dashboard's folder as seen from its page, for an HTML attribute. It is relative, so it also
/// holds behind a proxy that adds a prefix.
fn relative_root(page_path: &str) -> String {
    match page_path.rsplit('/').next() {
        None | Some("") => "./".into(),
        Some(last) => format!("./{}/", last.replace('&', "&amp;").replace('"', "&quot;")),
    }
}
