//! `orders` places orders and publishes them; `billing` consumes them, and books each in a transaction.

use outbox::{handler, runtime::Config};
use outbox_tests::{
    Db,
    brokers::Broker,
    handlers::Shipped,
    ms,
    process::{serve, setting},
};

mod billing {
    use super::*;

    #[handler(subscriber = "billing")]
    async fn book(event: &Shipped, tx: &mut sqlx::PgTransaction<'_>) -> sqlx::Result<()> {
        sqlx::query("INSERT INTO effects (key, n) VALUES ($1, $2)")
            .bind(&event.key)
            .bind(event.n as i64)
            .execute(&mut **tx)
            .await
            .map(drop)
    }
}

async fn place_orders(db: Db, total: u64) -> anyhow::Result<()> {
    for first in (db.count("orders").await as u64..total).step_by(20) {
        let (mut tx, numbers) = (db.try_begin().await?, first..first + 20);
        tx.sql(&format!(
            "INSERT INTO orders VALUES {}",
            Vec::from_iter(numbers.clone().map(|n| format!("({n})"))).join(",")
        ))
        .await?;
        tx.enqueue(numbers.map(|n| Shipped::new(n % 100, n)).collect::<Vec<_>>()).await?;
        tx.commit().await?;
        tokio::time::sleep(ms(20)).await;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (broker, config) = (
        Broker::new(&setting("BROKER")),
        Config::default().lease(ms(3000)).retry_backoff(ms(50)).max_retry_backoff(ms(500)),
    );
    if setting("ROLE") == "billing" {
        return serve(broker.consume(config.modules(["service::billing"]), "orders").await).await;
    }
    let orders = place_orders(Db::connect(&setting("DATABASE_URL")).await, setting("TOTAL").parse()?);
    // One attempt only: an outage that cost one would show as a dead letter.
    tokio::try_join!(serve(config.modules([""; 0]).max_attempts(1).publisher("broker", broker)), orders).map(drop)
}
