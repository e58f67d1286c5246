//! Getting connections, and running queries on them.
//!
//! # Invariants
//!
//! - A connection that is dropped in a transaction, in mid-statement or after an error is closed, never reused. So a
//!   connection to a server that has become read-only leaves the pool at its first use.
//! - No statement can be split between server processes by a pooler. It is sent as one message, or inside a
//!   transaction. It is kept prepared only on a connection that is direct, or on which the application keeps its own.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use outbox::{Error, ErrorKind};
use sqlx::Pool;

use super::{
    dialect::{Abilities, Dialect, Guard},
    driver::{Driver, sibling},
    errors::{Result, from_driver},
    gate::{Gate, Pass},
    names::Names,
    pool::{Connector, Pooled, Raw, Reply, Statement},
    row::{FromCell, FromRow, RowReader, column_list},
    template::{Planning, Query, Rendered},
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
    keeps_no_statements: Arc<AtomicBool>,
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
    pub fn for_relay<DB: Driver>(&self, pool: Pool<DB>, guard: Guard) -> Self {
        Self { pool: Arc::new(pool), guard: Some(guard), keeps_no_statements: Arc::default(), ..self.clone() }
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
        Ok(Conn { db: self.clone(), pooled, in_transaction: false, is_unclean: false, _pass: pass })
    }

    /// For reads that are each a transaction of their own.
    pub async fn connect(&self) -> Result<Conn> {
        self.wrap(self.pool.acquire().await, None)
    }

    pub async fn begin(&self) -> Result<Conn> {
        self.begin_with(self.dialect.begin(self.guard)).await
    }

    pub async fn begin_with(&self, template: String) -> Result<Conn> {
        if let Some(pass) = self.turn_to_write().await {
            // An in-memory database would go with a discarded connection, so this leaves the rollback to sqlx.
            return self.wrap(self.pool.begin(template).await, Some(pass));
        }
        let mut conn = self.connect().await?;
        conn.in_transaction = true;
        conn.script("begin", template).await?;
        Ok(conn)
    }

    /// For reads that need the plans and the isolation level of a relay's transaction. End it with `commit`.
    pub async fn read(&self) -> Result<Conn> {
        // With one writer, a transaction would take the write lock.
        if self.can().has_one_writer { self.connect().await } else { self.begin().await }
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

    fn render_into(&self, query: Query, rendered: &mut Rendered) -> Result<()> {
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
    is_unclean: bool,
    _pass: Option<Pass>,
}

impl Conn {
    pub fn executor(&mut self) -> Result<Executor<'_>> {
        let raw = self.pooled.as_mut().ok_or_else(|| Error::internal("the connection is gone"))?.raw();
        let scope = if self.in_transaction { Scope::Own } else { Scope::None };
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
    pub async fn write_and_fetch<R: FromRow>(&mut self, mut writes: Vec<Query>, query: Query) -> Result<Vec<R>> {
        if query.is_idle() {
            return self.execute_all(writes).await.map(|()| Vec::new());
        }
        writes.push(query.define("columns", column_list::<R>()));
        let rows = self.executor()?.run(writes).await?.rows;
        rows.into_iter().map(|cells| R::read(&mut RowReader::new(&*cells))).collect()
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
        if (self.in_transaction || self.is_unclean)
            && !self.db.can().has_one_writer
            && let Some(pooled) = self.pooled.take()
        {
            pooled.discard();
        }
    }
}

/// Which transaction a statement runs in.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    None,
    /// One that the toolkit began, whose settings make a kept plan safe.
    Own,
    Foreign,
}

/// Renders and runs queries.
pub struct Executor<'a> {
    pub db: &'a Db,
    raw: &'a mut dyn Raw,
    scope: Scope,
    is_unclean: Option<&'a mut bool>,
}

impl Executor<'_> {
    pub async fn script(&mut self, name: &'static str, template: impl Into<Cow<'static, str>>) -> Result<()> {
        self.rendered_script(self.db.render(name, template)?).await
    }

    pub async fn rendered_script(&mut self, sql: String) -> Result<()> {
        if !sql.trim().is_empty() {
            self.mark_unclean(true);
            self.raw.script(sql).await.map_err(from_driver)?;
            self.mark_unclean(false);
        }
        Ok(())
    }

    pub async fn execute(&mut self, query: Query) -> Result<u64> {
        Ok(self.run(vec![query]).await?.affected)
    }

    pub async fn fetch_values<T: FromCell>(&mut self, query: Query) -> Result<Vec<T>> {
        let (name, rows) = (query.name, self.run(vec![query]).await?.rows);
        rows.into_iter().map(|cells| RowReader::new(&*cells).next(name)).collect()
    }

    fn mark_unclean(&mut self, is_unclean: bool) {
        if let Some(mark) = &mut self.is_unclean {
            **mark = is_unclean;
        }
    }

    /// Gives the reply to the last query.
    async fn run(&mut self, mut queries: Vec<Query>) -> Result<Reply> {
        queries.retain(|query| !query.is_idle());
        let (chains_writes, last) = (self.db.can().chains_writes, queries.len().saturating_sub(1));
        let (mut chained, mut reply) = (Vec::new(), Reply::default());
        for (index, query) in queries.into_iter().enumerate() {
            let (name, expected) = (query.name, query.expected_rows);
            if !chains_writes {
                reply = self.send_in_packets(query).await?;
            } else if expected.is_some() {
                // The database counts only the rows of a statement's main part.
                reply = self.send(Vec::new(), query).await?;
            } else if index == last {
                return self.send(chained, query).await;
            } else {
                chained.push(query);
            }
            if let Some(expected) = expected.filter(|&expected| expected != reply.affected) {
                return Err(Error::Schema(format!(
                    "the statement to {name} changed {} rows, not {expected}: look for a trigger, a rule or a policy on \
                     the outbox's tables",
                    reply.affected
                )));
            }
        }
        match chained.pop() {
            Some(query) => self.send(chained, query).await,
            None => Ok(reply),
        }
    }

    async fn send_in_packets(&mut self, query: Query) -> Result<Reply> {
        let (mut next, mut reply) = (Some(query), Reply::default());
        while let Some(mut query) = next {
            next = query.split_off();
            let part = self.send(Vec::new(), query).await?;
            reply.rows.extend(part.rows);
            reply.affected += part.affected;
        }
        Ok(reply)
    }

    /// Sends one statement, which has `chained` as its `WITH` clauses.
    async fn send(&mut self, chained: Vec<Query>, query: Query) -> Result<Reply> {
        let can = self.db.can();
        let is_inline = can.may_be_pooled && query.planning == Planning::Inline;
        let may_be_kept = match query.planning {
            Planning::Usual => self.scope == Scope::Own || !can.keeps_plans,
            Planning::Kept | Planning::Inline => true,
            Planning::Once => false,
        };
        let mut rendered = Rendered { is_inline, ..Rendered::default() };
        for (index, query) in chained.into_iter().enumerate() {
            rendered.sql += &format!("{} write{index} AS (", if index == 0 { "WITH" } else { "," });
            self.db.render_into(query, &mut rendered)?;
            rendered.sql += ") ";
        }
        self.db.render_into(query, &mut rendered)?;
        self.mark_unclean(true);
        let reply = match is_inline {
            true => self.raw.script(rendered.sql).await,
            false => self.send_prepared(rendered, may_be_kept).await,
        };
        reply.map_err(from_driver).inspect(|_| self.mark_unclean(false))
    }

    async fn send_prepared(&mut self, rendered: Rendered, may_be_kept: bool) -> sqlx::Result<Reply> {
        let mut statement = Statement { sql: rendered.sql, values: rendered.values, is_kept: may_be_kept };
        if !self.db.can().may_be_pooled {
            return self.raw.run(statement).await;
        }
        let is_first_kept = may_be_kept && !self.raw.has_kept_statements();
        if is_first_kept {
            statement.is_kept = !self.db.keeps_no_statements.load(Relaxed) && self.is_direct().await?;
        }
        if self.scope == Scope::None {
            self.raw.script("BEGIN; SET LOCAL row_security = off".into()).await?;
        }
        let reply = self.raw.run(statement).await?;
        if self.scope == Scope::None {
            self.raw.script("COMMIT".into()).await?;
        }
        if is_first_kept && !self.raw.has_kept_statements() {
            self.db.keeps_no_statements.store(true, Relaxed);
        }
        Ok(reply)
    }

    async fn is_direct(&mut self) -> sqlx::Result<bool> {
        Ok(!self.raw.script(self.db.dialect.is_direct().into()).await?.rows.is_empty())
    }
}
