//! Delivering stored messages again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use outbox::{
    Error,
    store::{Backfill, Backfilled, DbTime, LaneNumber, Position, Topology, Treatment},
};
use serde::Serialize;

use super::{
    filter::{Condition, Filter},
    handle::{Admin, optional_rfc3339},
    subscribers::known,
};
use crate::{
    history::{self, Owed, backfill},
    sql::Result,
    tables::{
        messages::Bodies,
        roster,
        state::{self, IfLocked},
    },
};

/// A lane lists the messages that a redelivery leaves out because they were given up on.
const MOST_GIVEN_UP: u64 = 100_000;
const WHEN_BUSY: Duration = Duration::from_millis(100);

/// What [`Admin::redeliver`] sends again, and what it leaves out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Redelivery {
    /// Messages that at least one handler gets again.
    pub messages: u64,
    /// Of those, the ones that the named transactional handler has applied, and applies a second time.
    pub applied_again: u64,
    /// For each transactional handler, how many messages it does not get because it has applied them.
    pub already_applied: BTreeMap<String, u64>,
    /// Messages that a handler does not get because they are its dead letters, or were discarded.
    pub given_up: u64,
    /// Set if the filter reaches back into history that has been pruned: messages from this time and before may be missing.
    #[serde(serialize_with = "optional_rfc3339")]
    pub pruned_until: Option<SystemTime>,
}

impl Admin {
    /// Delivers the matching stored messages again to one subscriber, under the same ids.
    ///
    /// Each key's messages come in order, ahead of its pending ones. The events that handlers return are not enqueued a
    /// second time, and [`Context::is_redelivery`](outbox::Context::is_redelivery) is true. A handler gets only messages that
    /// it was owed before, and none that it gave up on.
    ///
    /// A transactional handler is left out where it has applied the message. To rebuild what one has written, pause the
    /// subscriber, empty your tables, name the handler in [`Filter::handler`], and resume. It then applies each message
    /// once more. Look at [`count_redeliverable`](Self::count_redeliverable) before you empty anything: its
    /// [`pruned_until`](Redelivery::pruned_until) says whether the history is whole.
    ///
    /// It returns once the work is in the subscriber's lanes, and [`catching_up`](super::SubscriberStatus::catching_up) shows
    /// what is left. If the call is dropped after it has counted, relays finish it. A matching message that is delivered while
    /// it counts is sent again too, so that no key ends on an old one.
    ///
    /// ```no_run
    /// # async fn reindex(outbox: outbox_sqlx::Outbox<sqlx::Sqlite>) -> Result<(), outbox::Error> {
    /// let yesterday = std::time::SystemTime::now() - std::time::Duration::from_secs(86_400);
    /// let sent = outbox.redeliver("search", &outbox_sqlx::admin::Filter::all().since(yesterday)).await?;
    /// println!("{} messages", sent.messages);
    /// # Ok(()) }
    /// ```
    pub async fn redeliver(&self, subscriber: &str, filter: &Filter) -> Result<Redelivery> {
        self.redeliver_with_progress(subscriber, filter, |_| {}).await
    }

    /// What [`redeliver`](Self::redeliver) would answer.
    pub async fn count_redeliverable(&self, subscriber: &str, filter: &Filter) -> Result<Redelivery> {
        Ok(self.survey(subscriber.trim(), filter, |_| {}).await?.0)
    }

    /// As [`redeliver`](Self::redeliver). `progress` gets the share of the call that is done, from 0 to 1.
    pub async fn redeliver_with_progress(
        &self,
        subscriber: &str,
        filter: &Filter,
        mut progress: impl FnMut(f64),
    ) -> Result<Redelivery> {
        let subscriber = subscriber.trim();
        let (redelivery, mut request) = self.survey(subscriber, filter, |share| progress(share / 2.0)).await?;
        if redelivery.messages == 0 {
            return Ok(redelivery);
        }
        self.change_roster(|_, state, after| {
            if filter.until.is_none() && filter.place.is_none() {
                request.until = state.next_position;
            }
            known(after, subscriber).map(|known| known.backfills.push(request.clone()))
        })
        .await?;
        loop {
            let started = Instant::now();
            let step = backfill::write_page(&self.db, &self.options, IfLocked::Wait).await?;
            if !step.remaining.contains(&request.id) {
                return Ok(redelivery);
            }
            if let Some((_, position)) = step.reached.filter(|(id, _)| *id == request.id) {
                progress((1.0 + share(&request, position)) / 2.0);
            }
            // The router needs the route lock too.
            tokio::time::sleep(if step.outcome == Backfilled::Page { started.elapsed() / 4 } else { WHEN_BUSY }).await;
        }
    }

    /// Counts without locks, and gives the backfill that covers what it found.
    async fn survey(
        &self,
        subscriber: &str,
        filter: &Filter,
        mut progress: impl FnMut(f64),
    ) -> Result<(Redelivery, Backfill)> {
        filter.refuse("the messages to redeliver", &[Condition::Error, Condition::Timer])?;
        if filter.exact_handlers.is_some() {
            return Err(Error::Invalid(
                "a redelivery is to a whole subscriber or to one handler: use `handler`".into(),
            ));
        }
        let (topology, mut request) = self.request(subscriber, filter).await?;
        let (name, mut redelivery) = (Arc::from(subscriber), Redelivery::default());
        let (mut next, mut first) = (Some(request.from), None);
        while let Some(from) = next {
            progress(share(&request, from));
            let mut conn = self.db.read().await?;
            let page = Owed::read(&mut conn, &topology, &name, &request, from).await?;
            conn.commit().await?;
            first = first.or(page.items.first().map(|one| one.position));
            redelivery.count(&page);
            next = page.next;
        }
        if redelivery.given_up > MOST_GIVEN_UP {
            return Err(Error::Invalid(format!(
                "{} of these messages are dead letters or were discarded, and a redelivery can leave out at most \
                 {MOST_GIVEN_UP}: replay them first, or narrow the filter",
                redelivery.given_up
            )));
        }
        request.from = first.unwrap_or(request.from);
        // A message that was asked for by its id is whole once it is found.
        if first.is_none() || (filter.id.is_none() && filter.place.is_none()) {
            redelivery.pruned_until = self.pruned_within(filter).await?;
        }
        Ok((redelivery, request))
    }

    async fn pruned_within(&self, filter: &Filter) -> Result<Option<SystemTime>> {
        let mut conn = self.db.read().await?;
        let pruned_until = state::pruned_until(&mut conn).await?.map(SystemTime::from);
        conn.commit().await?;
        Ok(pruned_until.filter(|&pruned_until| filter.since.is_none_or(|since| since <= pruned_until)))
    }

    /// Turns the filter into a range of positions.
    async fn request(&self, subscriber: &str, filter: &Filter) -> Result<(Topology, Backfill)> {
        if let Some(other) = filter.subscriber.as_deref().filter(|other| other.trim() != subscriber) {
            return Err(Error::Invalid(format!(
                "the filter names the subscriber {other:?}, and the call {subscriber:?}"
            )));
        }
        let mut conn = self.db.read().await?;
        let end = state::next_position(&mut conn).await?;
        let mut roster = roster::read(&mut conn).await?.roster;
        let handlers: BTreeSet<_> = known(&mut roster, subscriber)?
            .subscriptions
            .iter()
            .filter(|one| one.is_open())
            .map(|one| one.binding.handler.clone())
            .collect();
        let mut request = Backfill::new(Position::FIRST, end);
        if let Some(since) = filter.since {
            request.from = history::first_since(&mut conn, since.into(), end).await?;
        }
        if let Some(until) = filter.until {
            request.until =
                history::first_since(&mut conn, DbTime::from(until) + Duration::from_micros(1), end).await?;
        }
        conn.commit().await?;
        if let Some(place) = filter.place {
            let position = place.position().unwrap_or(Position::END);
            (request.from, request.until) =
                (request.from.max(position).min(end), request.until.min(position.min(end).next()));
        }
        request.again = Some(filter.selection());
        request.handler = filter.handler.as_deref().map(|name| name.trim().into());
        if let Some(asked) = &request.handler
            && request.handlers(&roster.topology, subscriber).is_empty()
        {
            return Err(Error::NotFound(format!(
                "{subscriber} has no handler {asked:?}; its handlers are {handlers:?}"
            )));
        }
        request.narrow_to(self.only_lane(filter).await?);
        Ok((roster.topology, request))
    }

    /// The lane that has all of the filter's messages, if an index can say so.
    async fn only_lane(&self, filter: &Filter) -> Result<Option<LaneNumber>> {
        if filter.key.is_some() || filter.id.is_none() {
            return Ok(filter.key.as_deref().map(LaneNumber::of_key));
        }
        let (mut search, mut lanes) =
            (self.search_routed(filter, Bodies::NONE, Position::FIRST..Position::END), BTreeSet::new());
        while let Some(page) = search.next_page().await? {
            lanes.extend(page.iter().map(|one| one.lane));
        }
        Ok((lanes.len() <= 1).then(|| lanes.pop_first().unwrap_or(LaneNumber::UNASSIGNED)))
    }
}

/// How much of a backfill's range lies before this position.
fn share(backfill: &Backfill, position: Position) -> f64 {
    let length = |to: Position| to.get().saturating_sub(backfill.from.get()) as f64;
    (length(position) / length(backfill.until).max(1.0)).min(1.0)
}

impl Redelivery {
    fn count(&mut self, page: &Owed) {
        for message in page.items.chunk_by(|one, next| one.position == next.position) {
            let delivered = || message.iter().filter(|one| !one.is_pending || one.treatment == Treatment::ApplyAgain);
            let any = |treatment| u64::from(delivered().any(|one| one.treatment == treatment));
            self.messages += any(Treatment::Deliver).max(any(Treatment::ApplyAgain));
            self.applied_again += any(Treatment::ApplyAgain);
            self.given_up += any(Treatment::LeaveGivenUp);
            let applied = delivered().filter(|one| one.treatment == Treatment::LeaveApplied);
            for handler in applied.map(|one| &one.subscription.binding.handler).collect::<BTreeSet<_>>() {
                *self.already_applied.entry(handler.clone()).or_default() += 1;
            }
        }
    }
}
