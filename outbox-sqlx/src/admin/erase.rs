//! Removing messages for good, ahead of the retention.

use outbox::{
    DeadLettered, Event,
    store::{LaneNumber, Position, Stored},
};
use serde::Serialize;

use super::{
    filter::{Condition, Filter},
    handle::{Admin, PAGE},
    search::Placed,
};
use crate::{
    relay::upkeep,
    sql::{Batch, Query, Result, row},
    tables::{
        lanes,
        messages::Bodies,
        roster,
        state::{self, HistoryLock, IfLocked},
        timers,
    },
};

/// What [`Admin::erase`] did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// Messages that are gone.
    pub messages: u64,
    /// Matching messages that were left: they are delayed, unrouted, waiting, pending, set aside or dead, or came during the call.
    pub still_owed: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Count,
    Erase,
}

struct Sought<'a> {
    filter: Filter,
    bodies: Bodies,
    /// What the filter cannot say.
    is_meant: &'a (dyn Fn(&Stored) -> bool + Sync),
}

row! {
    struct Found {
        lane: LaneNumber = "t.lane",
        position: Position = "t.position",
        is_unneeded: bool = "CASE WHEN @unneeded AND @has_no_error THEN 1 ELSE 0 END",
    }
}

impl Admin {
    /// Removes the matching messages that are delivered or discarded, with every error about them, [`DeadLettered`] events
    /// included. It leaves what is still owed, and counts that: call it again once those are delivered, discarded or cancelled.
    ///
    /// It does not reach the events that handlers derived, unless the filter matches those too. They inherit headers, so a
    /// header finds the most. Nor does it reach brokers, logs, backups, or the database's own dead rows.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let outbox = outbox_sqlx::Outbox::new(sqlx::SqlitePool::connect("sqlite::memory:").await?);
    /// # outbox.migrate().await?;
    /// let erased = outbox.erase(&outbox_sqlx::admin::Filter::all().header("customer", "42")).await?;
    /// assert_eq!(erased.still_owed, 0);
    /// # Ok(()) }
    /// ```
    pub async fn erase(&self, filter: &Filter) -> Result<Erased> {
        let erased = self.erase_or_count(filter, Mode::Erase).await?;
        // The name of a timer that has fired may say as much as its message did.
        loop {
            let mut conn = self.db.begin().await?;
            let now = state::clock(&mut conn).await?.now;
            let pruned = timers::prune(&mut conn, now, PAGE).await?;
            conn.commit().await?;
            if pruned < PAGE {
                return Ok(erased);
            }
        }
    }

    /// What [`erase`](Self::erase) would answer.
    pub async fn count_erasable(&self, filter: &Filter) -> Result<Erased> {
        self.erase_or_count(filter, Mode::Count).await
    }

    async fn erase_or_count(&self, filter: &Filter, mode: Mode) -> Result<Erased> {
        filter.refuse("the messages to erase", Condition::NOT_OF_A_MESSAGE)?;
        // The errors about a message know only its id.
        filter.refuse("the messages to erase", &[Condition::Place])?;
        let selects = |id, key: Option<&str>, event: &str| {
            filter.id.is_none_or(|sought| sought == id)
                && (filter.key.is_none() || filter.key.as_deref() == key)
                && filter.event.as_ref().is_none_or(|sought| sought == event)
        };
        let is_about_a_match = |stored: &Stored| {
            let notice = &stored.message;
            // One that matches by itself is found by the first search.
            !selects(notice.id(), notice.key(), notice.name())
                && serde_json::from_slice(notice.payload())
                    .is_ok_and(|dead: DeadLettered| selects(dead.id, dead.key.as_deref(), &dead.event))
        };
        let mut searches = vec![Sought { filter: filter.clone(), bodies: Bodies::NONE, is_meant: &|_| true }];
        // An event about a death has the message's headers, and names the rest in its payload.
        if filter.id.is_some() || filter.key.is_some() || filter.event.is_some() {
            let notices = Filter::all().event(DeadLettered::NAME);
            let filter = Filter { headers: filter.headers.clone(), since: filter.since, ..notices };
            searches.push(Sought { filter, bodies: Bodies::ALL, is_meant: &is_about_a_match });
        }
        let (mut erased, end) = (Erased::default(), state::next_position(&mut self.db.connect().await?).await?);
        for Sought { filter, bodies, is_meant } in &searches {
            let mut routed = self.search_routed(filter, *bodies, Position::FIRST..end);
            while let Some(mut page) = routed.next_page().await? {
                page.retain(|one| is_meant(&one.stored));
                if !page.is_empty() {
                    self.erase_page(&page, mode, &mut erased).await?;
                }
            }
        }
        // This comes last, since a message that was just erased may have left returned events.
        for sought in &searches {
            erased.still_owed += self.count_from(sought, end).await?;
        }
        Ok(erased)
    }

    /// Counts what had not been routed before this position. It reads in the direction in which messages move, so that one on
    /// its way is never missed.
    async fn count_from(&self, Sought { filter, bodies, is_meant }: &Sought<'_>, position: Position) -> Result<u64> {
        let (mut unrouted, mut count) = (self.search_unrouted(filter, *bodies, "1 = 1".into()), 0);
        while let Some(page) = unrouted.next_page().await? {
            count += page.iter().filter(|one| is_meant(&one.stored)).count() as u64;
        }
        for mut search in
            [self.search_waiting(filter, *bodies), self.search_routed(filter, *bodies, position..Position::END)]
        {
            while let Some(page) = search.next_page().await? {
                count += page.iter().filter(|one| is_meant(&one.stored)).count() as u64;
            }
        }
        Ok(count)
    }

    async fn erase_page(&self, page: &[Placed], mode: Mode, erased: &mut Erased) -> Result<()> {
        let mut conn = if mode == Mode::Erase { self.db.begin().await? } else { self.db.read().await? };
        if mode == Mode::Erase {
            HistoryLock::take(&mut conn, IfLocked::Wait).await?;
        }
        let kept_from = roster::read(&mut conn).await?.roster.topology.kept_from();
        let places = Batch::default()
            .int("lane", page.iter().map(|one| one.lane))
            .int("position", page.iter().map(|one| one.stored.location));
        let sql = "SELECT @columns FROM @lookup(@messages, t.lane = b.lane AND t.position = b.position)";
        let query = Query::new("find what can be erased", sql).define("unneeded", upkeep::unneeded());
        let mut found: Vec<Found> =
            conn.fetch(query.define("has_no_error", lanes::has_no_error()).batch(places)).await?;
        erased.still_owed += found.extract_if(.., |one| !one.is_unneeded || one.position >= kept_from).count() as u64;
        erased.messages += found.len() as u64;
        if mode == Mode::Erase {
            let positions = Batch::default().int("position", found.iter().map(|one| one.position));
            let places = positions.clone().int("lane", found.iter().map(|one| one.lane));
            let deletes = [
                Query::delete("erase messages", "@messages", places),
                Query::delete("delete marks", "@marks", positions),
            ];
            conn.execute_all(deletes.into()).await?;
        }
        conn.commit().await
    }
}
