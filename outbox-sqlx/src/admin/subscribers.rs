use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use outbox::{
    Error,
    store::{LaneId, Member, Roster, Subscriber},
};
use serde::Serialize;
use uuid::Uuid;

use super::{Admin, PAGE, filter::limit, rfc3339};
use crate::{
    sql::{Conn, Lock, Query, Result, time},
    tables::{lanes, letters, roster, state::State},
};

/// A live relay.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RelayReport {
    /// Its id, new at every start.
    pub id: Uuid,
    /// The machine that it runs on.
    pub host: String,
    /// Its process there.
    pub pid: u32,
    /// When it started.
    #[serde(serialize_with = "rfc3339")]
    pub started_at: SystemTime,
    /// The handlers in its program, by subscriber.
    pub handlers: BTreeMap<String, BTreeSet<String>>,
    /// The subscribers that it runs now.
    pub runs: Vec<String>,
}

impl Admin {
    /// The live relays, oldest first.
    pub async fn relays(&self) -> Result<Vec<RelayReport>> {
        let (Roster { topology, members, .. }, silent) = roster::read(&mut self.db.connect().await?).await?;
        let report = |Member { id, started_at, manifest }| RelayReport {
            id,
            started_at: time(started_at.unwrap_or(0)),
            runs: topology.subscribers.keys().filter(|name| topology.runs(&manifest, name)).cloned().collect(),
            handlers: (manifest.subscribers.into_iter())
                .map(|(name, bindings)| (name, bindings.into_iter().map(|binding| binding.handler).collect()))
                .collect(),
            host: manifest.host,
            pid: manifest.pid,
        };
        Ok(members.into_iter().filter(|member| !silent.contains(&member.id)).map(report).collect())
    }

    /// Stops a subscriber on every relay, within a poll interval. Running handlers finish, and its messages are kept.
    pub async fn pause(&self, subscriber: &str) -> Result<()> {
        self.set_paused(subscriber, true).await
    }

    /// Lets a paused subscriber go on.
    pub async fn resume(&self, subscriber: &str) -> Result<()> {
        self.set_paused(subscriber, false).await
    }

    /// Removes a subscriber that no live relay has any more, with its backlog and dead letters. Returns how many
    /// messages it thereby never gets.
    pub async fn retire(&self, subscriber: &str) -> Result<u64> {
        let (name, mut dropped) = (subscriber.trim(), 0);
        loop {
            // It stays on the roster until its last row is gone, so that an interrupted call can be made again.
            let mut conn = self.db.begin().await?;
            let state = State::lock(&mut conn).await?;
            let (before, silent) = roster::read(&mut conn).await?;
            let mut after = before.clone();
            after
                .members
                .retain(|member| !(silent.contains(&member.id) && member.manifest.subscribers.contains_key(name)));
            known(&mut after, name)?
                .subscriptions
                .iter_mut()
                .for_each(|one| one.until = one.until.or(Some(state.next_position)));
            if let Some(member) = after.members.iter().find(|member| member.manifest.subscribers.contains_key(name)) {
                let (host, pid) = (&member.manifest.host, member.manifest.pid);
                return Err(Error::Invalid(format!(
                    "a live relay ({host}, process {pid}) still has {name}: deploy without it first"
                )));
            }
            let page = drop_work(&mut conn, name).await?;
            if page.is_none() {
                after.topology.subscribers.remove(name);
            }
            roster::write(&mut conn, state, &before, &after).await?;
            self.commit_and_wake(conn).await?;
            let Some(messages) = page else { return Ok(dropped) };
            dropped += messages;
        }
    }

    async fn set_paused(&self, subscriber: &str, paused: bool) -> Result<()> {
        let mut conn = self.db.begin().await?;
        let state = State::lock(&mut conn).await?;
        let before = roster::read(&mut conn).await?.0;
        let mut after = before.clone();
        known(&mut after, subscriber.trim())?.paused = paused;
        roster::write(&mut conn, state, &before, &after).await?;
        self.commit_and_wake(conn).await
    }
}

fn known<'a>(roster: &'a mut Roster, name: &str) -> Result<&'a mut Subscriber> {
    let names: Vec<_> = roster.topology.subscribers.keys().cloned().collect();
    let unknown = || Error::NotFound(format!("there is no subscriber {name:?}; the subscribers are {names:?}"));
    roster.topology.subscribers.get_mut(name).ok_or_else(unknown)
}

/// Deletes a page of a subscriber's lanes and dead letters, and counts their messages. `None` if there were none.
async fn drop_work(conn: &mut Conn, subscriber: &str) -> Result<Option<u64>> {
    let (db, id) = (conn.db.clone(), |lane| LaneId { lane, subscriber: subscriber.into() });
    let page = |select: &str| Query::new(format!("{select} AND subscriber = $1 {}", limit(PAGE))).bind(subscriber);
    let ids = conn.fetch(page("SELECT lane FROM @lanes WHERE due_at > 0"), |row| row.int().map(id)).await?;
    let pending: i64 =
        lanes::find(conn, ids.iter().collect(), Lock::Wait).await?.values().map(|lane| lane.pending).sum();
    let dead = conn
        .fetch(page("SELECT lane, position FROM @letters WHERE 1 = 1"), |row| Ok((id(row.int()?), row.int()?)))
        .await?;
    let keys = letters::keys(&dead.iter().map(|(id, position)| (id, *position)).collect::<Vec<_>>());
    conn.execute_all(vec![db.delete("@lanes", lanes::keys(ids.iter())), db.delete("@letters", keys)]).await?;
    Ok((ids.len() + dead.len() > 0).then_some(pending.unsigned_abs() + dead.len() as u64))
}
