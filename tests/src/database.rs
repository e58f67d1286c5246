//! One type for all three databases, so that each test is written and compiled once.

use std::{ops::Deref, sync::Arc};

use outbox::{
    Emit, Error, Events, Incoming, Receipt, Uuid,
    runtime::{Config, Relay},
    store::{Due, FastPath, FastPathMode, FastPaths, StoredNumber},
};
use outbox_sqlx::{Outbox, admin::Admin};
use sqlx::{AssertSqlSafe, MySql, Postgres, Row, Sqlite, Transaction, pool::PoolOptions, sqlite::SqliteConnectOptions};

use crate::{Server, until};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Postgres,
    MySql,
    Sqlite,
}

impl Kind {
    pub fn name(self) -> &'static str {
        self.pick("postgres", "mysql", "sqlite")
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Postgres, Self::MySql, Self::Sqlite].into_iter().find(|kind| name.starts_with(kind.name()))
    }

    pub fn pick<T>(self, postgres: T, mysql: T, sqlite: T) -> T {
        match self {
            Self::Postgres => postgres,
            Self::MySql => mysql,
            Self::Sqlite => sqlite,
        }
    }

    pub fn server(self) -> String {
        if self == Self::Sqlite { String::new() } else { Server::shared(self.name()) }
    }
}

/// An empty database.
pub struct Scratch {
    pub url: String,
    server: Option<(String, String)>,
    _folder: tempfile::TempDir,
}

impl Scratch {
    pub async fn create(kind: Kind, server: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        if kind == Kind::Sqlite {
            return Self {
                url: format!("sqlite://{}/test.db", folder.path().display()),
                server: None,
                _folder: folder,
            };
        }
        let (name, mut url) = (format!("outbox_{}", Uuid::new_v4().simple()), url::Url::parse(server).unwrap());
        Db::connect(server).await.sql(&format!("CREATE DATABASE {name}")).await;
        url.set_path(&name);
        let remove = format!("DROP DATABASE {name} {}", kind.pick("WITH (FORCE)", "", ""));
        Self { url: url.into(), server: Some((server.into(), remove)), _folder: folder }
    }

    pub async fn remove(self) {
        if let Some((server, remove)) = &self.server {
            Db::connect(server).await.sql(remove).await;
        }
    }
}

#[derive(Clone)]
pub enum AnyOutbox {
    Postgres(Outbox<Postgres>),
    MySql(Outbox<MySql>),
    Sqlite(Outbox<Sqlite>),
}

/// Runs code that is generic over the database, with a [`Db`]'s `Outbox`.
#[macro_export]
macro_rules! with_outbox {
    ($db:expr, $outbox:ident => $body:expr) => {
        match &$db.outbox {
            $crate::AnyOutbox::Postgres($outbox) => $body,
            $crate::AnyOutbox::MySql($outbox) => $body,
            $crate::AnyOutbox::Sqlite($outbox) => $body,
        }
    };
}

/// A [`Db`] whose `Outbox` is changed.
#[macro_export]
macro_rules! map_outbox {
    ($db:expr, $outbox:ident => $body:expr) => {
        $crate::Db {
            outbox: $crate::with_outbox!($db, $outbox => { let $outbox = $outbox.clone(); $body.into() }),
            ..$db.clone()
        }
    };
}

pub enum Tx {
    Postgres(Outbox<Postgres>, Transaction<'static, Postgres>),
    MySql(Outbox<MySql>, Transaction<'static, MySql>),
    Sqlite(Outbox<Sqlite>, Transaction<'static, Sqlite>),
}

macro_rules! with_tx {
    ($value:expr, $outbox:pat, $tx:pat => $body:expr) => {
        match $value {
            Tx::Postgres($outbox, $tx) => $body,
            Tx::MySql($outbox, $tx) => $body,
            Tx::Sqlite($outbox, $tx) => $body,
        }
    };
}

macro_rules! conversions {
    ($($database:ident),*) => {$(
        impl From<Outbox<$database>> for AnyOutbox {
            fn from(outbox: Outbox<$database>) -> Self {
                Self::$database(outbox)
            }
        }

        impl From<(Outbox<$database>, Transaction<'static, $database>)> for Tx {
            fn from((outbox, tx): (Outbox<$database>, Transaction<'static, $database>)) -> Self {
                Self::$database(outbox, tx)
            }
        }
    )*};
}
conversions!(Postgres, MySql, Sqlite);

#[derive(Clone)]
pub struct Db {
    pub kind: Kind,
    pub url: String,
    pub outbox: AnyOutbox,
    pub fast_paths: Arc<FastPaths>,
}

impl Db {
    /// With a pool and an `Outbox` of its own, as another process would have.
    pub async fn connect(url: &str) -> Self {
        Self::with_connections(url, 10).await
    }

    pub async fn with_connections(url: &str, connections: u32) -> Self {
        fn options<DB: sqlx::Database>(connections: u32) -> PoolOptions<DB> {
            PoolOptions::new().max_connections(connections)
        }
        let kind = Kind::named(url).expect("a database's URL");
        let outbox = match kind {
            Kind::Postgres => Outbox::<Postgres>::new(options(connections).connect_lazy(url).unwrap()).into(),
            Kind::MySql => Outbox::<MySql>::new(options(connections).connect_lazy(url).unwrap()).into(),
            Kind::Sqlite => {
                let file = url.parse::<SqliteConnectOptions>().unwrap().create_if_missing(true);
                let file = file.journal_mode(sqlx::sqlite::SqliteJournalMode::Wal);
                Outbox::<Sqlite>::new(options(connections).connect_with(file).await.unwrap()).into()
            }
        };
        let mode = match std::env::var("OUTBOX_TEST_FAST_PATHS").as_deref() {
            Ok("off") => FastPathMode::Off,
            Ok("forced") => FastPathMode::Forced,
            Ok(other) => panic!("OUTBOX_TEST_FAST_PATHS is {other}, not off or forced"),
            Err(_) => FastPathMode::WhereItPays,
        };
        Self { kind, url: url.into(), outbox, fast_paths: Arc::default() }.with_fast_paths(|_| mode)
    }

    pub fn with_fast_paths(&self, mode: impl Fn(FastPath) -> FastPathMode) -> Self {
        let fast_paths = Arc::new(FastPaths::new(mode));
        let outbox = with_outbox!(self, outbox => outbox.clone().with_fast_paths(fast_paths.clone()).into());
        Self { outbox, fast_paths, ..self.clone() }
    }

    pub fn postgres(&self) -> &Outbox<Postgres> {
        let AnyOutbox::Postgres(outbox) = &self.outbox else { panic!("it is not PostgreSQL") };
        outbox
    }

    /// One that follows the replication log, through its own URL or this one.
    pub fn following_log(&self, url: Option<&str>) -> Self {
        let outbox = self.postgres().clone();
        let outbox = match url {
            Some(url) => outbox.follow_log_at(url).unwrap(),
            None => outbox.follow_log(),
        };
        Self { outbox: outbox.into(), ..self.clone() }
    }

    pub async fn migrate(&self) -> Result<(), Error> {
        with_outbox!(self, outbox => outbox.migrate().await)
    }

    pub async fn try_start(&self, config: Config) -> Result<Relay, Error> {
        with_outbox!(self, outbox => outbox::runtime::start(outbox.clone(), config).await)
    }

    pub async fn start(&self, config: Config) -> Relay {
        self.try_start(config).await.unwrap()
    }

    pub async fn try_begin(&self) -> sqlx::Result<Tx> {
        let begin = self.kind.pick("BEGIN", "BEGIN", "BEGIN IMMEDIATE");
        Ok(with_outbox!(self, outbox => (outbox.clone(), outbox.pool().begin_with(begin).await?).into()))
    }

    pub async fn begin(&self) -> Tx {
        self.try_begin().await.unwrap()
    }

    /// Enqueues in a transaction of its own.
    pub async fn send(&self, events: impl Emit) -> Vec<Uuid> {
        let mut tx = self.begin().await;
        let ids = tx.enqueue(events).await.unwrap();
        tx.commit().await.unwrap();
        ids
    }

    pub async fn receive(&self, messages: impl Into<Vec<Incoming>>) -> Result<Vec<Receipt>, Error> {
        let messages = messages.into();
        with_outbox!(self, outbox => outbox.receive_all(messages).await)
    }

    /// Every cell as text; null is empty.
    pub async fn try_sql(&self, sql: &str) -> sqlx::Result<Vec<Vec<String>>> {
        with_outbox!(self, outbox => {
            let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(outbox.pool()).await?;
            let text = |cell: Option<String>| cell.unwrap_or_default();
            rows.iter().map(|row| (0..row.len()).map(|index| row.try_get_unchecked(index).map(text)).collect()).collect()
        })
    }

    pub async fn sql(&self, sql: &str) -> Vec<Vec<String>> {
        self.try_sql(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// The first column.
    pub async fn ints(&self, sql: &str) -> Vec<i64> {
        self.sql(sql).await.iter().map(|row| row[0].parse().unwrap()).collect()
    }

    pub async fn count(&self, rows: &str) -> i64 {
        self.ints(&format!("SELECT count(*) FROM {rows}")).await[0]
    }

    /// Waits until nothing is unrouted, pending or leased.
    pub async fn drained(&self) {
        // A lane that is parked with nothing pending only remembers a dead letter, or what is set aside.
        let work = format!(
            "SELECT (SELECT count(*) FROM outbox WHERE deliver_at IS NULL) + (SELECT count(rescan) FROM outbox_state WHERE id = 1)
                  + (SELECT count(*) FROM outbox_lanes WHERE pending > 0 OR due_at < {})",
            Due::Parked(Default::default()).encode()
        );
        until("all is delivered and recorded", async || self.ints(&work).await == [0]).await;
    }

    pub async fn close(&self) {
        with_outbox!(self, outbox => outbox.pool().close().await);
    }
}

impl Deref for Db {
    type Target = Admin;

    fn deref(&self) -> &Admin {
        with_outbox!(self, outbox => outbox)
    }
}

impl Tx {
    pub async fn enqueue(&mut self, events: impl Emit) -> Result<Vec<Uuid>, Error> {
        let events = Events::from_iter([events]);
        with_tx!(self, outbox, tx => outbox.enqueue(tx, &events).await)
    }

    pub async fn cancel(&mut self, timer: &str) -> Result<bool, Error> {
        with_tx!(self, outbox, tx => outbox.cancel(tx, timer).await)
    }

    pub async fn sql(&mut self, sql: &str) -> sqlx::Result<()> {
        with_tx!(self, _, tx => sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut **tx).await.map(drop))
    }

    pub async fn commit(self) -> sqlx::Result<()> {
        with_tx!(self, _, tx => tx.commit().await)
    }

    pub async fn commit_with(self, events: &mut Events) -> Result<(), Error> {
        with_tx!(self, outbox, tx => outbox.commit(tx, events).await)
    }

    pub async fn rollback(self) -> sqlx::Result<()> {
        with_tx!(self, _, tx => tx.rollback().await)
    }
}
