//! Joining, staying on and leaving the roster.

use outbox::store::{Member, micros};

use super::Relay;
use crate::{
    sql::{Query, Result},
    tables::{roster, state::State},
};

impl Relay {
    pub async fn heartbeat(&self) -> Result<bool> {
        let _turn = self.db.turn_to_write().await;
        let mut conn = self.db.connect().await?;
        let beat = Query::new("UPDATE @relays SET expires_at = @now + $1 WHERE id = $2");
        let present = conn.execute(beat.bind(micros(self.timing.lease)).bind(self.id.to_string())).await? > 0;
        let silent = Query::new("SELECT count(*) FROM @relays WHERE expires_at < @now");
        Ok(present
            && conn.fetch_one(silent, |row| row.int()).await? == 0
            && self.roster.lock().topology.handovers.is_empty())
    }

    /// Puts this relay on the roster as `member`, or takes it off, and brings the topology up to date.
    pub async fn amend(&self, member: Option<&Member>, sweep: bool) -> Result<()> {
        if member.is_some_and(|member| member.manifest.captured && member.started_at.is_none()) {
            self.check_capture().await?;
        }
        if sweep {
            self.evict_the_silent().await?;
        }
        let finished = self.finished_handovers().await?;
        let mut conn = self.db.begin().await?;
        let state = State::lock(&mut conn).await?;
        let (before, silent) = roster::read(&mut conn).await?;
        let mut after = before.clone();
        after.members.retain(|other| {
            if other.id == self.id { member.is_some() } else { !(sweep && silent.contains(&other.id)) }
        });
        if let Some(member) = member.filter(|_| after.members.iter().all(|other| other.id != self.id)) {
            // Later than every other, even if the clock is coarse or has been set back.
            let latest = after.members.iter().filter_map(|other| other.started_at).max().unwrap_or(0);
            let member = Member { started_at: member.started_at.or(Some(state.now.max(latest + 1))), ..member.clone() };
            conn.execute(roster::add(&member, state.now + micros(self.timing.lease))).await?;
            after.members.push(member);
        }
        after.topology.handovers.retain(|handover| !finished.contains(handover));
        after.reconcile(state.next_position);
        roster::write(&mut conn, state, &before, &after).await?;
        conn.commit().await?;
        self.roster_at(&mut self.db.connect().await?, None).await.map(drop)
    }

    /// Without a slot, integration events would be let go with nobody to publish them.
    async fn check_capture(&self) -> Result<()> {
        let (dialect, mut conn) = (self.db.dialect, self.db.connect().await?);
        let query = Query::new(format!("SELECT 1 FROM @state WHERE {}", dialect.is_captured().unwrap_or("1 = 0")));
        conn.fetch_first(query, |_| Ok(())).await?.ok_or_else(|| {
            let needs =
                "`published_by_cdc` needs PostgreSQL, a publication of the outbox's table, and a replication slot";
            outbox::Error::Invalid(format!("cannot start the relay: {needs}: start the connector first"))
        })
    }

    /// A frozen relay may hold the route lock, or rows that its handlers wrote.
    async fn evict_the_silent(&self) -> Result<()> {
        let mut conn = self.db.connect().await?;
        for relay in roster::read(&mut conn).await?.1.into_iter().filter(|relay| *relay != self.id) {
            // Another role's sessions cannot be ended. The limits that the relay set on them still hold.
            if let Err(error) = self.db.dialect.evict(&mut conn, relay).await {
                tracing::debug!(%relay, %error, "could not end a silent relay's transactions");
            }
        }
        Ok(())
    }

    /// No lane gains a message from before a handover, so this needs no lock.
    async fn finished_handovers(&self) -> Result<Vec<outbox::store::Handover>> {
        let (roster, mut finished) = (self.roster.lock().clone(), Vec::new());
        for handover in &roster.topology.handovers {
            let query =
                Query::new("SELECT head FROM @lanes WHERE subscriber = $1 AND head < $2 AND pending > 0 LIMIT 1");
            let query = query.bind(&*handover.from).bind(handover.at);
            if self.db.connect().await?.fetch_first(query, |row| row.int()).await?.is_none() {
                finished.push(handover.clone());
            }
        }
        Ok(finished)
    }
}
