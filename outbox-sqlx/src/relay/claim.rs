//! Claim: lease due lanes, and in the same transaction read all that their turns will go by.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use outbox::store::{
    Agenda, Capacity, Claim, DeadLetterRow, Lane, LaneId, LaneNumber, Page, Position, Priority, Replay, Token, Topology,
};

use super::leasing::Leaser;
use crate::{
    sql::{Conn, Range, Result},
    tables::{
        lanes::{self, Locked},
        letters::{self, LetterKey},
        messages::{self, Bodies},
        state,
    },
};

const MOST_REPLAYS_IN_A_TURN: usize = 100;

/// Locks the lanes that go first.
async fn lock_due(
    Leaser { context, floors, rotations }: &Leaser,
    conn: &mut Conn,
    subscriber: &Arc<str>,
    priority: Priority,
    capacity: &Capacity,
) -> Result<Vec<Lane>> {
    let roster = context.known_roster();
    let known = roster.topology.subscribers.get(&**subscriber);
    if priority == Priority::Fresh && known.is_some_and(|known| known.fair_by.is_some()) {
        let mut rotation = rotations.lock().get(subscriber).copied().unwrap_or_default();
        let due = rotation.lock_due(conn, subscriber, roster.version, capacity).await?;
        rotations.lock().insert(subscriber.clone(), rotation);
        return Ok(due);
    }
    let (from, wake_epoch) = (floors.claim_from(subscriber, priority), known.map(|known| known.wake_epoch));
    let due = lanes::lock_due(conn, subscriber, priority, from, wake_epoch.unwrap_or_default(), capacity.lanes).await?;
    let is_full = due.len() == capacity.lanes;
    floors.claimed(subscriber, priority, if is_full { due.last().and_then(|lane| lane.due.time()) } else { None });
    Ok(due)
}

pub async fn claim(
    leaser: &Leaser,
    subscriber: &Arc<str>,
    priority: Priority,
    capacity: &Capacity,
) -> Result<Vec<Claim>> {
    let context = &*leaser.context;
    let mut conn = context.db.begin().await?;
    let mut due = lock_due(leaser, &mut conn, subscriber, priority, capacity).await?;
    if due.is_empty() {
        return conn.commit().await.map(|()| Vec::new());
    }
    // Read after the lanes, so that the roster is no older than anything routed into them.
    let clock = state::clock(&mut conn).await?;
    let roster = context.roster_at(&mut conn, clock.roster).await?;
    let per_lane = capacity.messages.div_ceil(due.len()).clamp(1, capacity.per_lane);
    let agendas =
        read_agendas(&mut conn, &roster.topology, &mut due, per_lane, Bodies::up_to(capacity.largest_body)).await?;

    let (token, mut locked) = (Token::ordinary(clock.server), Locked::default());
    for lane in &mut due {
        lane.lease(token, clock.now + context.timing.lease);
        locked.put(lane.clone());
    }
    conn.execute_all(locked.writes()).await?;
    conn.commit().await?;
    let claim = |(lane, agenda)| Claim { lane, token, priority, roster: roster.clone(), agenda };
    Ok(due.into_iter().zip(agendas).map(claim).collect())
}

/// What a lane's turn is for, before its messages are read.
enum Plan {
    AwaitBackfill,
    Replay(Page<DeadLetterRow>),
    Held(Box<DeadLetterRow>),
    CatchUp(Range),
    Pending(Range),
}

async fn read_agendas(
    conn: &mut Conn,
    topology: &Topology,
    lanes: &mut [Lane],
    per_lane: usize,
    bodies: Bodies,
) -> Result<Vec<Agenda>> {
    let plans = plan(conn, topology, lanes, per_lane).await?;
    let (mut ranges, mut replayed) = (Vec::new(), Vec::new());
    for (lane, plan) in lanes.iter().zip(&plans) {
        match plan {
            Plan::Replay(letters) => {
                replayed.extend(letters.items.iter().map(|letter| (lane.id.number, letter.position)))
            }
            Plan::AwaitBackfill | Plan::Held(_) => {}
            Plan::CatchUp(range) | Plan::Pending(range) => ranges.push(*range),
        }
    }
    let mut replayed = messages::find(conn, &replayed, bodies).await?;
    let mut found = messages::read_ranges(conn, &ranges, per_lane, bodies).await?;
    let mut barriers = barriers(conn, topology, lanes).await?;
    let mut page = |range: Range| {
        let mut page = Page::of(found.remove(&range.lane).unwrap_or_default(), per_lane);
        page.is_complete |= page.items.last().is_some_and(|last| last.position() == range.last);
        page
    };
    let agenda = |(lane, plan): (&Lane, Plan)| match plan {
        Plan::Replay(Page { items, is_complete }) => {
            let replay =
                |letter: DeadLetterRow| Replay { message: replayed.remove(&(lane.id.number, letter.position)), letter };
            Agenda::Replay(Page { items: items.into_iter().map(replay).collect(), is_complete })
        }
        Plan::Held(letter) => Agenda::Held(*letter),
        Plan::AwaitBackfill => Agenda::AwaitBackfill,
        Plan::CatchUp(range) => Agenda::CatchUp { messages: page(range), until: range.last.next() },
        Plan::Pending(range) => Agenda::Pending { messages: page(range), barrier: barriers.remove(&lane.id.number) },
    };
    Ok(lanes.iter().zip(plans).map(agenda).collect())
}

/// Also drops from each lane's `held_by` the dead letters that have been discarded.
async fn plan(conn: &mut Conn, topology: &Topology, lanes: &mut [Lane], per_lane: usize) -> Result<Vec<Plan>> {
    let key = |lane: &Lane, position| LetterKey { lane: lane.id.clone(), position };
    let keys = lanes.iter().flat_map(|lane| lane.progress.held_by.iter().map(|&position| key(lane, position)));
    let mut holders = letters::find(conn, &keys.collect::<Vec<_>>()).await?;
    let limit = per_lane.min(MOST_REPLAYS_IN_A_TURN);
    let changed = lanes.iter().filter(|lane| lane.dead_letter_epoch > 0).map(|lane| &lane.id);
    // One more shows whether these are all.
    let mut replaying = letters::replaying(conn, changed.collect(), limit + 1).await?;
    let awaiting = awaiting_backfill(conn, topology, lanes).await?;
    let mut plans = Vec::with_capacity(lanes.len());
    for lane in lanes {
        lane.adopt_set_aside();
        let holding: Vec<_> =
            lane.progress.held_by.iter().filter_map(|&position| holders.remove(&key(lane, position))).collect();
        lane.progress.held_by = holding.iter().map(|letter| letter.position).collect();
        let (replays, holder) =
            (replaying.remove(&lane.id.number).unwrap_or_default(), topology.holder(lane, &holding));
        let first_letter = replays.first().into_iter().chain(holder).map(|letter| letter.position).min();
        let range = |first, last| Range { lane: lane.id.number, first, last };
        plans.push(if awaiting.contains(&lane.id.number) {
            Plan::AwaitBackfill
        } else if let Some(positions) = topology.catch_up(lane, first_letter) {
            Plan::CatchUp(range(positions.start, positions.end.previous()))
        } else if !replays.is_empty() {
            let mut replays = Page { items: replays, is_complete: true };
            replays.truncate(limit);
            Plan::Replay(replays)
        } else if let Some(letter) = holder {
            Plan::Held(letter.clone().into())
        } else {
            Plan::Pending(range(lane.head, lane.tail))
        });
    }
    Ok(plans)
}

/// Those of one subscriber's lanes whose keys have a message in the range of one of its backfills.
async fn awaiting_backfill(conn: &mut Conn, topology: &Topology, claimed: &[Lane]) -> Result<HashSet<LaneNumber>> {
    let mut awaiting = HashSet::new();
    let known = claimed.first().and_then(|lane| topology.subscribers.get(&*lane.id.subscriber));
    for backfill in known.into_iter().flat_map(|known| &known.backfills) {
        let numbers = claimed.iter().map(|lane| lane.id.number);
        let numbers = numbers.filter(|&number| backfill.lane().is_none_or(|only| only == number));
        let ranges: Vec<_> =
            numbers.map(|lane| Range { lane, first: backfill.from, last: backfill.until.previous() }).collect();
        awaiting.extend(messages::read_ranges(conn, &ranges, 1, Bodies::NONE).await?.into_keys());
    }
    Ok(awaiting)
}

/// For each of these lanes, the position at which it must wait for a subscriber that one of its handlers moved from.
async fn barriers(conn: &mut Conn, topology: &Topology, claimed: &[Lane]) -> Result<HashMap<LaneNumber, Position>> {
    let mut barriers = HashMap::new();
    for handover in &topology.handovers {
        let ours = claimed.iter().filter(|lane| *lane.id.subscriber == handover.to);
        let theirs: Vec<_> =
            ours.map(|lane| LaneId { number: lane.id.number, subscriber: handover.from.as_str().into() }).collect();
        for lane in lanes::find(conn, theirs.iter().collect()).await? {
            if lane.head < handover.at && lane.pending > 0 {
                // Handovers are in the order of their positions.
                barriers.entry(lane.id.number).or_insert(handover.at);
            }
        }
    }
    Ok(barriers)
}
