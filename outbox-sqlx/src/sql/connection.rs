use std::sync::Arc;

use outbox::Error;
use sqlx::Pool;

use super::{
    Batch, Dialect, Driver, Guard, Names, Query, Raw, Reply, Result, Row, Statement,
    driver::{Connector, Pooled},
    gate::{Gate, Pass},
};

/// One outbox's tables, and a pool to reach them by.
#[derive(Clone)]
pub struct Db {
    pub dialect: &'static dyn Dialect,
    pub names: Arc<Names>,
    pool: Arc<dyn Connector>,
    guard: Option<Guard>,
    gate: Gate,
}

impl Db {
    pub fn new<DB: Driver>(pool: Pool<DB>) -> Self {
        Self { dialect: DB::DIALECT, names: Arc::default(), pool: Arc::new(pool), guard: None, gate: Gate::new() }
    }

    /// The same tables, over a relay's own pool.
    pub fn for_relay<DB: Driver>(&self, pool: Pool<DB>, guard: Guard) -> Self {
        Self { pool: Arc::new(pool), guard: Some(guard), ..self.clone() }
    }

    pub fn is_relays(&self) -> bool {
        self.guard.is_some()
    }

    /// Waits for this process's turn to write, where the database has one writer.
    pub async fn turn_to_write(&self) -> Option<Pass> {
        if self.dialect.has_one_writer() { Some(self.gate.enter().await) } else { None }
    }

    fn wrap(&self, pooled: sqlx::Result<Box<dyn Pooled>>, pass: Option<Pass>) -> Result<Conn> {
        let pooled = Some(pooled.map_err(Error::database)?);
        Ok(Conn { db: self.clone(), pooled, in_transaction: false, busy: false, _pass: pass })
    }

    /// For statements that commit one by one.
    pub async fn connect(&self) -> Result<Conn> {
        self.wrap(self.pool.acquire().await, None)
    }

    pub async fn begin(&self) -> Result<Conn> {
        self.begin_with(self.dialect.begin(self.guard)).await
    }

    pub async fn begin_with(&self, sql: String) -> Result<Conn> {
        if let Some(pass) = self.turn_to_write().await {
            // An in-memory database would go with a discarded connection, so this leaves the rollback to sqlx.
            return self.wrap(self.pool.begin(sql).await, Some(pass));
        }
        let mut conn = self.connect().await?;
        conn.in_transaction = true;
        conn.script(sql).await?;
        Ok(conn)
    }

    /// For reads that need the plans of a relay's transaction. End it with `commit`.
    pub async fn read(&self) -> Result<Conn> {
        if self.dialect.caches_plans() { self.begin().await } else { self.connect().await }
    }

    /// Runs statements on a connection of the application's.
    pub fn on<'a>(&'a self, raw: &'a mut dyn Raw) -> Executor<'a> {
        Executor { db: self, raw, busy: None, tuned: false }
    }

    pub fn render(&self, template: String) -> String {
        let mut statement = Statement::default();
        Query::new(template).render(self.dialect, &self.names, &mut statement);
        statement.sql
    }

    /// Inserts the batch; on a duplicate `key`, adds to the columns `add` and replaces the columns `replace`.
    pub fn upsert(&self, table: &str, key: &str, batch: Batch, add: &[&str], replace: &[&str]) -> Query {
        Query::new(self.upsert_sql(table, key, &batch, add, replace)).batch(batch)
    }

    pub fn upsert_sql(&self, table: &str, key: &str, batch: &Batch, add: &[&str], replace: &[&str]) -> String {
        let (columns, conflict) = (batch.names(), self.dialect.on_conflict(table, key, add, replace));
        format!("INSERT INTO {table} ({}) SELECT b.{} FROM @batch {conflict}", columns.join(", "), columns.join(", b."))
    }

    /// Deletes the rows that equal one of the batch's in all of its columns.
    pub fn delete(&self, table: &str, batch: Batch) -> Query {
        let on: Vec<_> = batch.names().iter().map(|column| format!("t.{column} = b.{column}")).collect();
        Query::new(self.dialect.delete(table, &on.join(" AND "))).batch(batch)
    }
}

/// A pooled connection. One that is dropped in a transaction or in mid-statement is closed, never reused.
pub struct Conn {
    pub db: Db,
    pooled: Option<Box<dyn Pooled>>,
    in_transaction: bool,
    busy: bool,
    _pass: Option<Pass>,
}

impl Conn {
    pub fn executor(&mut self) -> Result<Executor<'_>> {
        let raw = self.pooled.as_mut().ok_or_else(|| Error::database("the connection is gone"))?.raw();
        Ok(Executor { db: &self.db, raw, busy: Some(&mut self.busy), tuned: self.in_transaction })
    }

    pub async fn script(&mut self, sql: String) -> Result<()> {
        self.executor()?.script(sql).await
    }

    pub async fn execute(&mut self, query: Query) -> Result<u64> {
        self.executor()?.execute(query).await
    }

    pub async fn fetch<T>(&mut self, query: Query, read: impl FnMut(&mut Row<'_>) -> Result<T>) -> Result<Vec<T>> {
        self.executor()?.fetch(vec![query], read).await
    }

    pub async fn fetch_first<T>(
        &mut self,
        query: Query,
        read: impl FnMut(&mut Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.fetch(query, read).await?.into_iter().next())
    }

    pub async fn fetch_one<T>(&mut self, query: Query, read: impl FnMut(&mut Row<'_>) -> Result<T>) -> Result<T> {
        self.fetch_first(query, read)
            .await?
            .ok_or_else(|| Error::Schema("the outbox's own rows are missing: restore them".into()))
    }

    /// Runs writes that do not depend on each other, in one round trip where the database allows it.
    pub async fn execute_all(&mut self, writes: Vec<Query>) -> Result<()> {
        self.executor()?.fetch(writes, |_| Ok(())).await.map(drop)
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.in_transaction {
            self.script(self.db.dialect.commit(self.db.guard).into()).await?;
        }
        match self.pooled.take() {
            Some(pooled) => pooled.commit().await.map_err(Error::database),
            None => Ok(()),
        }
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        let unclean = (self.in_transaction || self.busy) && !self.db.dialect.has_one_writer();
        if let Some(pooled) = self.pooled.take().filter(|_| unclean) {
            pooled.discard();
        }
    }
}

/// Renders and runs queries.
pub struct Executor<'a> {
    pub db: &'a Db,
    raw: &'a mut dyn Raw,
    busy: Option<&'a mut bool>,
    /// Whether the planner's settings make a cached plan safe.
    tuned: bool,
}

impl Executor<'_> {
    fn set_busy(&mut self, now: bool) {
        self.busy.iter_mut().for_each(|busy| **busy = now);
    }

    pub async fn script(&mut self, sql: String) -> Result<()> {
        self.set_busy(true);
        let outcome = self.raw.script(sql).await;
        self.set_busy(false);
        outcome.map_err(Error::database)
    }

    /// Gives the reply to the last.
    async fn run(&mut self, mut queries: Vec<Query>) -> Result<Reply> {
        let (dialect, mut reply) = (self.db.dialect, Reply::default());
        if dialect.combines() {
            let Some(last) = queries.pop() else { return Ok(reply) };
            let mut clauses = Statement::default();
            for (index, query) in queries.into_iter().enumerate() {
                clauses.sql += &format!("{} w{index} AS (", if index == 0 { "WITH" } else { "," });
                query.render(dialect, &self.db.names, &mut clauses);
                clauses.sql += ") ";
            }
            return self.send(clauses, last).await;
        }
        for query in queries {
            let mut next = Some(query);
            reply = Reply::default();
            while let Some(mut query) = next {
                next = query.split_off();
                let part = self.send(Statement::default(), query).await?;
                reply.rows.extend(part.rows);
                reply.affected += part.affected;
            }
        }
        Ok(reply)
    }

    /// Ends the statement with this query, and sends it.
    async fn send(&mut self, mut statement: Statement, query: Query) -> Result<Reply> {
        statement.prepared = query.prepared.unwrap_or(self.tuned || !self.db.dialect.caches_plans());
        query.render(self.db.dialect, &self.db.names, &mut statement);
        self.set_busy(true);
        let outcome = self.raw.run(statement).await;
        self.set_busy(false);
        outcome.map_err(Error::database)
    }

    pub async fn execute(&mut self, query: Query) -> Result<u64> {
        if query.is_idle() { Ok(0) } else { Ok(self.run(vec![query]).await?.affected) }
    }

    /// Runs queries of which only the last gives rows.
    pub async fn fetch<T>(
        &mut self,
        mut queries: Vec<Query>,
        mut read: impl FnMut(&mut Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        queries.retain(|query| !query.is_idle());
        self.run(queries).await?.rows.into_iter().map(|cells| read(&mut Row::new(&*cells))).collect()
    }
}
