//! Invoices each order of `orders` once, and tells it so. `orders.rs` has the commands.

use outbox::{IntegrationEvent, handler, runtime::Config};
use outbox_brokers::nats::Nats;
use outbox_sqlx::Outbox;
use serde::{Deserialize, Serialize};
use sqlx::{SqlitePool, SqliteTransaction, sqlite::SqliteConnectOptions};

#[derive(Serialize, Deserialize, IntegrationEvent)]
#[event(name = "orders.order-placed.v1")]
struct OrderPlaced {
    order_id: i64,
    cents: i64,
}

#[derive(Serialize, Deserialize, IntegrationEvent)]
#[event(name = "billing.invoiced.v1", topic = "shop.invoices")]
struct Invoiced {
    #[event(key)]
    order_id: i64,
    invoice: i64,
}

/// The inbox drops copies, and `tx` commits the invoice and its event together with this handler's completion.
#[handler]
async fn invoice(event: &OrderPlaced, tx: &mut SqliteTransaction<'_>) -> sqlx::Result<Invoiced> {
    let insert =
        sqlx::query("INSERT INTO invoices (order_id, cents) VALUES (?, ?)").bind(event.order_id).bind(event.cents);
    let invoice = insert.execute(&mut **tx).await?.last_insert_rowid();
    println!("invoice {invoice} is for order {}", event.order_id);
    Ok(Invoiced { order_id: event.order_id, invoice })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_env_filter("outbox=warn").init();
    let file = SqliteConnectOptions::new().filename("billing.db").create_if_missing(true).pragma("journal_mode", "wal");
    let pool = SqlitePool::connect_with(file).await?;
    sqlx::query("CREATE TABLE IF NOT EXISTS invoices (id INTEGER PRIMARY KEY, order_id, cents)").execute(&pool).await?;
    let outbox = Outbox::new(pool);
    outbox.migrate().await?;

    let nats = Nats::new(&std::env::var("NATS_URL").unwrap_or("nats://127.0.0.1:4222".into()))?.source("billing");
    let config = Config::default().consumer("orders", nats.consumer("SHOP", "billing").subject("shop.orders"));
    let relay = outbox::runtime::start(outbox, config.publisher("nats", nats)).await?;
    tokio::signal::ctrl_c().await?;
    Ok(relay.shutdown().await?)
}
