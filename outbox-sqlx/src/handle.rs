//! `Outbox`, the handle that an application holds.

use std::{ops::Deref, sync::Arc, time::Duration};

use outbox::{
    Emit, Error, Events, Headers, Incoming, Receipt,
    store::{FastPaths, Session, Store, TimerName, Timing},
};
use sqlx::{Pool, Transaction};
use uuid::Uuid;

use crate::{
    admin::Admin,
    attention::Notice,
    enqueue, migrate,
    options::Options,
    receive, relay,
    sql::{Backend, Db, Result},
    tables::timers,
};

/// An outbox in the application's database. Cheap to clone; make one, and share it.
///
/// It dereferences to [`Admin`], which has the calls for operating it.
///
/// ```
/// use outbox_sqlx::Outbox;
/// # #[derive(serde::Serialize, serde::Deserialize, outbox::DomainEvent)]
/// # #[event(name = "orders.placed.v1")]
/// # struct Placed { id: u32 }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = sqlx::SqlitePool::connect("sqlite::memory:").await?;
///
/// let outbox = Outbox::new(pool.clone());
/// outbox.migrate().await?;
///
/// let mut tx = pool.begin().await?;
/// outbox.enqueue(&mut tx, &Placed { id: 1 }).await?;
/// outbox.with_headers([("tenant", "acme")]).enqueue(&mut tx, [Placed { id: 2 }, Placed { id: 3 }]).await?;
/// tx.commit().await?;
///
/// assert_eq!(outbox.status().await?.unrouted, 3);
/// # Ok(()) }
/// ```
pub struct Outbox<DB: Backend> {
    pool: Pool<DB>,
    admin: Admin,
    headers: Arc<Headers>,
}

impl<DB: Backend> Outbox<DB> {
    /// An outbox on the application's pool, in the table `outbox` and those that start with `outbox_`.
    pub fn new(pool: Pool<DB>) -> Self {
        Self { admin: Admin { db: Db::new(pool.clone()), options: Options::default() }, pool, headers: Arc::default() }
    }

    /// Puts a prefix before every table's name, so that two outboxes can share a database: `"billing"` gives
    /// `billing_outbox`. It has up to 30 letters, digits or `_`.
    pub fn with_prefix(mut self, prefix: &str) -> Result<Self> {
        Arc::make_mut(&mut self.admin.db.names).set_prefix(prefix).map(|()| self)
    }

    /// Keeps the tables in this schema (on MySQL, this database), which `migrate` creates. SQLite has none.
    pub fn with_schema(mut self, schema: &str) -> Result<Self> {
        if self.admin.db.can().has_one_writer {
            return Err(Error::Invalid("SQLite has no schemas: use a table prefix".into()));
        }
        Arc::make_mut(&mut self.admin.db.names).set_schema(schema).map(|()| self)
    }

    /// The largest payload, in bytes, that can be enqueued, returned by a handler, or received. Default: 1 MiB.
    ///
    /// A relay delivers what other producers stored up to 16 MiB, or up to this limit if that is higher. A larger message
    /// becomes a dead letter without being read.
    #[must_use]
    pub fn max_payload(mut self, bytes: usize) -> Self {
        self.admin.options.max_payload = bytes;
        self
    }

    /// How long the id of a received message is remembered, so that its copies are dropped. Default: 7 days.
    #[must_use]
    pub fn inbox_retention(mut self, retention: Duration) -> Self {
        self.admin.options.inbox_retention = retention;
        self
    }

    /// A clone that stamps these headers, such as a request's tenant, on all that it enqueues.
    #[must_use]
    pub fn with_headers(&self, headers: impl Into<Headers>) -> Self {
        let mut headers = headers.into();
        headers.inherit(&self.headers);
        Self { headers: Arc::new(headers), ..self.clone() }
    }

    /// For the toolkit's own tests: which shortcuts its relays take, and where they count them.
    #[doc(hidden)]
    #[must_use]
    pub fn with_fast_paths(mut self, fast_paths: Arc<FastPaths>) -> Self {
        self.admin.options.fast_paths = fast_paths;
        self
    }

    /// The application's pool.
    pub fn pool(&self) -> &Pool<DB> {
        &self.pool
    }

    /// Writes one event or many into the caller's transaction, in one round trip, and gives their ids. Those that
    /// [`dedup`](outbox::Envelope::dedup) leaves out have none, and looking that up takes two more round trips. Timers take
    /// up to five more.
    ///
    /// They are delivered if and only if the transaction commits. What could not be stored or read back is refused with
    /// [`Error::InvalidMessage`] before anything is written: a payload over [`max_payload`](Self::max_payload), a key
    /// over 512 bytes, [`Headers`] over their limits, NaN, or nesting deeper than 128.
    ///
    /// Inside a handler, they inherit its message's headers and name it as their cause, as returned events do. A task that
    /// the handler spawns is not inside it.
    pub async fn enqueue(&self, tx: &mut Transaction<'_, DB>, events: impl Emit) -> Result<Vec<Uuid>> {
        let Admin { db, options } = &self.admin;
        let mut drafts = Events::from_iter([events]).into_drafts(&self.headers, options.max_payload)?;
        outbox::store::inherit_from_handler(&mut drafts)?;
        enqueue::insert(&mut db.on(DB::raw(tx)), options, drafts).await.map_err(|error| migrate::explain(db, error))
    }

    /// Cancels a [timer](outbox::Envelope::timer), as part of the caller's transaction. If it answers true and that commits,
    /// the timer's event is never delivered. It answers false if there is no such timer, or if it has fallen due.
    ///
    /// ```
    /// # #[derive(serde::Serialize, serde::Deserialize, outbox::DomainEvent)]
    /// # #[event(name = "billing.remind.v1")]
    /// # struct Remind;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = sqlx::SqlitePool::connect("sqlite::memory:").await?;
    /// # let outbox = outbox_sqlx::Outbox::new(pool.clone());
    /// # outbox.migrate().await?;
    /// # let (mut tx, day) = (pool.begin().await?, std::time::Duration::from_secs(86_400));
    /// outbox.enqueue(&mut tx, outbox::Envelope::new(Remind).delay(day).timer("dunning:7")).await?;
    /// assert!(outbox.cancel(&mut tx, "dunning:7").await?);
    /// assert!(!outbox.cancel(&mut tx, "dunning:7").await?);
    /// # Ok(()) }
    /// ```
    pub async fn cancel(&self, tx: &mut Transaction<'_, DB>, timer: impl AsRef<str>) -> Result<bool> {
        let (db, name) = (&self.admin.db, TimerName::new(timer.as_ref()).map_err(Error::Invalid)?);
        timers::cancel(&mut db.on(DB::raw(tx)), &name).await.map_err(|error| migrate::explain(db, error))
    }

    /// Enqueues an aggregate's events and commits. The buffer is emptied only once the commit has succeeded.
    ///
    /// An error rolls the transaction back, unless the connection was lost during the commit: then it may have gone
    /// through. So reload the aggregate before you try again.
    ///
    /// ```
    /// # #[derive(serde::Serialize, serde::Deserialize, outbox::DomainEvent)]
    /// # #[event(name = "orders.paid.v1")]
    /// # struct Paid;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = sqlx::SqlitePool::connect("sqlite::memory:").await?;
    /// # let outbox = outbox_sqlx::Outbox::new(pool.clone());
    /// # outbox.migrate().await?;
    /// let mut events = outbox::Events::new();
    /// events.push(Paid);
    /// outbox.commit(pool.begin().await?, &mut events).await?;
    /// assert!(events.is_empty());
    /// # Ok(()) }
    /// ```
    pub async fn commit(&self, mut tx: Transaction<'_, DB>, events: &mut Events) -> Result<()> {
        self.enqueue(&mut tx, &*events).await?;
        // PostgreSQL answers "ok" to the commit of a failed transaction. An insert would have noticed.
        if events.is_empty() {
            self.admin.db.on(DB::raw(&mut tx)).script("check the transaction", "SELECT 1").await?;
        }
        tx.commit().await.map_err(Error::database)?;
        events.clear();
        self.admin.options.notifier.wake_local(Notice::Several);
        Ok(())
    }

    /// Stores a message from another service, unless it has been received before. Acknowledge the sender on both
    /// answers.
    ///
    /// ```
    /// use outbox::{Incoming, Receipt};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let outbox = outbox_sqlx::Outbox::new(sqlx::SqlitePool::connect("sqlite::memory:").await?);
    /// # outbox.migrate().await?;
    ///
    /// let incoming = Incoming::new("billing", "invoice-7", "billing.paid.v1", r#"{"order":7}"#);
    /// assert_eq!(outbox.receive(incoming.clone()).await?, Receipt::Accepted);
    /// assert_eq!(outbox.receive(incoming).await?, Receipt::Duplicate);
    /// # Ok(()) }
    /// ```
    pub async fn receive(&self, incoming: Incoming) -> Result<Receipt> {
        self.receive_all([incoming]).await?.pop().ok_or_else(|| Error::internal("no receipt"))
    }

    /// As [`receive`](Self::receive), for many, in this order and in one transaction. If one is invalid, none is stored.
    pub async fn receive_all(&self, messages: impl IntoIterator<Item = Incoming>) -> Result<Vec<Receipt>> {
        let Admin { db, options } = &self.admin;
        let messages: Vec<_> = messages.into_iter().collect();
        receive::receive(db, options, &messages).await.map_err(|error| migrate::explain(db, error))
    }

    /// Creates or upgrades the tables, and repairs their counters after a partial restore. Many processes may call it at
    /// once. It keeps its own record of versions, apart from the application's migrations, and needs no right to run DDL
    /// once the schema is current.
    pub async fn migrate(&self) -> Result<()> {
        migrate::migrate(&self.admin.db).await
    }

    /// What [`migrate`](Self::migrate) runs, for a migration tool of your own. It can be run more than once.
    pub fn migration_sql(&self) -> String {
        self.migration_sql_after(0)
    }

    /// As [`migration_sql`](Self::migration_sql), for tables that are at this version already.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let outbox = outbox_sqlx::Outbox::new(sqlx::SqlitePool::connect("sqlite::memory:").await?);
    /// assert!(outbox.migration_sql_after(1).starts_with("-- Version 2"));
    /// # Ok(()) }
    /// ```
    pub fn migration_sql_after(&self, version: usize) -> String {
        // The scripts have no values, and the tests render each of them.
        migrate::script(&self.admin.db, version).unwrap_or_else(|error| format!("{error}"))
    }
}

impl<DB: Backend> Store for Outbox<DB> {
    fn open(&self, relay: Uuid, timing: Timing) -> Session {
        relay::open(&self.pool, &self.admin.db, &self.admin.options, relay, timing)
    }
}

impl<DB: Backend> From<Outbox<DB>> for Admin {
    fn from(outbox: Outbox<DB>) -> Self {
        outbox.admin
    }
}

impl<DB: Backend> Deref for Outbox<DB> {
    type Target = Admin;

    fn deref(&self) -> &Admin {
        &self.admin
    }
}

impl<DB: Backend> Clone for Outbox<DB> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), admin: self.admin.clone(), headers: self.headers.clone() }
    }
}

impl<DB: Backend> std::fmt::Debug for Outbox<DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Outbox")
            .field("database", &DB::NAME)
            .field("tables", &self.admin.db.names)
            .finish_non_exhaustive()
    }
}
