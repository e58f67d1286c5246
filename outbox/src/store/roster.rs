//! The live relays, and how what they declare becomes the topology.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Binding, HandlerName, Handover, Rename, Subscription, Takes, Topology};

#[derive(Debug, Clone, Default)]
pub struct Roster {
    /// Changes, to a random number, whenever the rest does.
    pub version: i64,
    pub topology: Topology,
    pub members: Vec<Member>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub id: Uuid,
    /// Microseconds on the database's clock; `None` until it has joined.
    pub started_at: Option<i64>,
    pub manifest: Manifest,
}

/// What one relay's program contains. Stored as JSON.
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
}

impl Manifest {
    fn handlers(&self) -> BTreeSet<HandlerName> {
        let names = |(subscriber, bindings): (&String, &BTreeSet<Binding>)| -> Vec<_> {
            bindings.iter().map(|binding| HandlerName::new(subscriber, &binding.handler)).collect()
        };
        self.subscribers.iter().flat_map(names).collect()
    }

    fn has(&self, name: &HandlerName, takes: &Takes) -> bool {
        let mut bindings = self.subscribers.get(&name.subscriber).into_iter().flatten();
        // A publisher can publish whatever it was once owed, whatever its filter is today.
        let fits = |ours: &Takes| ours == takes || matches!((ours, takes), (Takes::Topic(_), Takes::Topic(_)));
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
            known.open().all(resolves) && known.subscriptions.iter().any(|any| resolves(&any.binding))
        })
    }

    /// Whether it can, and was asked to: by this name, or by the name of a subscriber that a handler moved to.
    pub fn runs(&self, manifest: &Manifest, subscriber: &str) -> bool {
        let subscriptions = self.subscribers.get(subscriber).into_iter().flat_map(|known| &known.subscriptions);
        let mut homes = subscriptions.filter_map(|any| self.resolve(manifest, subscriber, &any.binding));
        self.can_run(manifest, subscriber)
            && match manifest.subscribers.contains_key(subscriber) {
                true => manifest.selects(subscriber),
                false => homes.any(|home| manifest.selects(&home.subscriber)),
            }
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
            for binding in bindings.iter().filter(is_new).filter(|binding| matches!(binding.takes, Takes::Event(_))) {
                for (other, theirs) in &known.subscribers {
                    if theirs.open().any(|open| open == binding) && known.resolve(manifest, other, binding).is_none() {
                        let [old, new] = [other, subscriber].map(|name| HandlerName::new(name, &binding.handler));
                        moves.insert(Rename { old, new });
                    }
                }
            }
        }
        moves
    }
}

/// A subscriber's current handlers, and since when a relay has run them; `None` if none does.
struct Version {
    bindings: BTreeSet<Binding>,
    since: Option<i64>,
}

impl Roster {
    /// Makes the topology follow the members, for the messages from `position` on.
    pub fn reconcile(&mut self, position: i64) {
        self.members.sort_by_key(|member| (member.started_at, member.id));
        self.learn_names();
        let mut versions = self.current_versions();
        self.drop_superseded(&mut versions);
        let (mut opened, mut closed) = (BTreeSet::new(), BTreeSet::new());
        for (name, Version { mut bindings, .. }) in versions {
            let subscriptions = &mut self.topology.subscribers.entry(name.clone()).or_default().subscriptions;
            for subscription in subscriptions.iter_mut().filter(|subscription| subscription.is_open()) {
                if !bindings.remove(&subscription.binding) {
                    subscription.until = Some(position);
                    closed.insert(HandlerName::new(&name, &subscription.binding.handler));
                }
            }
            subscriptions.retain(|subscription| subscription.until != Some(subscription.from));
            for binding in bindings {
                opened.insert(HandlerName::new(&name, &binding.handler));
                subscriptions.push(Subscription { binding, from: position, until: None });
            }
        }
        for new in opened {
            for old in self.topology.aliases(new.clone()).intersection(&closed) {
                if old.subscriber != new.subscriber {
                    let (from, to) = (old.subscriber.clone(), new.subscriber.clone());
                    self.topology.handovers.push(Handover { from, to, at: position });
                }
            }
        }
    }

    fn learn_names(&mut self) {
        let topology = &mut self.topology;
        let manifests = || self.members.iter().map(|member| &member.manifest);
        for manifest in manifests() {
            topology.declared.extend(manifest.events.clone());
            topology.captured = manifest.captured;
            // A program that has both names has put the old one to a new use.
            let handlers = manifest.handlers();
            for name in &handlers {
                if topology.aliases(name.clone()).intersection(&handlers).count() > 1 {
                    topology.renames.retain(|rename| rename.old != *name);
                }
            }
            topology.renames.extend(manifest.renames.iter().cloned());
        }
        if !self.members.is_empty() {
            topology.ignored = manifests().flat_map(|manifest| manifest.ignored.iter().cloned()).collect();
        }
    }

    /// Of each subscriber's live versions, the one whose oldest relay started last. Restarting one relay of the old
    /// version therefore changes nothing, and a rollback does.
    fn current_versions(&self) -> BTreeMap<String, Version> {
        let stored = self.topology.subscribers.iter();
        let mut versions: BTreeMap<_, _> = stored
            .map(|(name, known)| (name.clone(), Version { bindings: known.open().cloned().collect(), since: None }))
            .collect();
        let mut seen = BTreeSet::new();
        for member in &self.members {
            for (name, bindings) in &member.manifest.subscribers {
                if seen.insert((name, bindings)) {
                    versions.insert(name.clone(), Version { bindings: bindings.clone(), since: member.started_at });
                }
            }
        }
        versions
    }

    /// A handler that moved is subscribed under one of its names only: that of the later version.
    fn drop_superseded(&self, versions: &mut BTreeMap<String, Version>) {
        let mut ranks = BTreeMap::new();
        for (name, version) in &*versions {
            for binding in &version.bindings {
                ranks.insert(HandlerName::new(name, &binding.handler), (version.since, name.clone()));
            }
        }
        for (name, version) in versions {
            version.bindings.retain(|binding| {
                let ours = HandlerName::new(name, &binding.handler);
                let rank = ranks.get(&ours);
                self.topology.aliases(ours).iter().all(|alias| ranks.get(alias) <= rank)
            });
        }
    }
}

#[cfg(test)]
pub(crate) mod tests;
