//! A relay's workers, kept in step with the roster.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::watch;

use super::{
    config::Config,
    subscriber::Subscriber,
    transaction_slots::TransactionSlots,
    worker::{Worker, WorkerTools},
};
use crate::store::Roster;

/// A relay routes or claims about this many lanes at once, however many subscribers it has, and holds up to twice as many.
pub const MOST_LANES: usize = 16_384;

pub struct Crew {
    config: Config,
    tools: Arc<WorkerTools>,
    transactions: TransactionSlots,
    roster: watch::Receiver<Arc<Roster>>,
    /// One for every subscriber that this relay has run.
    workers: BTreeMap<Arc<str>, Arc<Worker>>,
}

impl Crew {
    pub fn new(config: Config, tools: Arc<WorkerTools>, mut roster: watch::Receiver<Arc<Roster>>) -> Self {
        roster.mark_changed();
        let transactions = TransactionSlots::new(&tools.turn.caller.limits);
        Self { config, tools, transactions, roster, workers: BTreeMap::new() }
    }

    /// Brings the workers up to date with the roster. Gives those that are new, for the caller to start.
    pub fn follow_roster(&mut self) -> Vec<Arc<Worker>> {
        if !self.roster.has_changed().unwrap_or(false) {
            return Vec::new();
        }
        let (roster, mut new) = (self.roster.borrow_and_update().clone(), Vec::new());
        for name in roster.topology.subscribers.keys() {
            if !self.workers.contains_key(&**name) && roster.topology.runs(&self.tools.program.manifest, name) {
                let (mut settings, transactions) =
                    (self.config.resolved(name), self.transactions.for_another_subscriber());
                settings.bounds.largest_batch = self.tools.program.largest_batch(name);
                let subscriber = Subscriber::new(name, settings, transactions, self.tools.health.clone());
                let worker = Arc::new(Worker::new(subscriber, self.tools.clone()));
                self.workers.insert(worker.subscriber.name.clone(), worker.clone());
                new.push(worker);
            }
        }
        self.workers.values().for_each(|worker| worker.follow(&roster));
        // A subscriber that has just become active may have lanes that are due.
        self.tools.wakeup.poll_soon();
        new
    }

    /// Resolves when [`follow_roster`](Self::follow_roster) has something to do.
    pub async fn roster_changed(&self) {
        if self.roster.clone().changed().await.is_err() {
            std::future::pending().await
        }
    }

    pub fn workers(&self) -> impl Iterator<Item = &Arc<Worker>> {
        self.workers.values()
    }

    /// Shares [`MOST_LANES`] out among the workers that have work.
    pub fn share_lanes(&self) {
        let busy = self.workers().filter(|worker| worker.is_busy()).count();
        self.workers().for_each(|worker| worker.set_lane_share(MOST_LANES.div_ceil(busy.max(1))));
    }

    /// The workers that may start work now.
    pub fn active(&self) -> Vec<Arc<Worker>> {
        self.workers().filter(|worker| worker.is_active()).cloned().collect()
    }
}
