//! Getting connections, and ending their use.
//!
//! # Invariants
//!
//! - A connection that is dropped in a transaction, in mid-statement or after an error is closed, never reused. So a
//!   connection to a server that has become read-only leaves the pool at its first use.
//! - No statement can be split between server processes by a pooler. It is sent as one message, or inside a
//!   transaction, unless the connection is known to be direct. It is kept prepared only on a connection that is
//!   direct, or on which the application keeps its own.

use std::{
    borrow::Cow,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use outbox::{Error, ErrorKind};
use sqlx::Pool;

use super::{
    dialect::{Abilities, Dialect, Guard},
    driver::{Driver, sibling},
    errors::{Result, from_driver},
    executor::{Executor, Scope},
    gate::{Gate, Pass},
    names::Names,
    own_pool::OwnPool,
    pool::{Connector, Pooled, Raw, Setup},
    row::{FromCell, FromRow},
    template::{Query, Rendered},
};

/// One outbox's tables, and a pool to reach them by.
#[derive(Clone)]
pub struct Db {
    pub dialect: &'static dyn Dialect,
    pub names: Arc<Names>,
    pool: Arc<dyn Connector>,
    guard: Option<Guard>,
    gate: Gate,
    /// Set once a connection could not keep a statement, so that the next ones need not be asked.
    pub(super) keeps_no_statements: Arc<AtomicBool>,
}

impl Db {
    pub fn new<DB: Driver>(mut pool: Pool<DB>) -> Self {
        if let Some(options) = DB::lossless(&pool.connect_options()) {
            pool = sibling(&pool, |same| same);
            pool.set_connect_options(options);
        }
        Self {
            dialect: DB::DIALECT,
            names: Arc::default(),
            pool: Arc::new(pool),
            guard: None,
            gate: Gate::new(),
            keeps_no_statements: Arc::default(),
        }
    }

    /// The same tables, over one of a relay's own pools.
    pub fn for_relay<DB: Driver>(&self, pool: Arc<OwnPool<DB>>, guard: Guard) -> Self {
        Self { pool, guard: Some(guard), keeps_no_statements: Arc::default(), ..self.clone() }
    }

    /// The same, with another limit on a relay's transactions.
    pub fn limited_to(&self, limit: Duration) -> Self {
        Self { guard: self.guard.map(|guard| Guard { limit, ..guard }), ..self.clone() }
    }

    pub fn can(&self) -> Abilities {
        self.dialect.abilities()
    }

    /// Waits for this process's turn to write, where the database has one writer.
    pub async fn turn_to_write(&self) -> Option<Pass> {
        if self.can().has_one_writer { Some(self.gate.enter().await) } else { None }
    }

    fn wrap(&self, pooled: sqlx::Result<Box<dyn Pooled>>, pass: Option<Pass>) -> Result<Conn> {
        let pooled = Some(pooled.map_err(from_driver)?);
        Ok(Conn { db: self.clone(), pooled, in_transaction: false, is_tuned: false, is_unclean: false, _pass: pass })
    }

    /// For reads that are each a transaction of their own.
    pub async fn connect(&self) -> Result<Conn> {
        loop {
            let mut conn = self.wrap(self.pool.acquire().await, None)?;
            let (Some(guard), Some(setup)) = (self.guard, conn.setup().copied()) else { return Ok(conn) };
            let setup = if setup == Setup::New { conn.set_up(guard).await? } else { setup };
            conn.is_tuned = setup == Setup::Tuned(guard.limit);
            if conn.is_tuned || setup == Setup::Plain {
                return Ok(conn);
            }
            // Its limit cannot be raised again, since the application's own is no longer known.
            conn.is_unclean = true;
        }
    }

    /// A connection on which single statements are as safe as a relay's transactions, if the database gives one.
    pub async fn connect_if_tuned(&self) -> Result<Option<Conn>> {
        if !self.can().chains_writes {
            return Ok(None);
        }
        Ok(Some(self.connect().await?).filter(|conn| conn.is_tuned))
    }

    pub async fn begin(&self) -> Result<Conn> {
        self.begin_by(|is_tuned| if is_tuned { "BEGIN".into() } else { self.dialect.begin(self.guard) }).await
    }

    pub async fn begin_with(&self, template: String) -> Result<Conn> {
        self.begin_by(|_| template).await
    }

    /// `template` is told whether the session is tuned.
    async fn begin_by(&self, template: impl FnOnce(bool) -> String) -> Result<Conn> {
        if let Some(pass) = self.turn_to_write().await {
            // An in-memory database would go with a discarded connection, so this leaves the rollback to sqlx.
            return self.wrap(self.pool.begin(template(false)).await, Some(pass));
        }
        let mut conn = self.connect().await?;
        conn.in_transaction = true;
        conn.script("begin", template(conn.is_tuned)).await?;
        Ok(conn)
    }

    /// For reads that need the plans and the isolation level of a relay's transaction. End it with `commit`.
    pub async fn read(&self) -> Result<Conn> {
        // With one writer, a transaction would take the write lock.
        if self.can().has_one_writer {
            return self.connect().await;
        }
        match self.connect_if_tuned().await? {
            Some(conn) => Ok(conn),
            None => self.begin().await,
        }
    }

    /// Runs statements in a transaction of the application's.
    pub fn on<'a>(&'a self, raw: &'a mut dyn Raw) -> Executor<'a> {
        Executor { db: self, raw, scope: Scope::Foreign, is_unclean: None }
    }

    /// The SQL of a template that has no values.
    pub fn render(&self, name: &'static str, template: impl Into<Cow<'static, str>>) -> Result<String> {
        let mut rendered = Rendered::default();
        self.render_into(Query::new(name, template), &mut rendered).map(|()| rendered.sql)
    }

    pub(super) fn render_into(&self, query: Query, rendered: &mut Rendered) -> Result<()> {
        let (name, start) = (query.name, rendered.sql.len());
        query.render(self.dialect.spelling(), &self.names, rendered)?;
        tracing::trace!(target: "outbox_sqlx::sql", name, sql = &rendered.sql[start..]);
        Ok(())
    }
}

/// A pooled connection.
pub struct Conn {
    pub db: Db,
    pooled: Option<Box<dyn Pooled>>,
    in_transaction: bool,
    is_tuned: bool,
    is_unclean: bool,
    _pass: Option<Pass>,
}

impl Conn {
    fn setup(&mut self) -> Option<&mut Setup> {
        self.pooled.as_mut()?.setup()
    }

    async fn set_up(&mut self, guard: Guard) -> Result<Setup> {
        let mut setup = Setup::Plain;
        // A pooler would pass the session's settings on to other clients.
        if let Some(template) = self.db.dialect.tune_session(guard)
            && self.executor()?.is_direct().await?
        {
            self.script("set up a relay's session", template).await?;
            setup = Setup::Tuned(guard.limit);
        }
        self.setup().into_iter().for_each(|noted| *noted = setup);
        Ok(setup)
    }

    pub fn executor(&mut self) -> Result<Executor<'_>> {
        let raw = self.pooled.as_mut().ok_or_else(|| Error::internal("the connection is gone"))?.raw();
        let scope = match (self.is_tuned, self.in_transaction) {
            (true, _) => Scope::Tuned,
            (false, true) => Scope::Own,
            (false, false) => Scope::None,
        };
        Ok(Executor { db: &self.db, raw, scope, is_unclean: Some(&mut self.is_unclean) })
    }

    pub async fn script(&mut self, name: &'static str, template: impl Into<Cow<'static, str>>) -> Result<()> {
        self.executor()?.script(name, template).await
    }

    pub async fn execute(&mut self, query: Query) -> Result<u64> {
        self.executor()?.execute(query).await
    }

    /// Runs writes that do not depend on each other, in one round trip where the database allows it.
    pub async fn execute_all(&mut self, writes: Vec<Query>) -> Result<()> {
        self.executor()?.run(writes).await.map(drop)
    }

    /// Runs a query that selects `@columns`.
    pub async fn fetch<R: FromRow>(&mut self, query: Query) -> Result<Vec<R>> {
        self.write_and_fetch(Vec::new(), query).await
    }

    /// As [`execute_all`](Self::execute_all), followed by [`fetch`](Self::fetch).
    pub async fn write_and_fetch<R: FromRow>(&mut self, writes: Vec<Query>, query: Query) -> Result<Vec<R>> {
        self.executor()?.write_and_fetch(writes, query).await
    }

    pub async fn fetch_first<R: FromRow>(&mut self, query: Query) -> Result<Option<R>> {
        Ok(self.fetch(query).await?.into_iter().next())
    }

    /// For a query on the rows that `migrate` makes.
    pub async fn fetch_one<R: FromRow>(&mut self, query: Query) -> Result<R> {
        self.fetch_first(query).await?.ok_or_else(Self::rows_are_missing)
    }

    pub fn rows_are_missing() -> Error {
        Error::Schema("the outbox's own rows are missing: run `outbox migrate`, or call `Outbox::migrate`".into())
    }

    /// Runs a query that selects one column.
    pub async fn fetch_values<T: FromCell>(&mut self, query: Query) -> Result<Vec<T>> {
        self.executor()?.fetch_values(query).await
    }

    pub async fn fetch_value<T: FromCell>(&mut self, query: Query) -> Result<Option<T>> {
        Ok(self.fetch_values(query).await?.into_iter().next())
    }

    /// Fails if the server said that it is read-only. It may be a former primary, whose data is stale.
    pub fn refuse_if_read_only(&mut self, is_read_only: bool) -> Result<()> {
        if !is_read_only {
            return Ok(());
        }
        self.is_unclean = true;
        Err(Error::fault(ErrorKind::Unavailable, "the server is read-only"))
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.in_transaction {
            self.script("commit", self.db.dialect.commit(self.db.guard)).await?;
        }
        match self.pooled.take() {
            Some(pooled) => pooled.commit().await.map_err(from_driver),
            None => Ok(()),
        }
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        let must_close = (self.in_transaction || self.is_unclean) && !self.db.can().has_one_writer;
        match self.pooled.take() {
            Some(pooled) if must_close => pooled.discard(),
            Some(pooled) => pooled.release(),
            None => {}
        }
    }
}
