use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::SystemTime,
};

use outbox::{
    Error,
    store::{Binding, Manifest, Member, Roster, Subscriber},
};
use serde::Serialize;
use uuid::Uuid;

use super::handle::{Admin, PAGE, rfc3339};
use crate::{
    sql::{Conn, Query, Result},
    tables::{
        lanes,
        letters::{self, LaneLetter},
        roster::{self, Snapshot},
        state::RouteState,
    },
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
        let snapshot = roster::read(&mut self.db.connect().await?).await?;
        let topology = &snapshot.roster.topology;
        let names = |bindings: &BTreeSet<Binding>| bindings.iter().map(|binding| binding.handler.clone()).collect();
        let report = |Member { id, started_at, manifest }: &Member| RelayReport {
            id: *id,
            host: manifest.host.clone(),
            pid: manifest.pid,
            started_at: started_at.unwrap_or_default().into(),
            handlers: manifest.subscribers.iter().map(|(name, bindings)| (name.clone(), names(bindings))).collect(),
            runs: topology.subscribers.keys().filter(|name| topology.runs(manifest, name)).cloned().collect(),
        };
        Ok(snapshot.live().map(report).collect())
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
        let (name, mut dropped) = (Arc::from(subscriber.trim()), 0);
        loop {
            // It stays on the roster until its last row is gone, so that an interrupted call can be made again.
            let mut conn = self.db.begin().await?;
            let state = RouteState::lock(&mut conn).await?;
            let before = roster::read(&mut conn).await?;
            let mut after = before.roster.clone();
            known(&mut after, &name)?.subscriptions.iter_mut().for_each(|one| one.close(state.next_position));
            drop_relays_having(&before, &mut after, &name, |manifest| manifest.subscribers.contains_key(&*name))?;
            let page = drop_work(&mut conn, &name).await?;
            if page.is_none() {
                after.topology.subscribers.remove(&*name);
            }
            roster::write(&mut conn, state, &before.roster, &after).await?;
            self.options.commit_and_wake(conn).await?;
            let Some(messages) = page else { return Ok(dropped) };
            dropped += messages;
        }
    }

    /// Ends the absence of a handler that will not return, and drops what was set aside for it. See
    /// [`SubscriberStatus::absent`](outbox::status::SubscriberStatus::absent).
    pub async fn retire_handler(&self, subscriber: &str, handler: &str) -> Result<()> {
        let (subscriber, handler) = (subscriber.trim(), handler.trim());
        self.change_roster(|before, state, after| {
            let known = known(after, subscriber)?;
            let absent: BTreeSet<_> = known.absent().map(|(binding, _)| binding.clone()).collect();
            if !known.retire_handler(handler, state.next_position) {
                let names: BTreeSet<_> = absent.iter().map(|binding| &binding.handler).collect();
                return Err(Error::NotFound(format!(
                    "{subscriber} has no absent handler {handler:?}; its absent ones are {names:?}"
                )));
            }
            let is_retired = |binding: &Binding| binding.handler == handler && absent.contains(binding);
            let has_it = |manifest: &Manifest| {
                manifest.subscribers.get(subscriber).is_some_and(|has| has.iter().any(is_retired))
            };
            drop_relays_having(before, after, &format!("{subscriber}/{handler}"), has_it)
        })
        .await
    }

    async fn set_paused(&self, subscriber: &str, paused: bool) -> Result<()> {
        self.change_roster(|_, _, after| known(after, subscriber.trim()).map(|known| known.paused = paused)).await
    }
}

/// A relay that has what is being retired would subscribe it again. So silent ones are dropped, and a live one is an error.
fn drop_relays_having(
    before: &Snapshot,
    after: &mut Roster,
    what: &str,
    has_it: impl Fn(&Manifest) -> bool,
) -> Result<()> {
    if let Some(Manifest { host, pid, .. }) = before.live().map(|member| &member.manifest).find(|one| has_it(one)) {
        return Err(Error::Invalid(format!(
            "a live relay ({host}, process {pid}) still has {what}: deploy without it first"
        )));
    }
    after.members.retain(|member| !has_it(&member.manifest));
    Ok(())
}

pub(super) fn known<'a>(roster: &'a mut Roster, name: &str) -> Result<&'a mut Subscriber> {
    let names: Vec<_> = roster.topology.subscribers.keys().cloned().collect();
    let unknown = || Error::NotFound(format!("there is no subscriber {name:?}; the subscribers are {names:?}"));
    roster.topology.subscribers.get_mut(name).ok_or_else(unknown)
}

/// Deletes a page of a subscriber's lanes and dead letters, and counts their messages. `None` if there were none.
async fn drop_work(conn: &mut Conn, subscriber: &Arc<str>) -> Result<Option<u64>> {
    let pending = lanes::delete_page(conn, subscriber, PAGE).await?;
    let query = Query::new(
        "list a subscriber's dead letters",
        "SELECT @columns FROM @letters d WHERE subscriber = $1 LIMIT $2",
    );
    let dead = letters::fetch(conn, query.bind(&**subscriber).bind(PAGE)).await?;
    conn.execute(letters::delete(&Vec::from_iter(dead.iter().map(LaneLetter::key)))).await?;
    Ok((pending.is_some() || !dead.is_empty()).then(|| pending.unwrap_or(0) + dead.len() as u64))
}
