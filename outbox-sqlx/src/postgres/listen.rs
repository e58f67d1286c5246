use std::time::Duration;

use outbox::BoxError;
use sqlx::{AssertSqlSafe, Executor, PgPool, Row, postgres::PgListener};
use tokio::time::{sleep, timeout};

use super::{dialect::Postgres, spelling::SPELLING};
use crate::{
    attention::{Attention, Notice},
    sql::{Dialect, sibling},
};

/// Polling covers the gaps, so a failure here costs only latency.
pub async fn forever(application: &PgPool, channel: String, patience: Duration, attention: &Attention) {
    let mut listening = true;
    loop {
        let Err(error) = listen(application, &channel, patience, attention, &mut listening).await;
        if std::mem::take(&mut listening) {
            attention.wakeup.set_listening(false);
            tracing::warn!(name: "outbox.listen_failed", %error, "outbox.listen_failed: not listening for notifications; polling meanwhile");
        }
        sleep(Duration::from_millis(500)).await;
    }
}

pub async fn is_pooled(pool: &PgPool, patience: Duration) -> Result<bool, BoxError> {
    Ok(timeout(patience, pool.fetch_all(sqlx::raw_sql(Postgres.is_direct()))).await??.is_empty())
}

async fn listen(
    application: &PgPool,
    channel: &str,
    patience: Duration,
    attention: &Attention,
    listening: &mut bool,
) -> Result<std::convert::Infallible, BoxError> {
    // A new pool each time: a silent connection never leaves its old one.
    let pool = sibling(application, |options| options.max_connections(1).max_lifetime(None).idle_timeout(None));
    if is_pooled(&pool, patience).await? {
        // `LISTEN` would stay on a server connection that the pooler goes on to give to other clients.
        tracing::info!(name: "outbox.pooled", "outbox.pooled: the database is behind a pooler, so this relay polls for other processes' messages");
        pool.close().await;
        return std::future::pending().await;
    }
    let mut listener = timeout(patience, PgListener::connect_with(&pool)).await??;
    listener.eager_reconnect(false);
    let server_run = AssertSqlSafe(format!("SELECT {}", SPELLING.server_run));
    let started: i64 = timeout(patience, listener.fetch_one(server_run)).await??.try_get(0)?;
    // A former primary that stays reachable would keep this connection for ever, and announce nothing.
    let check_server = || match *attention.server_started.lock() {
        Some(expected) if expected != started => Err("the connection leads to another server than the outbox's"),
        _ => Ok(()),
    };
    check_server()?;
    timeout(patience, listener.listen(channel)).await??;
    *listening = true;
    attention.wakeup.set_listening(true);
    loop {
        match timeout(patience, listener.try_recv()).await {
            Ok(notification) => {
                attention.heard(Notice::from_text(notification?.ok_or("the connection was closed")?.payload()))
            }
            Err(_) => timeout(patience, listener.execute("")).await?.map(|_| ())?,
        }
        check_server()?;
    }
}
