//! Claiming a fair subscriber's fresh lanes: its groups take turns, in the order of their numbers.
//!
//! An index has the fresh lanes by group and due time. Each read goes on after the group where the last one ended. So one
//! read passes many small groups, and a large group costs one read however many lanes it has.

use std::{collections::HashSet, sync::Arc};

use outbox::store::{Capacity, Group, Lane, LaneNumber, RosterVersion};

use super::{locked::fetch_unpacking, packs, rows};
use crate::sql::{Conn, Query, Result};

/// A claim has room for at least this many groups, if so many have work.
const GROUPS_IN_A_CLAIM: usize = 8;
const SMALLEST_READ: usize = 16;
const LARGEST_READ: usize = 1024;
const MOST_TO_ADOPT: usize = 4096;

/// Where one relay is in a subscriber's round.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rotation {
    /// The group whose turn it was last.
    last: Group,
    /// The roster under which every lane was seen to have a group.
    all_adopted: Option<RosterVersion>,
}

/// A group that may have more due lanes than its turn took.
struct Crowded {
    group: Group,
    taken: usize,
}

impl Rotation {
    /// Locks due lanes. It gives the room that one round leaves to the groups that have more.
    pub async fn lock_due(
        &mut self,
        conn: &mut Conn,
        subscriber: &Arc<str>,
        roster: RosterVersion,
        capacity: &Capacity,
    ) -> Result<Vec<Lane>> {
        if self.all_adopted != Some(roster) && !adopt(conn, subscriber).await? {
            self.all_adopted = Some(roster);
        }
        let (mut chosen, crowded) = self.one_round(conn, subscriber, capacity).await?;
        let taken: HashSet<LaneNumber> = chosen.iter().map(|lane| lane.id.number).collect();
        for (index, one) in crowded.iter().enumerate() {
            let more = capacity.lanes.saturating_sub(chosen.len()).div_ceil(crowded.len() - index);
            if more > 0 {
                // The lanes that this transaction has locked come again.
                let query = due(subscriber, "fair = $3", "due_at", one.taken + more).bind(one.group);
                let found = fetch_unpacking(conn, subscriber, query).await?;
                chosen.extend(found.into_iter().filter(|lane| !taken.contains(&lane.id.number)).take(more));
            }
        }
        Ok(chosen)
    }

    async fn one_round(
        &mut self,
        conn: &mut Conn,
        subscriber: &Arc<str>,
        capacity: &Capacity,
    ) -> Result<(Vec<Lane>, Vec<Crowded>)> {
        let (share, mut chosen, mut crowded) = (capacity.lanes.div_ceil(GROUPS_IN_A_CLAIM), Vec::new(), Vec::new());
        let least = share.max(SMALLEST_READ);
        for (mut after, last) in [(self.last, Group::LAST), (Group::default(), self.last)] {
            let mut limit = least;
            while after < last {
                let query = due(subscriber, "fair > $3 AND fair <= $4", "fair, due_at", limit).bind(after).bind(last);
                let found = fetch_unpacking(conn, subscriber, query).await?;
                let cut = found.last().filter(|_| found.len() == limit).map(|lane| lane.group);
                let groups = found.chunk_by(|one, next| one.group == next.group);
                // Longer reads pass many small groups sooner, paused ones among them.
                limit = if groups.clone().nth(1).is_some() { (limit * 2).min(LARGEST_READ).max(least) } else { least };
                for lanes in groups.filter(|lanes| !capacity.paused.contains(&lanes[0].group)) {
                    let (group, taken) = (lanes[0].group, lanes.len().min(share).min(capacity.lanes - chosen.len()));
                    chosen.extend_from_slice(&lanes[..taken]);
                    self.last = group;
                    if chosen.len() == capacity.lanes {
                        return Ok((chosen, Vec::new()));
                    }
                    if taken < lanes.len() || cut == Some(group) {
                        crowded.push(Crowded { group, taken });
                    }
                }
                after = cut.unwrap_or(last);
            }
        }
        Ok((chosen, crowded))
    }
}

/// The first due lanes of the groups that `groups` selects. It may use `$3` and up, which the caller binds.
fn due(subscriber: &str, groups: &'static str, order: &'static str, limit: usize) -> Query {
    // The zero keeps the planner from the index by due time.
    let sql = "SELECT @columns FROM @lanes t @index(fair) WHERE subscriber = $1 AND fair > 0 AND @groups
               AND due_at + 0 <= @now ORDER BY @order LIMIT $2 @skip_locked";
    Query::new("lock groups' due lanes", sql)
        .define("groups", groups)
        .define("order", order)
        .bind(subscriber)
        .bind(limit)
}

/// Puts some of the lanes from before the subscriber was fair in a group. Gives whether there may be more.
async fn adopt(conn: &mut Conn, subscriber: &Arc<str>) -> Result<bool> {
    let select = |locking: &'static str, limit: usize| {
        let sql = "SELECT @columns FROM @lanes t @index(due) WHERE subscriber = $1 AND due_at > 0 AND fair = 0 LIMIT $2 @locking";
        Query::new("find lanes without a group", sql).define("locking", locking).bind(&**subscriber).bind(limit)
    };
    if rows::fetch(conn, select("", 1)).await?.is_empty() {
        return Ok(false);
    }
    let mut lanes = rows::fetch(conn, select("@skip_locked", MOST_TO_ADOPT)).await?;
    lanes.iter_mut().for_each(|lane| lane.group = Group::UNNAMED);
    if lanes.extract_if(.., |lane| lane.id.number == packs::NUMBER).count() > 0 {
        // Its lanes keep their lease, and are found by the next call.
        packs::unpack_all(conn, subscriber).await?;
    }
    conn.execute(rows::write(lanes.iter())).await.map(|_| true)
}
