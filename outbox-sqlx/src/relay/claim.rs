//! Claim: lease due lanes, then read their messages once the locks are gone.

use std::collections::HashMap;

use outbox::store::{Appetite, Claim, Lane, LaneId, Letters, Stored, Topology, micros};

use super::{Relay, random};
use crate::{
    sql::{Conn, Lock, Query, Range, Result},
    tables::{
        lanes, letters,
        messages::{self, Bodies},
        packs, state,
    },
};

impl Relay {
    pub async fn claim(&self, appetite: &Appetite) -> Result<Vec<Claim>> {
        let (dialect, subscriber) = (self.db.dialect, &appetite.subscriber);
        // A lane that is backing off is simply not due, so this never walks over what is blocked.
        let sql = format!(
            "SELECT {} FROM @lanes t {} WHERE subscriber = $1 AND due_at > 0 AND due_at BETWEEN $2 AND @now
             ORDER BY due_at LIMIT $3 {}",
            lanes::COLUMNS,
            dialect.hint("due"),
            dialect.lock(Lock::Skip)
        );
        let query = Query::new(sql).bind(&**subscriber).bind(self.floors.claim_from(subscriber)).bind(appetite.lanes);
        let mut conn = self.db.begin().await?;
        let mut due = conn.fetch(query.clone(), lanes::read).await?;
        if let Some(pack) = due.iter().find(|lane| lane.id.lane == packs::LANE) {
            // Its lease ran out.
            packs::unpack(&mut conn, [&pack.id].into()).await?;
            due = conn.fetch(query, lanes::read).await?;
            due.retain(|lane| lane.id.lane != packs::LANE);
        }
        self.floors.claimed(subscriber, due.last().map(|lane| lane.due_at).filter(|_| due.len() == appetite.lanes));
        if due.is_empty() {
            return conn.commit().await.map(|()| Vec::new());
        }
        // Read after the lanes, so that the roster is no older than anything routed into them.
        let ((now, version), token) = (state::clock(&mut conn).await?, random());
        let roster = self.roster_at(&mut conn, Some(version)).await?;
        due.iter_mut().for_each(|lane| lane.lease(token, now + micros(self.timing.lease)));
        conn.execute(lanes::write(&self.db, &due)).await?;
        conn.commit().await?;

        let mut conn = self.db.read().await?;
        let mut barriers = barriers(&mut conn, &roster.topology, &due).await?;
        let ranges: Vec<_> =
            due.iter().map(|lane| Range { lane: lane.id.lane, head: lane.head, tail: lane.tail }).collect();
        let per_lane = appetite.messages.div_ceil(due.len()).clamp(1, appetite.per_lane);
        let mut found = HashMap::<_, Vec<_>>::new();
        for query in dialect.read_ranges(&messages::columns(Bodies::Small), &ranges, per_lane) {
            for (lane, stored) in conn.fetch(query, |row| Ok((row.int()?, messages::read(row)?))).await? {
                found.entry(lane).or_default().push(stored);
            }
        }
        conn.commit().await?;
        let claim = |lane: Lane| {
            let mut messages = found.remove(&lane.id.lane).unwrap_or_default();
            messages.sort_by_key(Stored::position);
            Claim { barrier: barriers.remove(&lane.id.lane), lane, messages }
        };
        Ok(due.into_iter().map(claim).collect())
    }

    pub async fn load(&self, lane: i64, first: i64, last: i64) -> Result<Vec<Stored>> {
        let sql = format!(
            "SELECT {} FROM @messages t {} WHERE lane = $1 AND position BETWEEN $2 AND $3 ORDER BY position",
            messages::columns(Bodies::All),
            self.db.dialect.hint("lane")
        );
        let mut conn = self.db.read().await?;
        let loaded = conn.fetch(Query::new(sql).bind(lane).bind(first).bind(last), messages::read).await?;
        conn.commit().await.map(|()| loaded)
    }

    pub async fn letters(&self, id: &LaneId, limit: usize) -> Result<Letters> {
        let sql = format!(
            "SELECT {} FROM @letters d WHERE lane = $1 AND subscriber = $2 AND replaying = $3 ORDER BY position LIMIT $4",
            letters::COLUMNS
        );
        let query = |replaying: i64, limit| {
            Query::new(sql.clone()).bind(id.lane).bind(&*id.subscriber).bind(replaying).bind(limit)
        };
        let mut conn = self.db.read().await?;
        let replays = conn.fetch(query(1, limit), letters::read).await?;
        let dead = conn.fetch_first(query(0, 1), letters::read).await?;
        conn.commit().await.map(|()| Letters { replays, dead })
    }
}

/// For each of these lanes, the position at which it must wait for a subscriber that one of its handlers moved from.
async fn barriers(conn: &mut Conn, topology: &Topology, claimed: &[Lane]) -> Result<HashMap<i64, i64>> {
    let mut barriers = HashMap::new();
    for handover in &topology.handovers {
        let ours = claimed.iter().filter(|lane| *lane.id.subscriber == handover.to);
        let theirs: Vec<_> =
            ours.map(|lane| LaneId { lane: lane.id.lane, subscriber: handover.from.as_str().into() }).collect();
        let earlier = packs::find(conn, theirs.iter().collect()).await?;
        for lane in earlier.into_iter().filter(|lane| lane.head < handover.at && lane.pending > 0) {
            // Handovers are in the order of their positions.
            barriers.entry(lane.id.lane).or_insert(handover.at);
        }
    }
    Ok(barriers)
}
