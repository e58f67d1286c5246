//! What one relay's program contains, and what it can therefore run.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    numbers::DbTime,
    topology::{Binding, HandlerName, Rename, Takes, Topology},
};

/// A relay on the roster.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub id: Uuid,
    /// `None` until it has joined.
    pub started_at: Option<DbTime>,
    pub manifest: Manifest,
}

/// Stored as JSON, so its field names are part of the format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub host: String,
    pub pid: u32,
    pub subscribers: BTreeMap<String, BTreeSet<Binding>>,
    /// The subscribers that it was told to run, if not all.
    pub only: Option<BTreeSet<String>>,
    pub renames: BTreeSet<Rename>,
    pub events: BTreeMap<String, bool>,
    pub ignored: BTreeSet<String>,
    pub captured: bool,
    pub retention: Duration,
    /// The subscribers whose dead letters hold nothing.
    pub not_holding: BTreeSet<String>,
    /// For each publisher that named one, where it publishes.
    pub destinations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub transactional: BTreeSet<HandlerName>,
    /// For each subscriber that starts from history if it is new, how far back.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub starts_ago: BTreeMap<String, Duration>,
    /// For each subscriber that has one, the header whose values take turns.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fair_by: BTreeMap<String, String>,
    /// The one part that changes while the relay runs. It does not change the roster's version.
    pub problems: Problems,
}

/// What a relay tells operators about itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Problems {
    /// The subscribers that it has paused because their destination is down, each with the last error.
    pub unavailable: BTreeMap<String, String>,
    /// For each fair subscriber, the first few values that it has paused, each with the last error.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub paused_values: BTreeMap<String, BTreeMap<String, String>>,
    /// What else it is failing to do, and why.
    pub failing: Vec<String>,
}

impl Manifest {
    pub(super) fn handlers(&self) -> BTreeSet<HandlerName> {
        let names = |(subscriber, bindings): (&String, &BTreeSet<Binding>)| -> Vec<_> {
            bindings.iter().map(|binding| HandlerName::new(subscriber, &binding.handler)).collect()
        };
        self.subscribers.iter().flat_map(names).collect()
    }

    fn has(&self, name: &HandlerName, takes: &Takes) -> bool {
        let mut bindings = self.subscribers.get(&name.subscriber).into_iter().flatten();
        // One that takes messages undecoded can take whatever it was once owed, whatever its pattern is today.
        let fits = |ours: &Takes| {
            ours == takes
                || matches!((ours, takes), (Takes::Topic(_), Takes::Topic(_)) | (Takes::Names(_), Takes::Names(_)))
        };
        bindings.any(|binding| binding.handler == name.handler && fits(&binding.takes))
    }

    pub fn selects(&self, subscriber: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(subscriber))
    }
}

impl Topology {
    /// The handler of this program that does what is owed to `binding`.
    pub fn resolve(&self, manifest: &Manifest, subscriber: &str, binding: &Binding) -> Option<HandlerName> {
        let name = HandlerName::new(subscriber, &binding.handler);
        if manifest.has(&name, &binding.takes) {
            return Some(name);
        }
        self.aliases(name).into_iter().find(|alias| manifest.has(alias, &binding.takes))
    }

    /// Whether this program has all of the subscriber's current handlers, and at least one that it ever had.
    pub fn can_run(&self, manifest: &Manifest, subscriber: &str) -> bool {
        self.subscribers.get(subscriber).is_some_and(|known| {
            let resolves = |binding| self.resolve(manifest, subscriber, binding).is_some();
            known.served().all(resolves) && known.subscriptions.iter().any(|any| resolves(&any.binding))
        })
    }

    /// Whether it can, and was asked to: by this name, or by the name of a subscriber that a handler moved to.
    pub fn runs(&self, manifest: &Manifest, subscriber: &str) -> bool {
        if !self.can_run(manifest, subscriber) {
            return false;
        }
        if manifest.subscribers.contains_key(subscriber) {
            return manifest.selects(subscriber);
        }
        let subscriptions = self.subscribers.get(subscriber).into_iter().flat_map(|known| &known.subscriptions);
        let mut homes = subscriptions.filter_map(|any| self.resolve(manifest, subscriber, &any.binding));
        homes.any(|home| manifest.selects(&home.subscriber))
    }

    /// Handlers of this program that are new by name, while another subscriber has one just like them that the
    /// program lacks.
    pub fn undeclared_moves(&self, manifest: &Manifest) -> BTreeSet<Rename> {
        let mut known = self.clone();
        known.renames.extend(manifest.renames.iter().cloned());
        let mut moves = BTreeSet::new();
        for (subscriber, bindings) in &manifest.subscribers {
            let earlier = known.subscribers.get(subscriber).map_or(&[][..], |earlier| &earlier.subscriptions);
            let is_new = |binding: &&Binding| earlier.iter().all(|any| any.binding.handler != binding.handler);
            for binding in bindings.iter().filter(is_new).filter(|binding| !matches!(binding.takes, Takes::Topic(_))) {
                for (other, theirs) in &known.subscribers {
                    let has_twin = theirs.served().any(|served| served == binding);
                    if has_twin && known.resolve(manifest, other, binding).is_none() {
                        let [old, new] = [other, subscriber].map(|name| HandlerName::new(name, &binding.handler));
                        moves.insert(Rename { old, new });
                    }
                }
            }
        }
        moves
    }
}
