//! The last step of a route: making and extending lanes, and leasing the new ones to the router.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use outbox::store::{
    Agenda, Claim, DbTime, Due, Extension, FastPath, FastPaths, Lane, LaneId, LaneNumber, Priority, Roster, Token,
    WakeEpoch,
};

use super::{
    packs::Packs,
    rows::{self, Lock},
};
use crate::{
    sql::{Conn, Query, Result, row},
    tables::state::RouteState,
};

/// Fewer lanes than this cost less as rows than as a pack, which takes more round trips.
pub const WORTH_PACKING: usize = 96;

#[derive(Default)]
pub struct Extended {
    /// New lanes, leased as they were made.
    pub claims: Vec<Claim>,
    /// Subscribers that got work which is not in `claims`.
    pub unclaimed: BTreeSet<Arc<str>>,
    /// How many lanes those are.
    pub unclaimed_lanes: usize,
    /// Whether the router had no room for some lane, or does not run its subscriber.
    pub leaves_lanes_to_others: bool,
}

impl Extended {
    /// Adds the lanes that were written as rows. Those that were new have the lease that was asked for.
    pub fn with_rows(
        mut self,
        extensions: Vec<Extension>,
        holders: Vec<Holder>,
        roster: &Arc<Roster>,
        token: Token,
        lease_ends: DbTime,
    ) -> Self {
        let ours = holders.into_iter().filter(|row| row.token == Some(token));
        let leased: HashSet<_> = ours.map(Holder::into_id).collect();
        for extension in extensions {
            self.leaves_lanes_to_others |= extension.lease.is_none();
            if leased.contains(&extension.id) {
                self.claims.extend(claim(extension, roster, token, lease_ends));
            } else {
                self.unclaimed_lanes += 1;
                self.unclaimed.insert(extension.id.subscriber);
            }
        }
        self
    }
}

row! {
    pub struct Holder {
        number: LaneNumber = "t.lane",
        subscriber: Arc<str> = "t.subscriber",
        token: Option<Token> = "t.token",
    }
}

impl Holder {
    pub fn into_id(self) -> LaneId {
        LaneId { number: self.number, subscriber: self.subscriber }
    }
}

/// Makes or extends the lanes, under the route lock. A lane that exists keeps its lease, and its due time too unless it
/// was parked with nothing pending. `writes` gives other writes for the same round trip, once `state` is final.
pub async fn extend(
    conn: &mut Conn,
    mut extensions: Vec<Extension>,
    roster: &Arc<Roster>,
    mut state: RouteState,
    lease_ends: DbTime,
    fast_paths: &FastPaths,
    writes: impl FnOnce(RouteState) -> Vec<Query>,
) -> Result<Extended> {
    let (mut extended, mut pack_writes) = (Extended::default(), Vec::new());
    let to_pack = worth_packing(&extensions, fast_paths);
    // The note in the route state says whether any subscriber may have a pack.
    if !to_pack.is_empty() || (state.lanes_note && !extensions.is_empty()) {
        let subscribers: Vec<Arc<str>> = roster.topology.subscribers.keys().map(|name| name.as_str().into()).collect();
        let mut packs = Packs::read(conn, subscribers.iter().collect(), Lock::Wait).await?;
        let (new, token) =
            (make_room(conn, &mut packs, &mut extensions, to_pack, state.now).await?, Token::bulk(state.server));
        extended.claims.extend(new.into_iter().filter_map(|one| claim(one, roster, token, lease_ends)));
        extended.claims.iter().for_each(|claim| packs.add(&claim.lane, lease_ends));
        if !extended.claims.is_empty() {
            fast_paths.count(FastPath::Packs);
        }
        state.lanes_note = !packs.is_empty();
        pack_writes.extend(packs.write());
    }
    pack_writes.extend(writes(state));
    let token = Token::ordinary(state.server);
    let holders = write_rows(conn, pack_writes, &extensions, state.now, token, lease_ends).await?;
    Ok(extended.with_rows(extensions, holders, roster, token, lease_ends))
}

/// The subscribers for which the router leases enough lanes, and how many.
fn worth_packing(extensions: &[Extension], fast_paths: &FastPaths) -> BTreeMap<Arc<str>, usize> {
    let mut counts = BTreeMap::<_, usize>::new();
    for extension in extensions.iter().filter(|one| one.lease.is_some()) {
        *counts.entry(&extension.id.subscriber).or_default() += 1;
    }
    counts.retain(|_, count| fast_paths.allows(FastPath::Packs, *count >= WORTH_PACKING));
    counts.into_iter().map(|(name, count)| (name.clone(), count)).collect()
}

/// Gives rows to the packed lanes that are in the way, and takes the lanes that can be packed out of `extensions`.
async fn make_room(
    conn: &mut Conn,
    packs: &mut Packs,
    extensions: &mut Vec<Extension>,
    mut to_pack: BTreeMap<Arc<str>, usize>,
    now: DbTime,
) -> Result<Vec<Extension>> {
    // A subscriber has one pack, so the larger set of lanes gets it.
    to_pack.retain(|subscriber, count| *count > packs.size(subscriber));
    // Where nobody claims, an expired pack would be read at every route. One at a time bounds the work.
    let expired = packs.first_expired(now);
    let unpack = packs.unpack(|id| {
        let is_extended = extensions.binary_search_by(|one| one.id.cmp(id)).is_ok();
        is_extended || to_pack.contains_key(&id.subscriber) || expired.as_ref() == Some(&id.subscriber)
    });
    conn.execute(unpack).await?;
    let fits = |one: &Extension| one.lease.is_some() && to_pack.contains_key(&one.id.subscriber);
    let candidates = extensions.iter().filter(|one| fits(one)).map(|one| &one.id).collect();
    let existing = rows::find(conn, candidates, Lock::None).await?;
    Ok(extensions.extract_if(.., |one| fits(one) && !existing.contains_key(&one.id)).collect())
}

/// Writes the lanes as rows, where the `condition` on the batch holds. The caller defines `@returning`.
pub fn upsert(extensions: &[Extension], now: DbTime, token: Token, lease_ends: DbTime, condition: &str) -> Query {
    // MySQL assigns from left to right, so `pending` comes last.
    const EXTEND: &str = "@on_conflict(lane, subscriber)
        head = CASE WHEN @lanes.pending = 0 AND @lanes.token IS NULL THEN @incoming(head) ELSE @lanes.head END,
        fair = CASE WHEN @lanes.pending = 0 AND @lanes.due_at >= $1 THEN @incoming(fair) ELSE @lanes.fair END,
        due_at = CASE WHEN @lanes.pending = 0 AND @lanes.due_at >= $1 THEN $2 ELSE @lanes.due_at END,
        tail = @incoming(tail), pending = @lanes.pending + @incoming(pending) @returning";
    let batch = rows::keys(extensions.iter().map(|one| &one.id))
        .int("head", extensions.iter().map(|one| one.head))
        .int("tail", extensions.iter().map(|one| one.tail))
        .int("pending", extensions.iter().map(Extension::count))
        .int("fair", extensions.iter().map(|one| one.group))
        .int("due_at", extensions.iter().map(|one| Due::Fresh(if one.lease.is_some() { lease_ends } else { now })))
        .int("token", extensions.iter().map(|one| one.lease.as_ref().map(|_| token)));
    let query = Query::upsert("extend lanes", "@lanes", batch, &format!("{condition} {EXTEND}"));
    query.bind(Due::Parked(WakeEpoch::default())).bind(Due::Fresh(now))
}

/// Runs `writes` too. Gives the holders of at least those lanes for which a lease was asked.
async fn write_rows(
    conn: &mut Conn,
    mut writes: Vec<Query>,
    extensions: &[Extension],
    now: DbTime,
    token: Token,
    lease_ends: DbTime,
) -> Result<Vec<Holder>> {
    let upsert = upsert(extensions, now, token, lease_ends, "");
    let asked: Vec<_> = extensions.iter().filter(|one| one.lease.is_some()).map(|one| &one.id).collect();
    let holders = if conn.db.can().has_returning && !asked.is_empty() {
        // `RETURNING` knows the table by its own name.
        upsert.define("returning", format!("RETURNING {}", crate::sql::column_list::<Holder>().replace("t.", "")))
    } else {
        writes.push(upsert.define("returning", ""));
        rows::lookup(&asked, Lock::None)
    };
    conn.write_and_fetch(writes, holders).await
}

fn claim(extension: Extension, roster: &Arc<Roster>, token: Token, lease_ends: DbTime) -> Option<Claim> {
    let pending = extension.count();
    let lane = Lane {
        token: Some(token),
        group: extension.group,
        ..Lane::new(extension.id, extension.head, extension.tail, pending, lease_ends)
    };
    let agenda = Agenda::Pending { messages: extension.lease?, barrier: None };
    Some(Claim { lane, token, priority: Priority::Fresh, roster: roster.clone(), agenda })
}
