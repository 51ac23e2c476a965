//! Connections for the peers that use sqlx.

use hostling::sqlx::PgPool;
use hostling::sqlx::postgres::PgPoolOptions;

/// By default sqlx spends a round trip on testing each connection that it hands out.
pub async fn pool(url: &str, connections: u32) -> PgPool {
    let options = PgPoolOptions::new()
        .max_connections(connections)
        .min_connections(connections)
        .test_before_acquire(false);
    options.connect(url).await.unwrap()
}
