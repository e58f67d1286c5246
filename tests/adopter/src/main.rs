//! A user's program, which `scripts/packages` builds outside the checkout. Its handlers are in a second crate.

use outbox::runtime::Config;
use outbox_sqlx::Outbox;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = sqlx::SqlitePool::connect(&std::env::var("DATABASE_URL")?).await?;
    let (outbox, (sender, mut handled)) = (Outbox::new(pool.clone()), tokio::sync::mpsc::channel::<u64>(1));
    outbox.migrate().await?;
    let relay = outbox::runtime::start(outbox.clone(), Config::default().state(sender).only(["handlers"])).await?;
    let mut tx = pool.begin().await?;
    outbox.enqueue(&mut tx, &handlers::Placed { id: 7 }).await?;
    tx.commit().await?;
    assert_eq!(handled.recv().await, Some(7));
    Ok(relay.shutdown().await?)
}
