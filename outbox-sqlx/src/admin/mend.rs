//! Replaying and discarding dead letters.

use outbox::store::{Lane, LaneId};

use super::{
    Admin, Filter, PAGE,
    dead_letters::{DEAD, Found},
};
use crate::{
    sql::{Conn, Lock, Result},
    tables::{discards, lanes, letters, packs, state::State},
};

#[derive(Clone, Copy, PartialEq)]
enum Remedy {
    Replay,
    Discard,
}

impl Remedy {
    fn applies_to(self, filter: &Filter) -> &'static str {
        if self == Self::Discard && filter.id.is_some() { "1 = 1" } else { DEAD }
    }
}

impl Admin {
    /// Delivers the matching dead letters again, and returns how many.
    ///
    /// Each runs in its key's lane, ahead of that key's pending messages, with a fresh count of attempts. Only the
    /// handlers that had not finished run.
    pub async fn replay(&self, filter: &Filter) -> Result<u64> {
        self.mend(filter, Remedy::Replay).await
    }

    /// Gives up on the matching dead letters for good, and returns how many. A lane that they held goes on.
    ///
    /// A filter with an id also stops a replay that is still being retried.
    pub async fn discard(&self, filter: &Filter) -> Result<u64> {
        self.mend(filter, Remedy::Discard).await
    }

    /// How many dead letters [`discard`](Self::discard) would give up on.
    pub async fn count_discardable(&self, filter: &Filter) -> Result<u64> {
        self.count_letters(filter, Remedy::Discard.applies_to(filter)).await
    }

    async fn mend(&self, filter: &Filter, remedy: Remedy) -> Result<u64> {
        let filter = &self.as_of_now(filter.clone()).await?;
        let (which, mut cursor, mut total) = (remedy.applies_to(filter), None, 0);
        loop {
            let page = self.find_letters(filter, which, cursor.as_ref(), PAGE).await?;
            let Some(last) = page.last() else { return Ok(total) };
            cursor = Some(last.report.cursor.clone());
            let mut conn = self.db.begin().await?;
            total += mend_page(&mut conn, page, remedy).await?;
            self.commit_and_wake(conn).await?;
        }
    }
}

fn keys(page: &[Found]) -> Vec<(&LaneId, i64)> {
    page.iter().map(|found| (&found.lane, found.letter.position)).collect()
}

/// Changes the letters under their lanes' locks, and tells each lane to look at them.
async fn mend_page(conn: &mut Conn, mut page: Vec<Found>, remedy: Remedy) -> Result<u64> {
    // With the route lock, nobody else makes a lane.
    let (db, state) = (conn.db.clone(), State::lock(conn).await?);
    packs::unpack(conn, page.iter().map(|found| &found.lane).collect()).await?;
    let mut rows = lanes::find(conn, page.iter().map(|found| &found.lane).collect(), Lock::Wait).await?;
    // The page was read without locks, and another operator may have been quicker.
    let current = letters::find(conn, &keys(&page)).await?;
    page.retain(|found| current.get(&(found.lane.clone(), found.letter.position)) == Some(&found.letter));

    let mut writes = match remedy {
        Remedy::Discard => vec![db.delete("@letters", letters::keys(&keys(&page))), discards::write(&db, &keys(&page))],
        Remedy::Replay => {
            for Found { lane, letter, .. } in &mut page {
                let empty = || Lane::new(lane.clone(), state.next_position, state.next_position - 1, 0, state.now);
                rows.entry(lane.clone()).or_insert_with(empty);
                letter.replaying = true;
            }
            let letters: Vec<_> = page.iter().map(|found| (&found.lane, &found.letter)).collect();
            vec![letters::write(&db, &letters, state.now)]
        }
    };
    // After a discard, only a lane that is held, or may be about to be, has anything to look at.
    let mut lanes: Vec<_> = rows
        .into_values()
        .filter(|lane| remedy == Remedy::Replay || lane.letters > 0 || lane.token.is_some())
        .collect();
    for lane in &mut lanes {
        lane.letters += 1;
        lane.wake(state.now);
    }
    writes.push(lanes::write(&db, &lanes));
    conn.execute_all(writes).await.map(|()| page.len() as u64)
}
