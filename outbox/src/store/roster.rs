//! The live relays, and how what they declare becomes the topology.
//!
//! Take a subscriber whose version 1 has the handler `a`, and whose version 2 has `a` and `b`:
//!
//! | live relays | current version | the subscription of `b` |
//! |---|---|---|
//! | 1 | 1 | does not exist |
//! | 1 and 2, in either order of starting | 2, since it has all of the handlers | is served |
//! | 1, while 2 restarts or after a rollback | 1 | stays open, and what it is owed is set aside |
//! | 1 and 2 again | 2 | is served, and `b` catches up |
//! | 1, for the whole retention | 1 | is closed |
//!
//! Where no live version has all of the handlers, the current one is the version whose oldest relay started last.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    manifest::{Manifest, Member},
    numbers::{DbTime, Position, RosterVersion},
    topology::{Absence, Binding, HandlerName, Handover, Subscriber, Subscription, Topology},
};

/// However short the retention is, a handler has this long to restart.
const SHORTEST_ABSENCE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Default)]
pub struct Roster {
    /// Changes whenever the topology or the list of members does.
    pub version: RosterVersion,
    pub topology: Topology,
    /// Oldest first.
    pub members: Vec<Member>,
}

/// One subscriber's handlers, and since when a relay has had them; `None` if no live relay does.
struct Version {
    bindings: BTreeSet<Binding>,
    since: Option<DbTime>,
}

impl Roster {
    /// Makes the topology follow the members, for the messages from `position` on.
    pub fn reconcile(&mut self, position: Position, now: DbTime) {
        self.members.sort_by_key(|member| (member.started_at, member.id));
        let before = self.topology.clone();
        self.learn_settings();
        self.learn_names();
        let mut versions = self.current_versions();
        self.drop_superseded(&mut versions);
        for (name, version) in &versions {
            let mut subscriber = self.topology.subscribers.get(name).cloned().unwrap_or_default();
            self.open_subscriptions(name, &mut subscriber, &version.bindings, position);
            for subscription in subscriber.subscriptions.iter_mut().filter(|subscription| subscription.is_open()) {
                if version.bindings.contains(&subscription.binding) {
                    subscription.absence = None;
                } else if self.goes_on_under_another_name(name, &subscription.binding, &versions) {
                    subscription.close(position);
                } else {
                    let absence = *subscription.absence.get_or_insert(Absence { since: now, from: position });
                    if self.has_run_out(name, &subscription.binding, absence, now) {
                        subscription.close(position);
                        subscription.forgiven_from = Some(absence.from);
                    }
                }
            }
            subscriber.subscriptions.retain(|subscription| subscription.until != Some(subscription.from));
            subscriber.holds = self.holds(name).unwrap_or(subscriber.holds);
            self.learn_from_newest(name, &mut subscriber);
            if before.subscribers.get(name).is_some_and(|before| wakes_parked_lanes(before, &subscriber)) {
                subscriber.wake_epoch = subscriber.wake_epoch.next();
            }
            self.topology.subscribers.insert(name.clone(), subscriber);
        }
        self.start_handovers(&before, position);
    }

    /// Whether time alone has made [`reconcile`](Self::reconcile) necessary.
    pub fn has_overdue_absence(&self, now: DbTime) -> bool {
        self.topology.subscribers.iter().any(|(name, subscriber)| {
            subscriber.absent().any(|(binding, absence)| self.has_run_out(name, binding, absence, now))
        })
    }

    /// Lengthens the stored retention to the longest that a member asks for.
    pub fn learn_settings(&mut self) {
        let longest = self.manifests().map(|manifest| manifest.retention).max();
        self.topology.retention = self.topology.retention.max(longest);
    }

    fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.members.iter().map(|member| &member.manifest)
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

    /// A subscriber with no live relay keeps the version that it had.
    fn current_versions(&self) -> BTreeMap<String, Version> {
        let mut versions = BTreeMap::new();
        for (name, known) in &self.topology.subscribers {
            versions.insert(name.clone(), Version { bindings: known.served().cloned().collect(), since: None });
        }
        let names: BTreeSet<_> = self.manifests().flat_map(|manifest| manifest.subscribers.keys()).collect();
        for name in names {
            // The oldest relay of each version, in the order in which those started.
            let mut seen = BTreeSet::new();
            let having =
                self.members.iter().filter_map(|member| Some((member, member.manifest.subscribers.get(name)?)));
            let live: Vec<_> = having.filter(|(_, bindings)| seen.insert(*bindings)).collect();
            let has_all = |member: &Member| {
                let mut all = live.iter().flat_map(|(_, bindings)| *bindings);
                all.all(|binding| self.topology.resolve(&member.manifest, name, binding).is_some())
            };
            if let Some((member, bindings)) = live.iter().rfind(|(member, _)| has_all(member)).or(live.last()) {
                versions.insert(name.clone(), Version { bindings: (*bindings).clone(), since: member.started_at });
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

    /// Subscribes the current handlers, and also those of the other live versions, so that no live handler misses a
    /// message.
    fn open_subscriptions(&self, name: &str, subscriber: &mut Subscriber, current: &BTreeSet<Binding>, at: Position) {
        let live = self.manifests().filter_map(|manifest| manifest.subscribers.get(name)).flatten();
        let from = if subscriber.lost_subscriptions { Position::FIRST } else { at };
        for binding in current.iter().chain(live) {
            if !subscriber.subscriptions.iter().any(|known| known.is_open() && known.binding == *binding) {
                subscriber.subscriptions.push(Subscription::open(binding.clone(), from));
                subscriber.lost_subscriptions = false;
            }
        }
    }

    fn goes_on_under_another_name(&self, name: &str, binding: &Binding, versions: &BTreeMap<String, Version>) -> bool {
        self.topology.aliases(HandlerName::new(name, &binding.handler)).into_iter().any(|alias| {
            let renamed = Binding { handler: alias.handler, takes: binding.takes.clone() };
            versions.get(&alias.subscriber).is_some_and(|version| version.bindings.contains(&renamed))
        })
    }

    fn has_run_out(&self, name: &str, binding: &Binding, absence: Absence, now: DbTime) -> bool {
        let is_live = self.manifests().filter_map(|one| one.subscribers.get(name)).any(|live| live.contains(binding));
        !is_live && now.since(absence.since) >= self.topology.retention.unwrap_or_default().max(SHORTEST_ABSENCE)
    }

    /// Holding is the safe choice, so it lasts while any live relay of the subscriber asks for it.
    fn holds(&self, name: &str) -> Option<bool> {
        let having = self.manifests().filter(|manifest| manifest.subscribers.contains_key(name));
        having.map(|manifest| !manifest.not_holding.contains(name)).max()
    }

    /// What relays may disagree on during a deploy, and where either answer is safe.
    fn learn_from_newest(&self, name: &str, subscriber: &mut Subscriber) {
        for manifest in self.manifests() {
            if manifest.subscribers.contains_key(name) {
                subscriber.fair_by = manifest.fair_by.get(name).cloned();
            }
            for subscription in &mut subscriber.subscriptions {
                if let Some(handler) = self.topology.resolve(manifest, name, &subscription.binding) {
                    subscription.is_transactional = manifest.transactional.contains(&handler);
                }
            }
        }
    }

    fn start_handovers(&mut self, before: &Topology, at: Position) {
        let (earlier, now) = (served_handlers(before), served_handlers(&self.topology));
        let closed: BTreeSet<_> = earlier.difference(&now).cloned().collect();
        for new in now.difference(&earlier) {
            for old in self.topology.aliases(new.clone()).intersection(&closed) {
                if old.subscriber != new.subscriber {
                    let handover = Handover { from: old.subscriber.clone(), to: new.subscriber.clone(), at };
                    self.topology.handovers.push(handover);
                }
            }
        }
    }
}

fn served_handlers(topology: &Topology) -> BTreeSet<HandlerName> {
    let mut names = BTreeSet::new();
    for (name, subscriber) in &topology.subscribers {
        names.extend(subscriber.served().map(|binding| HandlerName::new(name, &binding.handler)));
    }
    names
}

/// A lane is parked for an absent handler or behind a dead letter. Either can end when the absent handlers change.
fn wakes_parked_lanes(before: &Subscriber, after: &Subscriber) -> bool {
    before.holds != after.holds || !before.absent().eq(after.absent())
}

#[cfg(test)]
mod tests;
