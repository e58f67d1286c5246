//! Route: under the route lock, move a batch from `outbox` to `outbox_messages` and into lanes.

use std::collections::HashSet;

use outbox::store::{Appetite, Claim, Extension, Lane, LaneId, Placement, RoutePlan, Routed, Unrouted, micros};

use super::{Relay, random};
use crate::{
    sql::{Batch, Conn, Lock, Query, Result},
    tables::{
        lanes,
        messages::{self, Bodies},
        state::State,
    },
};

/// A batch is cut at this many bytes, so that large messages do not hold the lock for long.
const MOST_BYTES: usize = 32 << 20;
/// Up to this many messages, saving a round trip matters more than locking the lanes late.
const SMALL_BATCH: usize = 64;

impl Relay {
    pub async fn route(
        &self,
        limit: usize,
        offers: &[Appetite],
        linger: impl Future<Output = ()>,
    ) -> Result<Option<Routed>> {
        let mut conn = self.db.begin().await?;
        let Some(before) = State::read(&mut conn, Lock::Skip).await? else {
            return conn.commit().await.map(|()| None);
        };
        let roster = self.roster_at(&mut conn, Some(before.roster)).await?;
        if before.fell_due {
            self.promote(&mut conn, limit).await?;
        }
        linger.await;
        let floor = self.floors.seq();
        let settled = match self.db.dialect.writers().filter(|_| before.rescan.is_none() && self.floors.wants_writers())
        {
            Some(sql) => self.floors.observe(conn.fetch(Query::new(sql), |row| row.maybe_text()).await?),
            None => None,
        };
        let bodies = if offers.is_empty() { Bodies::None } else { Bodies::Small };
        let mut batch = self.read_batch(&mut conn, before.rescan, floor, limit, bodies).await?;
        let fitting = fitting(batch.iter().map(|unrouted| unrouted.stored.size));
        let complete = batch.len() < limit && fitting == batch.len();
        batch.truncate(fitting);
        let (count, last) = (batch.len(), batch.last().map(|unrouted| unrouted.origin));

        let blocked = self.blocked_keys(&mut conn, &before, &batch).await?;
        let plan = RoutePlan::new(&roster.topology, batch, blocked, before.next_position, offers);
        let rescan = before.rescan.and(last).filter(|_| !complete);
        let after =
            State { next_position: plan.next_position, rescan, blocked: before.blocked || plan.blocks, ..before };
        let mut writes = self.moves(&plan.placements, &before);
        writes.extend((after != before).then(|| after.write()));
        if count > SMALL_BATCH {
            conn.execute_all(std::mem::take(&mut writes)).await?;
        }
        let mut routed = self.extend_lanes(&mut conn, writes, plan.extensions, before.now).await?;
        conn.commit().await?;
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
        let (size, hint) = (dialect.size(), dialect.hint(Some("due")));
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

    /// Reads waiting messages while a rescan lasts, and new ones otherwise. There is no cursor over `outbox`, so a slow
    /// commit is neither skipped nor waited for.
    async fn read_batch(
        &self,
        conn: &mut Conn,
        rescan: Option<i64>,
        floor: i64,
        limit: usize,
        bodies: Bodies,
    ) -> Result<Vec<Unrouted>> {
        let (due, hint) = (self.db.dialect.due().0, self.db.dialect.hint(Some("due")));
        let sql = match rescan {
            Some(_) => format!(
                "SELECT t.position, t.flags, {} FROM @messages t WHERE t.position < 0 AND t.position < $1
                 ORDER BY t.position DESC LIMIT $2",
                messages::columns(Bodies::None)
            ),
            None => format!(
                "SELECT t.seq, t.flags, {} FROM @outbox t {hint} WHERE t.{due} IS NULL AND t.seq > 0 AND t.seq > $1
                 ORDER BY {} LIMIT $2",
                messages::unrouted_columns(&self.db, bodies),
                self.db.dialect.undelayed_order()
            ),
        };
        let query = Query::new(sql).bind(rescan.unwrap_or(floor)).bind(limit);
        conn.fetch(query, |row| Ok(Unrouted::new(row.int()?, row.int()?.into(), messages::read(row)?))).await
    }

    /// The batch's keys whose last waiting message, of those decided so far, blocks.
    async fn blocked_keys(&self, conn: &mut Conn, state: &State, batch: &[Unrouted]) -> Result<HashSet<i64>> {
        let keys: HashSet<_> = batch.iter().filter(|_| state.blocked).filter_map(|unrouted| unrouted.lane).collect();
        let sql = format!(
            "SELECT b.lane, (SELECT CASE WHEN position < 0 THEN flags END FROM @messages t {}
                WHERE t.lane = b.lane AND t.position >= $1 ORDER BY t.position LIMIT 1) FROM @batch",
            self.db.dialect.hint(Some("lane"))
        );
        let query = Query::new(sql).bind(state.rescan.unwrap_or(i64::MIN)).batch(Batch::default().int("lane", keys));
        let found = conn.fetch(query, |row| Ok((row.int()?, outbox::store::Flags::from(row.count()? as i64)))).await?;
        Ok(found.into_iter().filter(|(_, flags)| flags.blocks).map(|(lane, _)| lane).collect())
    }

    fn moves(&self, placements: &[Placement], state: &State) -> Vec<Query> {
        const SAME: &str =
            "b.position, b.lane, b.flags, @now, id, event_type, aggregate_id, topic, source, content_type";
        let (dialect, all) = (self.db.dialect, placements.iter().collect::<Vec<_>>());
        let into =
            "INSERT INTO @messages (position, lane, flags, routed_at, id, event_type, aggregate_id, topic, source,
                    content_type, headers, created_at, ready_at, size, payload)";
        let places = |placements: &[&Placement]| {
            let ints = |field: fn(&Placement) -> i64| placements.iter().copied().map(field);
            Batch::default()
                .int("origin", ints(|one| one.origin))
                .int("position", ints(|one| one.position))
                .int("lane", ints(|one| one.lane))
                .int("flags", ints(|one| one.flags.into()))
        };
        if state.rescan.is_none() {
            let (headers, created_at) = (dialect.cast("t.headers", "text"), dialect.micros("t.created_at"));
            let (ready_at, size, body) = (messages::ready_at(&self.db), dialect.size(), dialect.body());
            return dialect.move_rows(
                into,
                &format!("{SAME}, {headers}, {created_at}, {ready_at}, {size}, {body}"),
                places(&all),
            );
        }
        // A message without a key waits in lane 0.
        let places =
            |placements: &[&Placement]| places(placements).int("was", placements.iter().map(|one| one.lane.max(0)));
        const WAITING: &str = "t.lane = b.was AND t.position = b.origin";
        let columns = format!("{SAME}, headers, created_at, ready_at, size, payload");
        let copy = format!("{into} {}", dialect.probe("@messages", &columns, WAITING, Lock::None));
        // One that goes on waiting is copied onto itself, which changes its flags.
        let copy = format!("{copy} {}", dialect.on_conflict("@messages", dialect.message_key(), &[], &["flags"]));
        let freed: Vec<_> = placements.iter().filter(|one| one.position > 0).collect();
        let delete = Query::new(dialect.delete("@messages", WAITING)).batch(places(&freed));
        vec![Query::new(copy).batch(places(&all)), delete]
    }

    /// Makes or extends lanes, after `writes`. An existing lane keeps its due time and its lease.
    async fn extend_lanes(
        &self,
        conn: &mut Conn,
        mut writes: Vec<Query>,
        extensions: Vec<Extension>,
        now: i64,
    ) -> Result<Routed> {
        let (dialect, token, until) = (self.db.dialect, random(), now + micros(self.timing.lease));
        let ids: Vec<_> =
            extensions.iter().map(|one| LaneId { lane: one.lane, subscriber: one.subscriber.clone() }).collect();
        let batch = lanes::keys(ids.iter())
            .int("head", extensions.iter().map(|one| one.head))
            .int("tail", extensions.iter().map(|one| one.tail))
            .int("pending", extensions.iter().map(|one| one.count))
            .int("due_at", extensions.iter().map(|one| if one.lease.is_some() { until } else { now }))
            .int("token", extensions.iter().map(|one| one.lease.as_ref().map(|_| token)));
        let upsert = self.db.upsert_sql("@lanes", lanes::KEY, &batch, &["pending"], &["tail"]);
        let offered = ids.iter().zip(&extensions).filter(|(_, one)| one.lease.is_some()).map(|(id, _)| id);
        if offered.clone().next().is_none() {
            writes.push(Query::new(upsert).batch(batch));
        } else if dialect.returns() {
            writes.push(Query::new(upsert + " RETURNING lane, subscriber, token").batch(batch));
        } else {
            let probe = dialect.probe("@lanes", "t.lane, t.subscriber, t.token", lanes::ON_KEY, Lock::None);
            writes.extend([Query::new(upsert).batch(batch), Query::new(probe).batch(lanes::keys(offered))]);
        }
        let rows = conn.executor()?.fetch(writes, |row| Ok((lanes::read_id(row)?, row.maybe_int()?))).await?;
        let leased: HashSet<_> =
            rows.into_iter().filter(|(_, holder)| *holder == Some(token)).map(|(id, _)| id).collect();

        let mut routed = Routed::default();
        for (id, Extension { head, tail, count, lease, .. }) in ids.into_iter().zip(extensions) {
            if let Some(messages) = lease.filter(|_| leased.contains(&id)) {
                let lane = Lane { token: Some(token), ..Lane::new(id, head, tail, count, until) };
                routed.claims.push(Claim { lane, messages, barrier: None });
            } else if !routed.unclaimed.contains(&id.subscriber) {
                routed.unclaimed.push(id.subscriber);
            }
        }
        let has_company = self.roster.lock().members.len() > 1;
        if !routed.unclaimed.is_empty()
            && has_company
            && let Some(call) = self.options.bell.notification(&self.db)
        {
            conn.execute(Query::new(format!("SELECT {call}"))).await?;
        }
        Ok(routed)
    }
}

/// How many of these sizes make a batch: at least one.
fn fitting(sizes: impl Iterator<Item = usize>) -> usize {
    let before_each = sizes.scan(0_usize, |sum, size| Some(std::mem::replace(sum, sum.saturating_add(size))));
    before_each.take_while(|&bytes| bytes < MOST_BYTES).count()
}
