//! Settle and renew: lock the lanes in one statement, and change them, if the lease still holds, in later ones.

use std::{collections::HashSet, time::Duration};

use outbox::store::{
    DbTime, Draft, Due, FastPath, LaneId, Recorded, Renewal, Renewed, Settled, Settlement, Token, Work,
};

use super::context::Context;
use crate::{
    attention::Notice,
    enqueue,
    sql::{Conn, Query, Result},
    tables::{
        lanes::{self, Change, Locked},
        letters::{self, LaneLetter, LetterKey},
        state::{self, Clock},
    },
};

/// A larger group is part of a backlog, in which most lanes have more to do.
const MOST_IN_A_SHORT_SETTLE: usize = 256;

pub async fn settle(context: &Context, settlements: &[&Settlement]) -> Result<Vec<Recorded>> {
    let gone = settle_short(context, settlements).await?;
    let rest: Vec<_> = settlements.iter().copied().filter(|one| !gone.contains(&one.id)).collect();
    let is_done = rest.is_empty() && !settlements.is_empty();
    let mut answers = if is_done { Vec::new() } else { settle_locked(context, &rest).await? }.into_iter();
    let answer = |one: &&Settlement| if gone.contains(&one.id) { Some(Recorded::Gone) } else { answers.next() };
    Ok(settlements.iter().filter_map(answer).collect())
}

/// A fast path: turns that leave nothing to write but the end of their lanes are recorded by one statement, with no
/// transaction around it. Gives the lanes that are gone. One that has been extended meanwhile goes the plain way.
async fn settle_short(context: &Context, settlements: &[&Settlement]) -> Result<HashSet<LaneId>> {
    let fast_paths = &context.options.fast_paths;
    let ending = |one: &&'_ Settlement| one.only_ends_its_lane().filter(|_| matches!(one.token, Token::Ordinary(_)));
    let heads = settlements.iter().map(ending).collect::<Option<Vec<_>>>().unwrap_or_default();
    if heads.is_empty() || !fast_paths.allows(FastPath::ShortSettle, heads.len() <= MOST_IN_A_SHORT_SETTLE) {
        return Ok(HashSet::new());
    }
    let Some(mut conn) = context.db.connect_if_tuned().await? else { return Ok(HashSet::new()) };
    let finished = settlements.iter().zip(heads).map(|(one, head)| (&one.id, one.token, head)).collect();
    let gone = lanes::delete_finished(&mut conn, finished).await?;
    if !gone.is_empty() {
        fast_paths.count(FastPath::ShortSettle);
    }
    Ok(gone)
}

async fn settle_locked(context: &Context, settlements: &[&Settlement]) -> Result<Vec<Recorded>> {
    let mut conn = context.db.begin().await?;
    let mut lanes = Locked::by_lease(&mut conn, settlements.iter().map(|one| (&one.id, one.token)).collect()).await?;
    let Clock { now, server, .. } = state::clock(&mut conn).await?;
    let (mut answers, mut effects) = (Vec::new(), Effects::default());
    for &settlement in settlements {
        let given_back;
        let settlement = if settlement.token.server() == server {
            settlement
        } else if let Some(release) = settlement.without_its_work(Duration::ZERO, None) {
            // The lease is from before a failover, so its handlers' commits and its checkpoints may have been lost.
            given_back = release;
            &given_back
        } else {
            answers.push(Recorded::Stale);
            continue;
        };
        let mut answer = Recorded::Stale;
        lanes.update(&settlement.id, |lane| {
            let change;
            (answer, change) = match lane.settle(settlement, now) {
                Settled::Stale => (Recorded::Stale, Change::None),
                Settled::Repeated => (Recorded::Later, Change::None),
                Settled::Finished => (Recorded::Gone, Change::Delete),
                Settled::Updated => (when(lane.due, now), Change::Write),
            };
            if change != Change::None
                && let Some(work) = &settlement.work
            {
                effects.add(settlement, work);
            }
            change
        });
        answers.push(answer);
    }
    let mut writes = lanes.writes();
    writes.extend(effects.dead_letter_writes(&mut conn, now).await?);
    conn.execute_all(writes).await?;
    let enqueued = enqueue::insert(&mut conn.executor()?, &context.options, effects.events).await?;
    conn.commit().await?;
    if !enqueued.is_empty() {
        context.options.notifier.wake_local(Notice::Several);
    }
    Ok(answers)
}

fn when(due: Due, now: DbTime) -> Recorded {
    match due.time() {
        Some(time) if time <= now => Recorded::Due(due.priority()),
        // A parked lane may be due already, if its subscriber changed during its turn.
        Some(_) | None => Recorded::Later,
    }
}

/// What the accepted settlements write besides their lanes.
#[derive(Default)]
struct Effects {
    events: Vec<Draft>,
    dead: Vec<LaneLetter>,
    dead_catching_up: Vec<LaneLetter>,
    dead_again: Vec<LaneLetter>,
    replayed: Vec<LetterKey>,
}

impl Effects {
    fn add(&mut self, Settlement { id, .. }: &Settlement, work: &Work) {
        let own = |letter: &outbox::store::DeadLetterRow| LaneLetter { lane: id.clone(), letter: letter.clone() };
        self.events.extend_from_slice(&work.events);
        self.dead.extend(work.dead.iter().map(own));
        self.dead_catching_up.extend(work.dead_catching_up.iter().map(own));
        self.dead_again.extend(work.dead_again.iter().map(own));
        self.replayed.extend(work.replayed.iter().map(|&position| LetterKey { lane: id.clone(), position }));
    }

    async fn dead_letter_writes(&mut self, conn: &mut Conn, now: DbTime) -> Result<[Query; 2]> {
        let keys: Vec<_> = self.dead_again.iter().chain(&self.dead_catching_up).map(LaneLetter::key).collect();
        let existing = letters::find(conn, &keys).await?;
        // An operator may have discarded a dead letter while it was being replayed.
        self.dead.extend(self.dead_again.drain(..).filter(|dead| existing.contains_key(&dead.key())));
        for mut dead in self.dead_catching_up.drain(..) {
            if let Some(earlier) = existing.get(&dead.key()) {
                dead.letter = dead.letter.merged_with(earlier);
            }
            self.dead.push(dead);
        }
        Ok([letters::delete(&self.replayed), letters::write(&self.dead, now)])
    }
}

pub async fn renew(context: &Context, leases: &[Renewal]) -> Result<Vec<Renewed>> {
    let mut conn = context.vital_db.begin().await?;
    let mut lanes =
        Locked::by_lease(&mut conn, leases.iter().map(|lease| (&lease.lane, lease.token)).collect()).await?;
    let Clock { now, server, .. } = state::clock(&mut conn).await?;
    let until = now + context.timing.lease;
    let renew = |lease: &Renewal| {
        let mut answer = Renewed::Lost;
        lanes.update(&lease.lane, |lane| {
            if lane.token != Some(lease.token) || lease.token.server() != server {
                return Change::None;
            }
            lane.renew(until, lease.running.clone());
            answer = Renewed::Kept;
            Change::Write
        });
        answer
    };
    let answers = leases.iter().map(renew).collect();
    conn.execute_all(lanes.writes()).await?;
    conn.commit().await.map(|()| answers)
}
