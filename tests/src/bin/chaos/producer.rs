//! Writes entries to accounts, and an event for each.

use outbox::Events;
use outbox_tests::{Db, ms, process, process::setting, with_outbox};
use sqlx::{AssertSqlSafe, Row};

use crate::relay::{Entry, Noted, Paid};

const ACCOUNTS: u64 = 5000;
const HOT_ACCOUNTS: u64 = 6;
/// Producers wait above this, so that faults strike deliveries until the end.
const MOST_BEHIND: i64 = 5000;

pub async fn create_tables(db: &Db) {
    let accounts: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, 0)")).collect();
    db.sql(&format!(
        "CREATE TABLE accounts (id bigint PRIMARY KEY, version bigint NOT NULL);
         CREATE TABLE entries (uid bigint NOT NULL, account bigint NOT NULL, version bigint NOT NULL);
         CREATE TABLE effects (uid bigint NOT NULL);
         INSERT INTO accounts VALUES {}",
        accounts.join(",")
    ))
    .await;
}

pub async fn run() -> anyhow::Result<()> {
    let (db, mut seeds) =
        (Db::connect(&setting("DATABASE_URL")).await, fastrand::Rng::with_seed(setting("SEED").parse()?));
    let writer = async |mut random: fastrand::Rng| {
        let behind = "SELECT (SELECT count(*) FROM outbox) + (SELECT coalesce(sum(pending), 0) FROM outbox_lanes)";
        loop {
            let mut may_write =
                db.try_sql(behind).await.is_ok_and(|rows| rows[0][0].parse().unwrap_or(0) < MOST_BEHIND);
            for _ in 0..10 {
                may_write = may_write && write(&db, &mut random).await.is_ok();
            }
            tokio::time::sleep(ms(if may_write { 5 } else { 100 })).await;
        }
    };
    tokio::select! {
        () = process::until_stopped() => Ok(()),
        _ = futures_util::future::join_all((0..2).map(|_| writer(seeds.fork()))) => unreachable!(),
    }
}

async fn write(db: &Db, random: &mut fastrand::Rng) -> anyhow::Result<()> {
    let (account, count) =
        (random.u64(..if random.clone().bool() { HOT_ACCOUNTS } else { ACCOUNTS }), random.u64(1..=12));
    with_outbox!(db, outbox => {
        let mut tx = outbox.pool().begin_with(db.kind.pick("BEGIN", "BEGIN", "BEGIN IMMEDIATE")).await?;
        // The account's row comes first, which is what orders its transactions.
        let advance = format!(
            "UPDATE accounts SET version = version + {count} WHERE id = {account}; SELECT version FROM accounts WHERE id = {account}"
        );
        let last = sqlx::raw_sql(AssertSqlSafe(advance)).fetch_all(&mut *tx).await?[0].get::<i64, _>(0) as u64;
        let (mut events, mut rows) = (Events::new(), Vec::new());
        for version in last - count + 1..=last {
            let entry = Entry { uid: random.u64(..1 << 62), account, version };
            rows.push(format!("({}, {account}, {version})", entry.uid));
            if entry.is_payment() { events.push(Paid(entry)) } else { events.push(Noted(entry)) }
        }
        sqlx::raw_sql(AssertSqlSafe(format!("INSERT INTO entries VALUES {}", rows.join(",")))).execute(&mut *tx).await?;
        outbox.enqueue(&mut tx, &events).await?;
        match random.u32(..400) {
            0..20 => return Ok(tx.rollback().await?),
            20 => tokio::time::sleep(ms(random.u64(50..500))).await,
            _ => {}
        }
        Ok(tx.commit().await?)
    })
}
