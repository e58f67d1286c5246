//! Route: under the route lock, move a batch from `outbox` to `outbox_messages` and into lanes.

use std::collections::HashSet;

use outbox::store::{Appetite, Placement, RoutePlan, Routed};

use super::{
    Relay,
    scan::{Scan, Wanted, fitting},
};
use crate::{
    sql::{Batch, Conn, Lock, Move, Query, Result},
    tables::{
        messages::{self, Bodies},
        state::State,
    },
};

/// Up to this many messages, saving a round trip matters more than locking the lanes late.
const SMALL_BATCH: usize = 64;
const INTO_MESSAGES: &str =
    "INSERT INTO @messages (position, lane, flags, routed_at, id, event_type, aggregate_id, topic,
    source, content_type, headers, created_at, ready_at, size, payload)";
/// What `outbox` and `outbox_messages` give it alike.
const ALIKE: &str = "@now, id, event_type, aggregate_id, topic, source, content_type";

impl Relay {
    pub async fn route(
        &self,
        limit: usize,
        offers: &[Appetite],
        linger: impl Future<Output = ()>,
    ) -> Result<Option<Routed>> {
        let ahead = self.ahead.lock().take();
        let mut conn = self.db.begin().await?;
        let Some(before) = State::read(&mut conn, Lock::Skip).await? else {
            return conn.commit().await.map(|()| None);
        };
        let roster = self.roster_at(&mut conn, Some(before.roster)).await?;
        if before.fell_due {
            self.promote(&mut conn, limit).await?;
        }
        linger.await;
        let wanted = Wanted { limit, bodies: if offers.is_empty() { Bodies::None } else { Bodies::Small } };
        let Scan { batch, complete, settled, is_clear, .. } = match before.rescan {
            Some(position) => self.scan_waiting(&mut conn, position, wanted).await?,
            None => self.scan(&mut conn, &before, wanted, ahead).await?,
        };
        let (count, last) = (batch.len(), batch.last().map(|unrouted| unrouted.origin));

        let blocked = if is_clear { HashSet::new() } else { self.blocked_keys(&mut conn, &before, &batch).await? };
        let plan = RoutePlan::new(&roster.topology, batch, blocked, before.next_position, offers);
        let rescan = before.rescan.and(last).filter(|_| !complete);
        let after =
            State { next_position: plan.next_position, rescan, blocked: before.blocked || plan.blocks, ..before };
        let mut writes = match before.rescan {
            Some(_) => self.move_waiting(&plan.placements),
            None => self.move_new(&plan.placements),
        };
        let write = async {
            if count > SMALL_BATCH {
                conn.execute_all(std::mem::take(&mut writes)).await?;
            }
            let routed = self.extend(&mut conn, writes, plan.extensions, &roster.topology, (before, after)).await?;
            conn.commit().await.map(|()| routed)
        };
        let backlog = last.filter(|_| !complete && before.rescan.is_none());
        let (routed, ahead) =
            tokio::join!(biased; write, async { self.scan_ahead(backlog?, after, wanted, plan.blocks).await });
        let mut routed = routed?;
        *self.ahead.lock() = ahead;
        if before.rescan.is_none() {
            self.floors.routed(last, complete, settled);
        }
        (routed.count, routed.more, routed.untaken) = (count, !complete || before.rescan.is_some(), plan.untaken);
        Ok(Some(routed))
    }

    /// Enqueues anew the delayed messages that fell due, which gives them their place in the order, and shows them to
    /// change data capture.
    async fn promote(&self, conn: &mut Conn, limit: usize) -> Result<()> {
        const KEPT: &str = "id, created_at, event_type, aggregate_id, topic, headers, payload, payload_bytes, content_type, flags, source";
        let (dialect, (due, now)) = (self.db.dialect, self.db.dialect.due());
        let (size, hint) = (dialect.size(), dialect.hint("due"));
        let find = format!(
            "SELECT seq, {size} FROM @outbox t {hint} WHERE {due} <= {now} AND seq > 0 ORDER BY {due}, seq LIMIT $1"
        );
        let mut found = conn.fetch(Query::new(find).bind(limit), |row| Ok((row.int()?, row.count()? as usize))).await?;
        found.truncate(fitting(found.iter().map(|(_, size)| *size)));
        let seqs = Batch::default().int("seq", found.iter().map(|(seq, _)| *seq));
        let rows = dialect.probe("@outbox", &format!("{KEPT}, deliver_at"), "t.seq = b.seq", Lock::None);
        let insert = Query::new(format!("INSERT INTO @outbox ({KEPT}, ready_at) {rows} ORDER BY b.place"));
        let ordered = seqs.clone().int("place", 0..found.len() as i64);
        conn.execute_all(vec![insert.batch(ordered), self.db.delete("@outbox", seqs)]).await
    }

    fn move_new(&self, placements: &[Placement]) -> Vec<Query> {
        let dialect = self.db.dialect;
        let (headers, created_at) = (dialect.cast("t.headers", "text"), dialect.micros("t.created_at"));
        let (ready_at, size, body) = (messages::ready_at(&self.db), dialect.size(), dialect.body());
        let place = |one: &Placement| Move { seq: one.origin, values: [one.position, one.lane, one.flags.into()] };
        let columns = format!("{ALIKE}, {headers}, {created_at}, {ready_at}, {size}, {body}");
        dialect.move_rows(INTO_MESSAGES, &columns, &placements.iter().map(place).collect::<Vec<_>>())
    }

    fn move_waiting(&self, placements: &[Placement]) -> Vec<Query> {
        const WAITING: &str = "t.lane = b.was AND t.position = b.origin";
        let (dialect, freed) = (self.db.dialect, placements.iter().filter(|one| one.position > 0));
        let ints = |field: fn(&Placement) -> i64| placements.iter().map(field);
        // A message without a key waits in lane 0.
        let places = Batch::default()
            .int("origin", ints(|one| one.origin))
            .int("was", ints(|one| one.lane.max(0)))
            .int("position", ints(|one| one.position))
            .int("lane", ints(|one| one.lane))
            .int("flags", ints(|one| one.flags.into()));
        let columns = format!("b.position, b.lane, b.flags, {ALIKE}, headers, created_at, ready_at, size, payload");
        let copy = format!("{INTO_MESSAGES} {}", dialect.probe("@messages", &columns, WAITING, Lock::None));
        // One that goes on waiting is copied onto itself, which changes its flags.
        let copy = format!("{copy} {}", dialect.on_conflict("@messages", dialect.message_key(), &[], &["flags"]));
        let freed = Batch::default()
            .int("position", freed.clone().map(|one| one.origin))
            .int("lane", freed.map(|one| one.lane.max(0)));
        vec![Query::new(copy).batch(places), self.db.delete("@messages", freed)]
    }
}
