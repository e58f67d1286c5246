//! A handler's transaction, whose mark makes its effects happen once.

use std::{any::Any, sync::Arc};

use async_trait::async_trait;
use outbox::{
    Error, ErrorKind,
    store::{Draft, HandlerTransaction, Mark, Transactions, Wakeup},
};
use sqlx::{AssertSqlSafe, Transaction};
use tokio::sync::OnceCell;

use super::{
    context::Context,
    pools::{HandlerSlot, Pools},
};
use crate::{
    enqueue,
    sql::{Backend, Db, Guard, Pass, Planning, Query, Result, from_driver},
    tables::{lanes, marks},
};

pub struct HandlerTransactions<DB: Backend> {
    context: Arc<Context>,
    pools: Arc<Pools<DB>>,
    /// The tables under names that a handler cannot change the meaning of.
    db: OnceCell<Db>,
}

impl<DB: Backend> HandlerTransactions<DB> {
    pub fn new(context: Arc<Context>, pools: Arc<Pools<DB>>) -> Self {
        Self { context, pools, db: OnceCell::new() }
    }

    async fn qualified_db(&self, connection: &mut DB::Connection) -> Result<Db> {
        let mut db = self.context.db.clone();
        if let (None, Some(sql)) = (&db.names.schema, db.dialect.current_database()) {
            let names: Vec<String> =
                db.on(DB::raw(connection)).fetch_values(Query::new("name the database", sql)).await?;
            // A name that cannot go into SQL as it is leaves the tables unqualified.
            let _ = Arc::make_mut(&mut db.names).set_schema(names.first().map_or("", String::as_str));
        }
        Ok(db)
    }
}

/// Unless it is marked as ended, dropping it closes its connection, on which a statement may still be running.
struct SlotGuard<DB: Backend> {
    slot: Option<HandlerSlot<DB>>,
    pools: Arc<Pools<DB>>,
    has_ended: bool,
}

impl<DB: Backend> Drop for SlotGuard<DB> {
    fn drop(&mut self) {
        let Some(slot) = self.slot.take() else { return };
        if !self.has_ended {
            // The call itself marks the pool as closed. Its connection is then closed when it comes back.
            drop(slot.pool.close());
        }
        self.pools.return_handler_slot(slot);
    }
}

struct Marked<DB: Backend> {
    // The guard is dropped before the transaction, so that the pool is closed by the time that the connection returns.
    guard: SlotGuard<DB>,
    transaction: Transaction<'static, DB>,
    context: Arc<Context>,
    db: Db,
    mark: Mark,
    _turn_to_write: Option<Pass>,
}

#[async_trait]
impl<DB: Backend> Transactions for HandlerTransactions<DB> {
    async fn begin(&self, mark: Mark) -> Result<Option<Box<dyn HandlerTransaction>>> {
        let Context { id, db, timing, .. } = &*self.context;
        let turn_to_write = db.turn_to_write().await;
        let slot = self.pools.take_handler_slot();
        let (pool, number) = (slot.pool.clone(), slot.number);
        let guard = SlotGuard { slot: Some(slot), pools: self.pools.clone(), has_ended: false };
        let begin = db.dialect.begin_handler(Guard { relay: *id, limit: timing.handler + timing.operation }, number);
        let begin = self.db.get().unwrap_or(db).render("begin a handler's transaction", begin)?;
        let mut transaction = pool.begin_with(AssertSqlSafe(begin)).await.map_err(from_driver)?;
        let db = self.db.get_or_try_init(|| self.qualified_db(&mut transaction)).await?.clone();
        let context = self.context.clone();
        let mut marked = Box::new(Marked { guard, transaction, context, db, mark, _turn_to_write: turn_to_write });
        // The mark comes first, so that a second run waits here for the fate of the first.
        if marked.db.on(DB::raw(&mut marked.transaction)).execute(marks::insert(&marked.mark)).await? == 0 {
            marked.rollback().await;
            return Ok(None);
        }
        Ok(Some(marked))
    }
}

impl<DB: Backend> Marked<DB> {
    /// Checks that the transaction may commit, and enqueues the handler's events in it.
    async fn prepare(&mut self, events: &[Draft]) -> Result<()> {
        // After an error that the handler swallowed, a commit would roll back and still answer "ok". And once the lease is
        // another's, the mark of the run that counted may have been pruned.
        let check = Query::new(
            "check a handler's transaction",
            "@own_settings SELECT CASE WHEN $3 = @holder AND NOT (@is_read_only) THEN 1 ELSE 0 END
             FROM @marks WHERE position = $1 AND handler = $2 @then",
        );
        let Mark { lane, token, position, handler } = &self.mark;
        let check = (check.define("holder", lanes::lease_holder("$4", "$5")))
            .define("then", if events.is_empty() { "@handlers_settings" } else { "" })
            .bind(*position)
            .bind(marks::name(&lane.subscriber, handler))
            .bind(*token)
            .bind(lane.number)
            .bind(&*lane.subscriber);
        let mut executor = self.db.on(DB::raw(&mut self.transaction));
        match executor.fetch_values(check.planning(Planning::Inline)).await?.first() {
            Some(true) => {}
            Some(false) => {
                return Err(Error::fault(ErrorKind::LeaseLost, "the lease was lost before the handler's commit"));
            }
            None => {
                return Err(Error::fault(ErrorKind::Conflict, "the handler's transaction was rolled back under it"));
            }
        }
        if !events.is_empty() {
            enqueue::insert(&mut executor, &self.context.options.notifier, events).await?;
            // Deferred triggers run at the commit, and must see what the handler set.
            executor.script("give a handler's settings back", "@handlers_settings").await?;
        }
        Ok(())
    }
}

#[async_trait]
impl<DB: Backend> HandlerTransaction for Marked<DB> {
    fn as_any(&mut self) -> &mut (dyn Any + Send) {
        &mut self.transaction
    }

    async fn commit(mut self: Box<Self>, events: Vec<Draft>) -> Result<()> {
        self.prepare(&events).await?;
        self.transaction.commit().await.map_err(from_driver)?;
        self.guard.has_ended = true;
        if !events.is_empty() {
            self.context.options.notifier.wake_local(Wakeup::route_now);
        }
        Ok(())
    }

    async fn rollback(mut self: Box<Self>) {
        // If this fails the connection is closed, and the server rolls back.
        self.guard.has_ended = self.transaction.rollback().await.is_ok();
    }
}
