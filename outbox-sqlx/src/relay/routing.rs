//! Route: under the route lock, take a batch, plan, assign leases, and write.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use outbox::store::{FastPath, Origin, Outlook, Roster, RoutePlan, RouteRequest, Routed, Routing};

use super::{
    context::Context,
    floors::Floors,
    moves, poll,
    scan::{Scanner, Taken, Wanted, immediate_seqs},
};
use crate::{
    options::notify,
    sql::{Conn, Result},
    tables::{
        lanes::{self, Extended},
        messages::Bodies,
        state::{RouteStart, RouteState},
    },
};

pub struct Router {
    context: Arc<Context>,
    floors: Arc<Floors>,
    scanner: Scanner,
}

#[async_trait]
impl Routing for Router {
    async fn poll_due(&self, subscribers: &[Arc<str>], horizon: Duration) -> Result<Outlook> {
        poll::poll(&self.context, &self.floors, subscribers, horizon).await.inspect_err(|_| self.floors.forget())
    }

    async fn route(&self, request: RouteRequest) -> Result<Option<Routed>> {
        let mut conn = self.context.db.limited_to(request.time_limit).begin().await?;
        let Some(start) = RouteStart::try_lock(&mut conn).await? else {
            return conn.commit().await.map(|()| None);
        };
        self.route_locked(conn, start, request).await.map(Some).inspect_err(|_| self.floors.forget())
    }
}

impl Router {
    pub fn new(context: Arc<Context>, floors: Arc<Floors>) -> Self {
        Self { scanner: Scanner::new(context.clone(), floors.clone()), context, floors }
    }

    async fn route_locked(&self, mut conn: Conn, start: RouteStart, mut request: RouteRequest) -> Result<Routed> {
        let (before, fast_paths) = (start.state, &self.context.options.fast_paths);
        let roster = self.context.roster_at(&mut conn, before.roster).await?;
        start.refuse_if_unsound(roster.topology.latest_position())?;
        if !fast_paths.allows(FastPath::SelfLease, true) {
            request.offers.clear();
        }

        // Take a batch. Bodies are needed only for the lanes that this relay will lease.
        let bodies = if request.offers.is_empty() { Bodies::None } else { Bodies::SMALL };
        let wanted = Wanted { limit: request.most_messages, bodies };
        let Taken { batch, blocked, settled } = self.scanner.take(&mut conn, &start, wanted).await?;
        let (count, is_complete, last_seq) = (batch.items.len(), batch.is_complete, immediate_seqs(&batch).next_back());
        let is_rescan = before.rescan.is_some();
        let rescan = if is_rescan && !is_complete { batch.items.last().map(|last| last.stored.location) } else { None };
        let scheduled =
            batch.items.iter().filter(|one| matches!(one.origin, Origin::Scheduled(_)) && one.stored.topic().is_some());
        moves::show_to_capture(&mut conn, scheduled.filter_map(|one| one.origin.seq()).collect()).await?;

        // Plan, and assign leases.
        let mut plan = RoutePlan::new(&roster.topology, batch.items, blocked, before.next_position);
        plan.assign_leases(&roster.topology, request.offers);
        let (blocks, untaken) = (plan.blocks, std::mem::take(&mut plan.untaken));
        let mut after = before;
        after.next_position = plan.next_position;
        after.rescan = rescan;
        after.blocked |= blocks;

        // Write. In a backlog, the next batch is read meanwhile.
        let read_ahead = async {
            let last_seq = last_seq?;
            let is_wanted = fast_paths.allows(FastPath::ReadAhead, !is_complete);
            if is_wanted { Some(self.scanner.read_ahead(last_seq, &after, wanted, blocks).await) } else { None }
        };
        let (written, keep_read_ahead) =
            tokio::join!(biased; self.write(conn, plan, &roster, before, after), read_ahead);
        let Extended { claims, unclaimed } = written?;
        if let Some(keep) = keep_read_ahead {
            keep();
        }
        if !is_rescan {
            self.scanner.routed(last_seq, is_complete, settled);
        }
        if !claims.is_empty() {
            fast_paths.count(FastPath::SelfLease);
        }
        Ok(Routed { count, more: !is_complete || is_rescan, claims, unclaimed, untaken })
    }

    /// Moves the messages, then locks and extends their lanes, and commits.
    async fn write(
        &self,
        mut conn: Conn,
        plan: RoutePlan,
        roster: &Arc<Roster>,
        before: RouteState,
        after: RouteState,
    ) -> Result<Extended> {
        let Context { db, options, timing, .. } = &*self.context;
        conn.execute_all(moves::writes(db, &plan.placements, &options.fast_paths)).await?;
        let lease_ends = before.now + timing.lease;
        let write_state = |state: RouteState| if state == before { Vec::new() } else { vec![state.write()] };
        let extended =
            lanes::extend(&mut conn, plan.extensions, roster, after, lease_ends, &options.fast_paths, write_state)
                .await?;
        let others_can_help = !extended.unclaimed.is_empty() && roster.members.len() > 1;
        if others_can_help && let Some(call) = options.notifier.notification(db) {
            conn.execute(notify(call)).await?;
        }
        conn.commit().await.map(|()| extended)
    }
}
