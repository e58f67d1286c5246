//! The last step of a route: making and extending lanes, and leasing the new ones to the router.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use outbox::store::{Claim, Extension, Lane, Routed, Topology, micros};

use super::{Relay, random};
use crate::{
    sql::{Conn, Lock, Query, Result},
    tables::{
        lanes,
        packs::{self, Packs},
        state::State,
    },
};

/// Fewer lanes than this cost less as rows than as a pack, which takes more round trips.
const WORTH_PACKING: usize = 48;

impl Relay {
    /// Runs `writes`, and writes `state` and the lanes. An existing lane keeps its due time and its lease.
    pub(super) async fn extend(
        &self,
        conn: &mut Conn,
        mut writes: Vec<Query>,
        mut extensions: Vec<Extension>,
        topology: &Topology,
        (before, mut after): (State, State),
    ) -> Result<Routed> {
        let (token, until) = (random(), before.now + micros(self.timing.lease));
        let (mut routed, mut packing) = (Routed::default(), worth_packing(&extensions));
        if !packing.is_empty() || (before.packed && !extensions.is_empty()) {
            let subscribers = topology.subscribers.keys().map(|name| Arc::from(&**name));
            let mut packs = Packs::read(conn, subscribers.collect(), Lock::Wait).await?;
            // A subscriber has one pack, so the larger lot gets it.
            packing.retain(|subscriber, count| *count > packs.size(subscriber));
            // Where nobody claims, an expired pack would be read at every route. One at a time bounds the work.
            let expired = packs.first_expired(before.now);
            let in_the_way = |Lane { id, .. }: &Lane| {
                let is_extended = extensions.binary_search_by(|one| one.id.cmp(id)).is_ok();
                is_extended || packing.contains_key(&id.subscriber) || expired.as_ref() == Some(&id.subscriber)
            };
            conn.execute(packs.unpack(&self.db, in_the_way)).await?;
            let fits = |one: &Extension| one.lease.is_some() && packing.contains_key(&one.id.subscriber);
            let candidates = extensions.iter().filter(|one| fits(one)).map(|one| &one.id).collect();
            let existing = lanes::find(conn, candidates, Lock::None).await?;
            let new = extensions.extract_if(.., |one| fits(one) && !existing.contains_key(&one.id));
            routed.claims.extend(new.filter_map(|one| claim(one, packs::token(token), until)));
            routed.claims.iter().for_each(|claim| packs.add(&claim.lane));
            after.packed = !packs.is_empty();
            writes.extend(packs.write(&self.db));
        }
        writes.extend((after != before).then(|| after.write()));
        writes.extend(self.upserts(&extensions, before.now, token, until));
        let rows = conn.executor()?.fetch(writes, |row| Ok((lanes::read_id(row)?, row.maybe_int()?))).await?;
        let leased: HashSet<_> =
            rows.into_iter().filter(|(_, holder)| *holder == Some(token)).map(|(id, _)| id).collect();
        for extension in extensions {
            if leased.contains(&extension.id) {
                routed.claims.extend(claim(extension, token, until));
            } else if !routed.unclaimed.contains(&extension.id.subscriber) {
                routed.unclaimed.push(extension.id.subscriber);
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

    /// The last of them gives the token of each lane whose lease was asked for.
    fn upserts(&self, extensions: &[Extension], now: i64, token: i64, until: i64) -> Vec<Query> {
        let batch = lanes::keys(extensions.iter().map(|one| &one.id))
            .int("head", extensions.iter().map(|one| one.head))
            .int("tail", extensions.iter().map(|one| one.tail))
            .int("pending", extensions.iter().map(|one| one.count))
            .int("due_at", extensions.iter().map(|one| if one.lease.is_some() { until } else { now }))
            .int("token", extensions.iter().map(|one| one.lease.as_ref().map(|_| token)));
        let upsert = self.db.upsert_sql("@lanes", lanes::KEY, &batch, &["pending"], &["tail"]);
        let offered = extensions.iter().filter(|one| one.lease.is_some()).map(|one| &one.id);
        if offered.clone().next().is_none() {
            vec![Query::new(upsert).batch(batch)]
        } else if self.db.dialect.returns() {
            vec![Query::new(upsert + " RETURNING lane, subscriber, token").batch(batch)]
        } else {
            let probe = self.db.dialect.probe("@lanes", "t.lane, t.subscriber, t.token", lanes::ON_KEY, Lock::None);
            vec![Query::new(upsert).batch(batch), Query::new(probe).batch(lanes::keys(offered))]
        }
    }
}

/// The subscribers for which the router leases enough lanes, and how many.
fn worth_packing(extensions: &[Extension]) -> BTreeMap<Arc<str>, usize> {
    let mut counts = BTreeMap::<_, usize>::new();
    for extension in extensions.iter().filter(|one| one.lease.is_some()) {
        *counts.entry(&extension.id.subscriber).or_default() += 1;
    }
    counts.into_iter().filter(|(_, count)| *count >= WORTH_PACKING).map(|(name, count)| (name.clone(), count)).collect()
}

fn claim(Extension { id, head, tail, count, lease }: Extension, token: i64, until: i64) -> Option<Claim> {
    let lane = Lane { token: Some(token), ..Lane::new(id, head, tail, count, until) };
    Some(Claim { lane, messages: lease?, barrier: None })
}
