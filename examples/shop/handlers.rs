use std::{collections::HashMap, sync::Arc};

use outbox::{Context, Events, Failure, Message, State, Uuid, handler};
use sqlx::SqliteTransaction;
use tokio::sync::Mutex;

use crate::{
    events::{OrderExpired, OrderPaid, OrderPlaced, PaymentDue},
    order::Order,
};

/// The request stamped it, and returned events inherit it.
fn tenant(ctx: &Context) -> Result<&str, Failure> {
    ctx.headers().get("tenant").ok_or_else(|| Failure::permanent("the message has no tenant"))
}

#[handler]
async fn expire_unpaid(event: &PaymentDue, tx: &mut SqliteTransaction<'_>, ctx: &Context) -> Result<Events, Failure> {
    let mut order = Order::load(tx, tenant(ctx)?, event.order_id).await?;
    order.expire();
    order.save(tx).await?;
    Ok(order.events)
}

// The projection. One subscriber gets an order's events in order, and `tx` makes each count once.

#[handler(subscriber = "sales")]
async fn count_placed(_: &OrderPlaced, tx: &mut SqliteTransaction<'_>, ctx: &Context) -> Result<(), Failure> {
    add(tx, ctx, Sales { open: 1, ..Sales::default() }).await
}

#[handler(subscriber = "sales")]
async fn count_paid(event: &OrderPaid, tx: &mut SqliteTransaction<'_>, ctx: &Context) -> Result<(), Failure> {
    add(tx, ctx, Sales { open: -1, expired: 0, cents: event.cents }).await
}

#[handler(subscriber = "sales")]
async fn count_expired(_: &OrderExpired, tx: &mut SqliteTransaction<'_>, ctx: &Context) -> Result<(), Failure> {
    add(tx, ctx, Sales { open: -1, expired: 1, cents: 0 }).await
}

#[derive(Default, serde::Serialize, sqlx::FromRow)]
pub struct Sales {
    open: i64,
    expired: i64,
    cents: i64,
}

async fn add(tx: &mut SqliteTransaction<'_>, ctx: &Context, change: Sales) -> Result<(), Failure> {
    let query = sqlx::query(
        "INSERT INTO sales VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT DO UPDATE SET open = open + ?2, expired = expired + ?3, cents = cents + ?4",
    );
    query.bind(tenant(ctx)?).bind(change.open).bind(change.expired).bind(change.cents).execute(&mut **tx).await?;
    Ok(())
}

/// A report that was added later. `config` starts it from history, so it counts the earlier payments too.
#[handler(subscriber = "customers")]
async fn total_by_customer(events: &[OrderPaid], tx: &mut SqliteTransaction<'_>) -> sqlx::Result<()> {
    for event in events {
        let add = sqlx::query("INSERT INTO customers VALUES (?1, ?2) ON CONFLICT DO UPDATE SET cents = cents + ?2");
        add.bind(&event.email).bind(event.cents).execute(&mut **tx).await?;
    }
    Ok(())
}

/// It takes every event undecoded, and as many in one transaction as are due.
#[handler(subscriber = "audit", events = "*")]
async fn audit(messages: &[Message], tx: &mut SqliteTransaction<'_>) -> sqlx::Result<()> {
    for message in messages {
        let insert = sqlx::query("INSERT INTO audit_log VALUES (?, ?, ?)").bind(message.name());
        insert.bind(message.key()).bind(message.payload()).execute(&mut **tx).await?;
    }
    Ok(())
}

#[handler(subscriber = "email")]
pub async fn send_receipt(event: &OrderPaid, State(mailer): State<Mailer>, ctx: &Context) -> Result<(), Failure> {
    if !event.email.contains('@') {
        return Err(Failure::permanent(format!("{:?} is not an address", event.email)));
    }
    let text = format!("To {}: {} received {} cents.", event.email, tenant(ctx)?, event.cents);
    mailer.send(ctx.message_id(), text).await;
    Ok(())
}

/// Stands in for a mail service that takes an idempotency key.
#[derive(Clone, Default)]
pub struct Mailer(pub Arc<Mutex<HashMap<Uuid, String>>>);

impl Mailer {
    async fn send(&self, idempotency_key: Uuid, text: String) {
        self.0.lock().await.entry(idempotency_key).or_insert_with(|| {
            println!("{text}");
            text
        });
    }
}
