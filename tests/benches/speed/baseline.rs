//! The textbook outbox: lease a batch, handle it, mark it done. It has one handler and keeps no order.

use std::time::Instant;

use outbox_tests::{Db, Kind, with_outbox};
use sqlx::{AssertSqlSafe, Row};

use crate::workload::{Happened, Keys, NAME, payload, rest, series};

async fn create(db: &Db) {
    let id = db.kind.pick("bigserial PRIMARY KEY", "bigint AUTO_INCREMENT PRIMARY KEY", "INTEGER PRIMARY KEY");
    let (json, index) = (
        db.kind.pick("json", "text", "text"),
        if db.kind == Kind::MySql { "(done_at, id)" } else { "(id) WHERE done_at IS NULL" },
    );
    db.sql(&format!(
        "CREATE TABLE textbook (id {id}, event_type text NOT NULL, aggregate_id text, payload {json} NOT NULL,
             created_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP, leased_until bigint NOT NULL DEFAULT 0, done_at bigint);
         CREATE INDEX pending ON textbook {index}"
    ))
    .await;
}

pub async fn drain(db: &Db, keys: Keys, count: u64) -> f64 {
    create(db).await;
    let rows = format!("SELECT '{NAME}', {}, {} FROM {}", keys.sql(), payload(db), series(db, count));
    db.sql(&format!("INSERT INTO textbook (event_type, aggregate_id, payload) {rows}")).await;
    rest(db).await;
    let lock = db.kind.pick("FOR UPDATE SKIP LOCKED", "FOR UPDATE SKIP LOCKED", "");
    let due = format!("FROM textbook WHERE done_at IS NULL AND leased_until < 1 ORDER BY id LIMIT 1000 {lock}");
    let lease = match db.kind {
        Kind::MySql => format!("SELECT id, payload {due}"),
        _ => format!("UPDATE textbook SET leased_until = 30 WHERE id IN (SELECT id {due}) RETURNING id, payload"),
    };
    let began = Instant::now();
    with_outbox!(db, outbox => loop {
        let mut tx = outbox.pool().begin().await.unwrap();
        let rows = sqlx::query(AssertSqlSafe(&*lease)).fetch_all(&mut *tx).await.unwrap();
        if rows.is_empty() {
            break;
        }
        let ids = rows.iter().map(|row| row.get::<i64, _>(0).to_string()).collect::<Vec<_>>().join(",");
        let update = |set| sqlx::raw_sql(AssertSqlSafe(format!("UPDATE textbook SET {set} WHERE id IN ({ids})")));
        if db.kind == Kind::MySql {
            update("leased_until = 30").execute(&mut *tx).await.unwrap();
        }
        tx.commit().await.unwrap();
        for row in &rows {
            std::hint::black_box(serde_json::from_slice::<Happened>(row.get_unchecked(1)).unwrap());
        }
        update("done_at = 1").execute(outbox.pool()).await.unwrap();
    });
    count as f64 / began.elapsed().as_secs_f64()
}
