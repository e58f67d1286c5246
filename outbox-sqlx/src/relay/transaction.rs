//! A handler's transaction, whose mark makes its effects happen once.

use std::{any::Any, sync::Arc};

use async_trait::async_trait;
use outbox::{
    Error,
    store::{Draft, HandlerTransaction, Mark, Wakeup},
};
use sqlx::{AssertSqlSafe, Pool, Transaction};

use super::Relay;
use crate::{
    Backend, enqueue,
    sql::{Guard, Pass, Query, Result},
    tables::packs,
};

struct Marked<DB: Backend> {
    transaction: Transaction<'static, DB>,
    relay: Arc<Relay>,
    mark: Mark,
    _turn: Option<Pass>,
}

pub(super) async fn begin<DB: Backend>(
    relay: &Arc<Relay>,
    pool: &Pool<DB>,
    mark: Mark,
) -> Result<Option<Box<dyn HandlerTransaction>>> {
    let (db, turn) = (&relay.db, relay.db.turn_to_write().await);
    let guard = Guard { relay: relay.id, limit: relay.timing.handler + relay.timing.operation };
    let begin = db.dialect.begin_handler(guard, pool.options().get_max_connections() as usize);
    let mut transaction = pool.begin_with(AssertSqlSafe(begin)).await.map_err(Error::database)?;
    // First, so that a second run waits here for the fate of the first.
    let insert = Query::new(db.dialect.insert_new("@marks (position, handler) VALUES ($1, $2)")).prepared(true);
    if db.on(DB::raw(&mut transaction)).execute(insert.bind(mark.position).bind(&*mark.handler)).await? == 0 {
        return transaction.rollback().await.map(|()| None).map_err(Error::database);
    }
    Ok(Some(Box::new(Marked { transaction, relay: relay.clone(), mark, _turn: turn })))
}

#[async_trait]
impl<DB: Backend> HandlerTransaction for Marked<DB> {
    fn as_any(&mut self) -> &mut (dyn Any + Send) {
        &mut self.transaction
    }

    async fn commit(mut self: Box<Self>, events: Vec<Draft>) -> Result<()> {
        let Mark { lane, token, position, handler } = &self.mark;
        let mut executor = self.relay.db.on(DB::raw(&mut self.transaction));
        // After an error that the handler swallowed, a commit would roll back and still answer "ok". And once the
        // lease is another's, the mark of the run that counted may have been pruned.
        let sql = "SELECT 1 FROM @marks WHERE position = $1 AND handler = $2
                   AND $6 = (
                   SELECT token FROM @lanes WHERE lane IN ($3, $4) AND subscriber = $5 ORDER BY lane DESC LIMIT 1)";
        let check = Query::new(sql).bind(*position).bind(&**handler);
        let check = check.bind(lane.lane).bind(packs::LANE).bind(&*lane.subscriber).bind(*token);
        if executor.fetch(vec![check], |_| Ok(())).await?.is_empty() {
            return Err(Error::database("the handler's transaction was rolled back under it, or its lease was lost"));
        }
        enqueue::insert(&mut executor, &self.relay.options.bell, &events).await?;
        self.transaction.commit().await.map_err(Error::database)?;
        if !events.is_empty() {
            self.relay.options.bell.ring(Wakeup::now);
        }
        Ok(())
    }

    async fn rollback(self: Box<Self>) {
        // If this fails the connection is broken, and the server rolls back.
        let _ = self.transaction.rollback().await;
    }
}
