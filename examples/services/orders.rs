//! Places an order each second, and learns from `billing` that it was invoiced. Stop and start either, or NATS.
//!
//!     nats-server --jetstream -a 127.0.0.1
//!     cargo run --example orders
//!     cargo run --example billing

use std::time::Duration;

use async_nats::jetstream::stream;
use outbox::{IntegrationEvent, handler, runtime::Config};
use outbox_brokers::nats::Nats;
use outbox_sqlx::Outbox;
use serde::{Deserialize, Serialize};
use sqlx::{SqlitePool, SqliteTransaction, sqlite::SqliteConnectOptions};

#[derive(Serialize, Deserialize, IntegrationEvent)]
#[event(name = "orders.order-placed.v1", topic = "shop.orders")]
struct OrderPlaced {
    #[event(key)]
    order_id: i64,
    cents: i64,
}

/// Billing's event. A consumer declares only the fields that it needs.
#[derive(Serialize, Deserialize, IntegrationEvent)]
#[event(name = "billing.invoiced.v1")]
struct Invoiced {
    order_id: i64,
}

#[handler]
async fn mark_invoiced(event: &Invoiced, tx: &mut SqliteTransaction<'_>) -> sqlx::Result<()> {
    sqlx::query("UPDATE orders SET invoiced = 1 WHERE id = ?").bind(event.order_id).execute(&mut **tx).await?;
    println!("order {} was invoiced", event.order_id);
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_env_filter("outbox=warn").init();
    let file = SqliteConnectOptions::new().filename("orders.db").create_if_missing(true).pragma("journal_mode", "wal");
    let pool = SqlitePool::connect_with(file).await?;
    sqlx::query("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, invoiced INTEGER)").execute(&pool).await?;
    let outbox = Outbox::new(pool.clone());
    outbox.migrate().await?;

    // Streams are usually made by whoever runs NATS.
    let client = async_nats::connect(std::env::var("NATS_URL").unwrap_or("nats://127.0.0.1:4222".into())).await?;
    let stream = stream::Config { name: "SHOP".into(), subjects: vec!["shop.>".into()], ..Default::default() };
    async_nats::jetstream::new(client.clone()).get_or_create_stream(stream).await?;

    let nats = Nats::from_client(client).source("orders");
    let config = Config::default().consumer("invoices", nats.consumer("SHOP", "orders").subject("shop.invoices"));
    let relay = outbox::runtime::start(outbox.clone(), config.publisher("nats", nats)).await?;

    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    while tokio::time::timeout(Duration::from_secs(1), &mut interrupted).await.is_err() {
        let mut tx = pool.begin().await?;
        let order_id = sqlx::query("INSERT INTO orders DEFAULT VALUES").execute(&mut *tx).await?.last_insert_rowid();
        outbox.enqueue(&mut tx, &OrderPlaced { order_id, cents: 2500 }).await?;
        tx.commit().await?;
        println!("order {order_id} was placed");
    }
    Ok(relay.shutdown().await?)
}
