//! A fast path: a small batch is routed in two statements, with no transaction around them.
//!
//! The first reads the route state and the first rows in one snapshot, without the lock. The second takes the lock and
//! writes, but only if the state is still as it was read. Then nobody has routed or changed a subscription in between, and
//! the plan is the one that would have been made under the lock.

use outbox::store::{FastPath, Page, RoutePlan, RouteRequest, Routed, Seq, Token, Unrouted};

use super::{
    moves,
    routing::Router,
    scan::{self, NewRow, Wanted},
};
use crate::{
    sql::{Conn, Query, Result, row},
    tables::{
        lanes::{self, Holder},
        state::{self, RouteStart},
        unrouted,
    },
};

/// A batch that fills this goes the plain way, where its lanes can be packed.
pub const MOST_MESSAGES: usize = lanes::WORTH_PACKING;

pub enum ShortRoute {
    Done(Routed),
    /// Another relay is routing, or has just done so.
    Lost,
    /// It takes the plain way.
    Unfit,
}

row! {
    struct FirstRows {
        start: RouteStart,
        row: Option<NewRow>,
    }
}

row! {
    struct Written {
        has_lock: bool = "w.has_lock",
        holder: Option<Holder>,
    }
}

impl Router {
    pub(super) async fn route_short(&self, mut conn: Conn, request: &RouteRequest) -> Result<ShortRoute> {
        let (context, floors) = (&*self.context, &*self.floors);
        let wanted = self.wanted(request, MOST_MESSAGES);
        let (settled, from) = (self.scanner.next_floor(&mut conn).await?, floors.scan_from());
        let (start, batch) = read(&mut conn, from, wanted).await?;
        conn.refuse_if_read_only(start.state.is_read_only())?;
        let (before, first) = (start.state, scan::immediate_seqs(&batch).next());
        context.attention.saw(before.next_position);
        let roster = context.roster_at(&mut conn, before.roster).await?;
        start.refuse_if_unsound(roster.topology.latest_position())?;
        let keeps_floor = floors.check_sequence(start.soundness.last_seq);
        let has_seen_all = (keeps_floor || from == Seq::default()) && floors.confirm(first) && batch.is_complete;
        let is_usual = before.rescan.is_none() && !before.blocked && !before.lanes_note && !start.has_scheduled;
        if !has_seen_all || !is_usual || super::fair_headers::are_missing(&roster.topology, &batch.items) {
            return Ok(ShortRoute::Unfit);
        }
        if batch.items.is_empty() {
            return Ok(ShortRoute::Done(Routed::default()));
        }

        let (count, last_seq) = (batch.items.len(), scan::immediate_seqs(&batch).next_back());
        self.note_sizes(&batch);
        let mut plan = RoutePlan::new(&roster.topology, batch.items, Default::default(), before.next_position);
        plan.assign_leases(&roster.topology, request.offers.clone());
        let moved = moves::as_one_statement(&conn.db, &plan.placements);
        let Some(moved) = moved.filter(|_| plan.unpublished.is_empty()) else { return Ok(ShortRoute::Unfit) };
        let mut after = before;
        after.next_position = plan.next_position;
        after.blocked = plan.blocks;

        let (token, lease_ends) = (Token::ordinary(before.server), before.now + context.timing.lease);
        // Each step asks about the one before it, which both orders the locks and skips the rest without the route lock.
        // Dividing by zero undoes it all if a row has gone since it was read.
        let write = Query::new(
            "route a few messages",
            "SELECT @columns FROM (SELECT count(*) AS has_lock FROM locked) w LEFT JOIN extended t ON true
             WHERE w.has_lock = 0 OR 1 / ((SELECT count(*) FROM copied) = $1)::int = 1",
        );
        let extend =
            lanes::upsert(&plan.extensions, before.now, token, lease_ends, "WHERE (SELECT count(*) FROM copied) > 0");
        let write = (write.bind(count).with("locked", after.write_if_still(&before)))
            .with(
                "copied",
                moved.define("only_if", "AND EXISTS (SELECT FROM locked)").define("returning", "RETURNING 1"),
            )
            .with("extended", extend.define("returning", "RETURNING lane, subscriber, token"));
        let written = match conn.fetch::<Written>(write).await {
            // The plain way says what is wrong, if that lasts.
            Err(error) if !error.is_transient() => return Ok(ShortRoute::Unfit),
            written => written?,
        };
        if !written.iter().any(|row| row.has_lock) {
            return Ok(ShortRoute::Lost);
        }
        context.options.fast_paths.count(FastPath::ShortRoute);
        self.scanner.routed(last_seq, true, settled.filter(|_| keeps_floor));
        let holders = written.into_iter().filter_map(|row| row.holder).collect();
        let extended = lanes::Extended::default().with_rows(plan.extensions, holders, &roster, token, lease_ends);
        if let Some(notification) = self.call_for_help(&extended, &roster) {
            // The route has committed, and the others' polls find the lanes within a lease.
            let _ = conn.execute(notification).await;
        }
        Ok(ShortRoute::Done(self.report(count, false, extended, plan.untaken, &after)))
    }
}

async fn read(conn: &mut Conn, from: Seq, wanted: Wanted) -> Result<(RouteStart, Page<Unrouted>)> {
    let query = Query::new(
        "read the route state and a few new messages",
        "SELECT @columns FROM @state s LEFT JOIN (@immediate) t ON true WHERE s.id = 1",
    );
    let query = (query.define("immediate", scan::IMMEDIATE.replace("@columns", "*")))
        .define("first_scheduled", state::FIRST_SCHEDULED)
        .bind(from)
        .bind(wanted.limit);
    let (mut start, mut batch) = (None, Vec::new());
    for found in conn.fetch::<FirstRows>(unrouted::with_bodies(query, wanted.bodies)).await? {
        start = Some(found.start);
        batch.extend(found.row.map(Unrouted::from));
    }
    // A join keeps no promise about order.
    batch.sort_by_key(|one| one.origin.seq());
    Ok((start.ok_or_else(Conn::rows_are_missing)?, Page::of(batch, wanted.limit)))
}
