//! Finding the message that kills the process, without blaming any other.
//!
//! When a process dies, thousands of lanes lose their leases with it. So suspicion grows in steps:
//!
//! 1. A lane whose lease has run out twice in a row records each message's start and end.
//! 2. A message with a start and no end runs alone: its relay starts nothing else meanwhile.
//! 3. A message is dead-lettered once three more relays have started it and died.
//!
//! Two things do not count as evidence. A relay that is still alive a lease later only lost its lease, as many do at once
//! when the database is overloaded, and running each of their messages alone would then stop all delivery. And a process that dies soon
//! after every start, for its own reasons, never gets to run the message: each death asks for a longer uptime first.

use std::time::Duration;

use tokio::{
    sync::{RwLock, RwLockReadGuard, RwLockWriteGuard},
    task::coop::unconstrained,
    time::{Instant, timeout},
};

use crate::store::{Lane, Progress, Roster};

const EXPIRED_LEASES_TO_SUSPECT: u64 = 2;
const DEATHS_ALONE_TO_BLAME: u32 = 3;

pub struct CrashIsolation {
    /// Turns share this lock. A message suspected of killing the process takes it exclusively.
    lock: RwLock<()>,
    relay_started: Instant,
    lease: Duration,
}

/// The right to run, with other turns or alone.
pub struct Admitted<'a> {
    _shared: Option<RwLockReadGuard<'a, ()>>,
    _alone: Option<RwLockWriteGuard<'a, ()>>,
}

pub fn records_starts(lane: &Lane) -> bool {
    lane.expired_leases >= EXPIRED_LEASES_TO_SUSPECT
}

/// How many relays started the message and are gone.
fn deaths(progress: &Progress, roster: &Roster) -> u32 {
    let is_gone = |relay: &&uuid::Uuid| roster.members.iter().all(|member| member.id != **relay);
    progress.started_by.iter().filter(is_gone).count() as u32
}

/// Why the message is not to be tried again, if the evidence is enough. The first death was in company.
pub fn blame(progress: &Progress, roster: &Roster) -> Option<String> {
    let is_guilty = deaths(progress, roster) > DEATHS_ALONE_TO_BLAME;
    is_guilty.then(|| format!("the process died {DEATHS_ALONE_TO_BLAME} times while this message ran alone"))
}

impl CrashIsolation {
    pub fn new(lease: Duration) -> Self {
        Self { lock: RwLock::default(), relay_started: Instant::now(), lease }
    }

    /// Waits until no suspect runs.
    pub async fn admit_with_others(&self) -> Admitted<'_> {
        // A needless yield here would count as the handlers' time, and so make them look slow.
        Admitted { _shared: Some(unconstrained(self.lock.read()).await), _alone: None }
    }

    /// Forgets the starts by relays that have outlived them. An error says when to come back, if that cannot be told yet.
    pub fn clear_survivors(
        &self,
        has_just_expired: bool,
        progress: &mut Progress,
        roster: &Roster,
    ) -> Result<(), Duration> {
        let is_listed = |relay: &uuid::Uuid| roster.members.iter().any(|member| member.id == *relay);
        // A relay that has died stays on the roster for a while after its leases have run out.
        if has_just_expired && progress.started_by.iter().any(is_listed) {
            return Err(self.lease);
        }
        progress.started_by.retain(|relay| !is_listed(relay));
        Ok(())
    }

    /// Waits until a turn whose first message has this progress may run. An error says when to come back.
    pub async fn admit(&self, progress: &Progress, roster: &Roster) -> Result<Admitted<'_>, Duration> {
        if progress.started_by.is_empty() || blame(progress, roster).is_some() {
            return Ok(self.admit_with_others().await);
        }
        let proven_at = self.relay_started + self.lease.saturating_mul(progress.started_by.len().min(4) as u32);
        if let Some(wait) = proven_at.checked_duration_since(Instant::now()) {
            return Err(wait);
        }
        // No other turn starts while this one waits, so it must not outwait a hung handler.
        let alone = timeout(self.lease, self.lock.write()).await.map_err(|_| self.lease)?;
        Ok(Admitted { _shared: None, _alone: Some(alone) })
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::store::fixtures::member;

    const LEASE: Duration = Duration::from_secs(30);

    fn started_by(relays: impl IntoIterator<Item = Uuid>) -> Progress {
        Progress { started_by: relays.into_iter().collect(), ..Progress::default() }
    }

    #[test]
    fn relays_that_only_lost_their_leases_are_no_evidence() {
        let mut roster = Roster { members: (0..4).map(|n| member(n, &[])).collect(), ..Roster::default() };
        let progress = started_by(roster.members.iter().map(|member| member.id));
        roster.members.truncate(1);
        assert_eq!(blame(&progress, &roster), None);
        roster.members.clear();
        assert!(blame(&progress, &roster).is_some());
    }

    #[tokio::test]
    async fn a_message_whose_relay_lives_on_does_not_run_alone() {
        let (isolation, roster) =
            (CrashIsolation::new(LEASE), Roster { members: vec![member(1, &[])], ..Roster::default() });
        let gone = Uuid::new_v4();
        let progress = &mut started_by([roster.members[0].id, gone]);
        assert_eq!((isolation.clear_survivors(true, progress, &roster), progress.started_by.len()), (Err(LEASE), 2));
        assert_eq!((isolation.clear_survivors(false, progress, &roster), &*progress), (Ok(()), &started_by([gone])));
    }

    #[tokio::test(start_paused = true)]
    async fn a_suspect_runs_alone_and_only_in_a_process_that_has_stayed_up() {
        let (isolation, roster) = (CrashIsolation::new(LEASE), Roster::default());
        let (innocent, suspect) = (Progress::default(), started_by([Uuid::new_v4(), Uuid::new_v4()]));
        assert_eq!(isolation.admit(&suspect, &roster).await.err(), Some(2 * LEASE));
        tokio::time::advance(3 * LEASE).await;
        let company = isolation.admit(&innocent, &roster).await;
        assert_eq!(isolation.admit(&suspect, &roster).await.err(), Some(LEASE));
        drop(company);
        let _alone = isolation.admit(&suspect, &roster).await.unwrap();
        assert!(timeout(LEASE, isolation.admit(&innocent, &roster)).await.is_err());
    }
}
