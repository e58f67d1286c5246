//! Settle and renew: lock the lanes in one statement, and change them, if the lease still holds, in later ones.

use outbox::store::{LaneState, Recorded, Renewal, Settled, Settlement, Wakeup, micros};

use super::Relay;
use crate::{
    enqueue,
    sql::{Lock, Result},
    tables::{
        lanes, letters,
        packs::{self, Packs},
        state,
    },
};

impl Relay {
    pub async fn settle(&self, settlements: &[&Settlement]) -> Result<Vec<Recorded>> {
        let mut conn = self.db.begin().await?;
        let packed = settlements.iter().filter(|one| packs::may_hold(one.token)).map(|one| one.id.subscriber.clone());
        let mut packs = Packs::read(&mut conn, packed.collect(), Lock::Wait).await?;
        let unpacked = settlements.iter().map(|one| &one.id).filter(|id| !packs.contains(id));
        let mut rows = lanes::find(&mut conn, unpacked.collect(), Lock::Wait).await?;
        let (now, _) = state::clock(&mut conn).await?;
        let (mut recorded, mut updated, mut deleted) = (Vec::new(), Vec::new(), Vec::new());
        let (mut dead, mut dead_again, mut replayed, mut events) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for settlement @ Settlement { id, token, work, .. } in settlements {
            // A group may hold an old lease on a lane beside the one that replaced it.
            let has_row = rows.get(id).is_some_and(|lane| lane.token == Some(*token));
            let lane = if has_row { rows.remove(id) } else { packs.take(id, *token) };
            let head = lane.as_ref().map_or(0, |lane| lane.head);
            let settled = lane.map_or(Settled::Stale, |lane| lane.settle(settlement, now));
            if let (Some(work), Settled::Update(_) | Settled::Delete) = (work, &settled) {
                for letter in &work.letters {
                    if letter.position < head { &mut dead_again } else { &mut dead }.push((id, letter));
                }
                replayed.extend(work.replayed.iter().map(|&position| (id, position)));
                events.extend_from_slice(&work.events);
            }
            recorded.push(match &settled {
                Settled::Stale => Recorded::Stale,
                Settled::Delete => Recorded::Gone,
                Settled::Update(lane) if lane.due_at <= now => Recorded::Due,
                Settled::Update(_) | Settled::Repeated => Recorded::Later,
            });
            match settled {
                Settled::Update(lane) => updated.push(lane),
                Settled::Delete if has_row => deleted.push(id),
                Settled::Delete | Settled::Stale | Settled::Repeated => {}
            }
        }
        // An operator may have discarded a letter while it was being replayed.
        let remaining =
            letters::find(&mut conn, &dead_again.iter().map(|(id, letter)| (*id, letter.position)).collect::<Vec<_>>())
                .await?;
        dead.extend(
            dead_again.into_iter().filter(|(id, letter)| remaining.contains_key(&((*id).clone(), letter.position))),
        );
        let db = &self.db;
        let mut writes = packs.write(db);
        writes.extend([
            db.delete("@lanes", lanes::keys(deleted.into_iter())),
            lanes::write(db, &updated),
            db.delete("@letters", letters::keys(&replayed)),
            letters::write(db, &dead, now),
        ]);
        conn.execute_all(writes).await?;
        if events.is_empty() {
            return conn.commit().await.map(|()| recorded);
        }
        enqueue::insert(&mut conn.executor()?, &self.options.bell, &events).await?;
        conn.commit().await?;
        self.options.bell.ring(Wakeup::now);
        Ok(recorded)
    }

    pub async fn renew(&self, leases: &[Renewal]) -> Result<Vec<bool>> {
        let mut conn = self.db.begin().await?;
        let packed = leases.iter().filter(|lease| packs::may_hold(lease.token)).map(|lease| &lease.lane);
        packs::unpack(&mut conn, packed.collect()).await?;
        let rows = lanes::find(&mut conn, leases.iter().map(|lease| &lease.lane).collect(), Lock::Wait).await?;
        let due_at = state::clock(&mut conn).await?.0 + micros(self.timing.lease);
        let (mut kept, mut renewed) = (Vec::new(), Vec::new());
        for Renewal { lane, token, running } in leases {
            let ours = rows.get(lane).filter(|lane| lane.token == Some(*token)).cloned();
            kept.push(ours.is_some());
            renewed.extend(ours.map(|mut lane| {
                let earlier = lane.trouble.filter(|trouble| trouble.state != LaneState::Slow);
                (lane.due_at, lane.trouble) = (due_at, running.clone().or(earlier));
                lane
            }));
        }
        conn.execute(lanes::write(&self.db, &renewed)).await?;
        conn.commit().await.map(|()| kept)
    }
}
