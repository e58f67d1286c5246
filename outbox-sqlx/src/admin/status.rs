use std::collections::BTreeSet;

use outbox::store::{LaneState, Status, SubscriberStatus};

use super::Admin;
use crate::{
    migrate,
    sql::{Conn, Db, Query, Result, span},
    tables::{messages, roster},
};

impl Admin {
    /// Counts what is pending, stuck, waiting and dead. Its cost grows with the lanes and the unrouted messages, not
    /// with what is retained.
    pub async fn status(&self) -> Result<Status> {
        read(&self.db).await.map_err(|error| migrate::explain(&self.db, error))
    }
}

/// Reads in the direction in which messages move, so that one on its way is never missed.
pub async fn read(db: &Db) -> Result<Status> {
    let (mut conn, mut status) = (db.connect().await?, Status::default());
    let now = unrouted(&mut conn, &mut status).await?;
    let (roster, silent) = roster::read(&mut conn).await?;
    let live = || roster.members.iter().filter(|member| !silent.contains(&member.id));
    status.relays = live().count() as u64;
    for (name, known) in &roster.topology.subscribers {
        let mut subscriber = SubscriberStatus::default();
        (subscriber.name, subscriber.paused) = (name.clone(), known.paused);
        subscriber.handlers =
            known.open().map(|open| open.handler.clone()).collect::<BTreeSet<_>>().into_iter().collect();
        subscriber.relays = live().filter(|member| roster.topology.runs(&member.manifest, name)).count() as u64;
        status.subscribers.push(subscriber);
    }

    let sum = |value: &str| db.dialect.cast(&format!("sum({value})"), "bigint");
    let count = |condition: String| sum(&format!("CASE WHEN {condition} THEN 1 ELSE 0 END"));
    let lanes = format!(
        "SELECT subscriber, {}, {}, {}, 0, min(CASE WHEN pending > 0 THEN head END) FROM @lanes {} GROUP BY subscriber",
        sum("pending"),
        count(format!("state = {}", LaneState::Retrying as i64)),
        count(format!("state IN ({}, {})", LaneState::Held as i64, LaneState::Blocked as i64)),
        db.dialect.hint("due"),
    );
    let letters = format!(
        "SELECT subscriber, {}, 0, 0, {}, NULL FROM @letters GROUP BY subscriber",
        sum("replaying"),
        sum("1 - replaying")
    );
    // One snapshot, since a replay moves work from one table to the other and back.
    let query = Query::new(format!("{lanes} UNION ALL {letters}"));
    let rows = conn.fetch(query, |row| {
        Ok((row.text()?, [row.count()?, row.count()?, row.count()?, row.count()?], row.maybe_int()?))
    });
    for (name, [pending, retrying, held, dead], head) in rows.await? {
        let Some(subscriber) = status.subscribers.iter_mut().find(|subscriber| subscriber.name == name) else {
            continue;
        };
        (subscriber.pending, subscriber.dead) = (subscriber.pending + pending, subscriber.dead + dead);
        (subscriber.retrying, subscriber.held) = (subscriber.retrying + retrying, subscriber.held + held);
        if let Some(head) = head {
            let oldest = Query::new(
                "SELECT ready_at FROM @messages WHERE position <> 0 AND position >= $1 ORDER BY position LIMIT 1",
            );
            subscriber.oldest_pending_age =
                conn.fetch_first(oldest.bind(head), |row| Ok(span(now - row.int()?))).await?;
        }
    }
    Ok(status)
}

/// Fills in what is not in a lane, and gives the time.
async fn unrouted(conn: &mut Conn, status: &mut Status) -> Result<i64> {
    let ((due, now), ready_at) = (conn.db.dialect.due(), messages::ready_at(&conn.db));
    let outbox = format!("@outbox t {} WHERE seq > 0 AND {due}", conn.db.dialect.hint("due"));
    // Without statistics, a planner takes a range with two ends to be narrow, and so reads no retained message.
    let (most, order) = (i64::MAX, conn.db.dialect.undelayed_order());
    let sql = format!(
        "SELECT @now, (SELECT count(*) FROM {outbox} IS NULL), (SELECT count(*) FROM {outbox} <= {now}),
            (SELECT count(*) FROM {outbox} > {now}), (SELECT count(*) FROM @messages WHERE position BETWEEN -{most} AND -1),
            (SELECT {ready_at} FROM {outbox} IS NULL ORDER BY {order} LIMIT 1),
            (SELECT {ready_at} FROM {outbox} <= {now} ORDER BY {due}, seq LIMIT 1)"
    );
    conn.fetch_one(Query::new(sql), |row| {
        let now = row.int()?;
        (status.unrouted, status.delayed, status.waiting) = (row.count()? + row.count()?, row.count()?, row.count()?);
        status.oldest_unrouted_age =
            row.maybe_int()?.into_iter().chain(row.maybe_int()?).map(|at| span(now - at)).max();
        Ok(now)
    })
    .await
}
