//! Settle and renew: lock the lanes in one statement, and change them, if the lease still holds, in later ones.

use outbox::store::{DbTime, Draft, Due, Recorded, Renewal, Renewed, Settled, Settlement, Wakeup, Work};

use super::context::Context;
use crate::{
    enqueue,
    sql::{Conn, Query, Result},
    tables::{
        lanes::{Change, Locked},
        letters::{self, LaneLetter, LetterKey},
        state,
    },
};

pub async fn settle(context: &Context, settlements: &[&Settlement]) -> Result<Vec<Recorded>> {
    let mut conn = context.db.begin().await?;
    let mut lanes = Locked::by_lease(&mut conn, settlements.iter().map(|one| (&one.id, one.token)).collect()).await?;
    let now = state::clock(&mut conn).await?.now;
    let (mut answers, mut effects) = (Vec::new(), Effects::default());
    for settlement in settlements {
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
    enqueue::insert(&mut conn.executor()?, &context.options.notifier, &effects.events).await?;
    conn.commit().await?;
    if !effects.events.is_empty() {
        context.options.notifier.wake_local(Wakeup::route_now);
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
    let until = state::clock(&mut conn).await?.now + context.timing.lease;
    let renew = |lease: &Renewal| {
        let mut answer = Renewed::Lost;
        lanes.update(&lease.lane, |lane| {
            if lane.token != Some(lease.token) {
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
