use outbox::DomainEvent;

#[derive(serde::Serialize, serde::Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed;

async fn place(outbox: outbox_sqlx::Outbox<sqlx::Sqlite>, pool: sqlx::SqlitePool) {
    let _ = outbox.enqueue(&pool, &Placed).await;
}

fn main() {}
