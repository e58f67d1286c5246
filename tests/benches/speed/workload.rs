//! Messages of 200 bytes, and handlers that count them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use outbox::{DomainEvent, Failure, State, handler, runtime::Config};
use outbox_tests::{Db, Kind, ms};
use serde::{Deserialize, Serialize};

pub const NAME: &str = "bench.happened.v1";

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "bench.happened.v1")]
pub struct Happened {
    pub n: u64,
    #[event(key)]
    pub key: String,
    pub note: String,
}

pub fn happened(n: u64) -> Happened {
    Happened { n, key: format!("key-{}", n % 1000), note: "x".repeat(170) }
}

#[derive(Clone, Copy)]
pub enum Keys {
    Some(u64),
    Distinct,
    None,
}

impl Keys {
    /// As SQL of a number `n`.
    pub fn sql(self) -> String {
        match self {
            Self::Some(count) => format!("concat('key-', n % {count})"),
            Self::Distinct => "concat('key-', n)".into(),
            Self::None => "NULL".into(),
        }
    }
}

/// A table of the numbers `n` from 1.
pub fn series(db: &Db, count: u64) -> String {
    db.kind.pick(
        format!("generate_series(1, {count}) n"),
        format!("(SELECT seq AS n FROM seq_1_to_{count}) s"),
        format!("(WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count}) SELECT n FROM s)"),
    )
}

pub fn payload(db: &Db) -> String {
    format!(r#"concat('{{"n":', n, ',"key":"key","note":"{}"}}'){}"#, "x".repeat(170), db.kind.pick("::json", "", ""))
}

pub async fn load(db: &Db, name: &str, key: &str, count: u64) {
    let rows = format!("SELECT '{name}', {key}, {} FROM {}", payload(db), series(db, count));
    db.sql(&format!("INSERT INTO outbox (event_type, aggregate_id, payload) {rows}")).await;
}

/// Delivered messages, as an outbox that has run for days would hold.
pub async fn retain(db: &Db, count: u64) {
    // In the order of time, as ids of version 7 are.
    let digits = db.kind.pick("lpad(to_hex(n), 12, '0')", "lpad(hex(n), 12, '0')", "printf('%012x', n)");
    let (id, body) =
        (format!("concat('00000000-0000-0000-0000-', {digits}){}", db.kind.pick("::uuid", "", "")), "x".repeat(200));
    db.sql(&format!(
        "INSERT INTO outbox_messages (position, lane, created_at, ready_at, routed_at, size, id, flags, event_type, payload)
         SELECT n, (n % 100000) * 92233720368547, 0, 0, 4102444800000000, 200, {id}, 0, '{NAME}', '{body}' FROM {};
         UPDATE outbox_state SET next_position = {count} + 1",
        series(db, count)
    ))
    .await;
}

/// Lets the load's writes end before the clock starts.
pub async fn rest(db: &Db) {
    if db.kind == Kind::Postgres {
        db.sql("VACUUM ANALYZE").await;
        db.sql("CHECKPOINT").await;
    }
}

#[derive(Clone, Default)]
pub struct Counter(pub Arc<AtomicU64>);

impl Counter {
    /// Default settings, with the handlers of one module.
    pub fn config(&self, module: &str) -> Config {
        Config::default().state(self.clone()).modules([format!("{}::{module}", module_path!())])
    }

    pub async fn reaches(&self, count: u64) {
        while self.0.load(Relaxed) < count {
            tokio::time::sleep(ms(2)).await;
        }
    }

    fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Messages a second, from the start of the relays until all is recorded.
pub async fn drain(db: &Db, module: &str, relays: usize, count: u64) -> f64 {
    let (counter, began) = (Counter::default(), Instant::now());
    let relays = futures_util::future::join_all((0..relays).map(|_| db.start(counter.config(module)))).await;
    counter.reaches(count).await;
    futures_util::future::try_join_all(relays.into_iter().map(|relay| relay.shutdown())).await.unwrap();
    count as f64 / began.elapsed().as_secs_f64()
}

mod one {
    use super::*;

    #[handler]
    async fn count(_: &Happened, counter: State<Counter>, ctx: &outbox::Context) -> Result<(), Failure> {
        if ctx.key() == Some("failing") {
            return Err("no".into());
        }
        counter.add();
        Ok(())
    }
}

/// The handler of `with_live`, before its fault was fixed.
mod refusing {
    use super::*;

    #[handler(subscriber = "replayed")]
    async fn count(_: &Happened) -> Result<(), Failure> {
        Err(Failure::permanent("no"))
    }
}

/// A message that is sent while others are replayed.
#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "bench.ping.v1")]
pub struct Ping {
    #[event(key)]
    pub n: u64,
}

#[derive(Clone)]
pub struct Live(pub Counter);

mod with_live {
    use super::*;

    #[handler(subscriber = "replayed")]
    async fn count(_: &Happened, counter: State<Counter>) -> Result<(), Failure> {
        counter.add();
        Ok(())
    }

    #[handler(subscriber = "replayed")]
    async fn answer(_: &Ping, State(Live(counter)): State<Live>) -> Result<(), Failure> {
        counter.add();
        Ok(())
    }
}

/// The version of `with_live` that lacks its handler `count`.
mod without_count {
    use super::*;

    #[handler(subscriber = "replayed")]
    async fn answer(_: &Ping) -> Result<(), Failure> {
        Ok(())
    }

    #[handler(subscriber = "replayed")]
    async fn sibling(_: &Happened) -> Result<(), Failure> {
        Ok(())
    }
}

mod five {
    use super::*;

    macro_rules! siblings {
        ($($name:ident),*) => {$(
            #[handler]
            async fn $name(_: &Happened, counter: State<Counter>) -> Result<(), Failure> {
                counter.0.0.fetch_add((stringify!($name) == "e").into(), Relaxed);
                Ok(())
            }
        )*};
    }
    siblings!(a, b, c, d, e);
}

mod sleepy {
    use super::*;

    #[handler]
    async fn sleep(_: &Happened, counter: State<Counter>) -> Result<(), Failure> {
        tokio::time::sleep(ms(20)).await;
        counter.add();
        Ok(())
    }
}

macro_rules! transactional {
    ($($module:ident, $batch_module:ident: $database:ident);*) => {$(
        mod $batch_module {
            use super::*;

            #[handler]
            async fn write(events: &[Happened], tx: &mut sqlx::Transaction<'_, sqlx::$database>, counter: State<Counter>) -> sqlx::Result<()> {
                let sql = format!("INSERT INTO effects VALUES {}", vec!["(1)"; events.len()].join(","));
                sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&mut **tx).await?;
                counter.0.0.fetch_add(events.len() as u64, Relaxed);
                Ok(())
            }
        }

        mod $module {
            use super::*;

            #[handler]
            async fn write(_: &Happened, tx: &mut sqlx::Transaction<'_, sqlx::$database>, counter: State<Counter>) -> sqlx::Result<()> {
                sqlx::query("INSERT INTO effects VALUES (1)").execute(&mut **tx).await.map(|_| counter.add())
            }
        }
    )*};
}
transactional!(postgres, postgres_many: Postgres; mysql, mysql_many: MySql; sqlite, sqlite_many: Sqlite);
