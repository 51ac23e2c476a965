//! The routes inside someone's own application.

use axum::Router;
use hostling_dashboard::Routes;

use crate::client::{ACTIONS, Client, READS};
use crate::support::{idle_job, serve, started_host, token};

#[tokio::test]
async fn they_work_under_any_path_and_leave_the_rest_alone() {
    let (host, _) = started_host([idle_job("report")]).await;
    let routes = || Routes::new(&host.context(), token()).into_router();
    let app = Router::new()
        .nest_service("/admin/ops", routes())
        .nest("/tenants/{tenant}", routes())
        .fallback(async || "the shop");
    let address = serve(app);

    let (operator, stranger) = (Client::operator(address), Client::stranger(address));
    for prefix in ["/admin/ops", "/tenants/7"] {
        for path in READS {
            let path = format!("{prefix}{}", path.trim_end_matches('/'));
            assert_eq!(operator.get(&path).await.status, 200, "{path}");
            assert_eq!(stranger.get(&path).await.status, 401, "{path}");
        }
        assert_eq!(stranger.get(&format!("{prefix}/readyz")).await.body, "ok\n");
    }
    assert_eq!(stranger.get("/basket").await.body, "the shop");

    for (page, script) in [
        ("/admin/ops", r#"src="./ops/assets/main.js""#),
        ("/admin/ops/", r#"src="./assets/main.js""#),
        ("/tenants/a\"&b", r#"src="./a&quot;&amp;b/assets/main.js""#),
    ] {
        assert!(operator.get(page).await.body.contains(script), "{page}");
    }
}

#[tokio::test]
async fn without_a_token_other_sites_are_still_refused() {
    let (host, _) = started_host([idle_job("report")]).await;
    let routes = Routes::unauthenticated(&host.context()).into_router();
    let client = Client::stranger(serve(Router::new().nest_service("/ops", routes)));
    let (path, body) = (format!("/ops{}", ACTIONS[0].0), ACTIONS[0].1);
    client.post(&path, body).await.expect(202);
    let elsewhere = client.with("Origin", "https://other.example");
    elsewhere.post(&path, body).await.expect(403);
}
