//! What this relay does for one subscriber, under one version of the roster.

use std::sync::Arc;

use super::{program::Target, shared::Shared};
use crate::{
    Message,
    context::Place,
    store::{Interest, Roster, Subscription},
    telemetry::metrics::HandlerMetrics,
};

pub struct Duty {
    /// Whether this relay should run the subscriber now.
    pub active: bool,
    /// How many live relays do.
    pub relays: u32,
    pub roster: Arc<Roster>,
    /// In the order in which handlers run.
    tasks: Vec<Task>,
}

/// A subscription, and who can serve it.
pub struct Task {
    subscription: Subscription,
    pub runner: Runner,
}

pub enum Runner {
    Here(Arc<Local>),
    /// Another live relay of the subscriber has the handler.
    Elsewhere,
    Nowhere,
}

pub struct Local {
    pub target: Target,
    pub place: Arc<Place>,
    pub metrics: HandlerMetrics,
}

pub enum Owed<'a> {
    Nothing,
    Tasks(Vec<&'a Task>),
    /// The subscriber took another version of the name, and still does not take this one.
    UnknownVersion,
}

impl Task {
    /// The name under which its completion is stored.
    pub fn name(&self) -> &str {
        &self.subscription.binding.handler
    }
}

impl Duty {
    pub fn new(shared: &Shared, roster: &Arc<Roster>, subscriber: &str) -> Self {
        let (topology, manifest) = (&roster.topology, &shared.program.manifest);
        let manifests = || roster.members.iter().map(|member| &member.manifest);
        let able: Vec<_> = manifests().filter(|theirs| topology.can_run(theirs, subscriber)).collect();
        let known = topology.subscribers.get(subscriber);
        let task = |subscription: &Subscription| {
            let resolve = |manifest| topology.resolve(manifest, subscriber, &subscription.binding);
            // Only what this relay runs has had its arguments checked.
            let ours = resolve(manifest).filter(|name| manifest.selects(&name.subscriber));
            let runner = match ours.and_then(|name| shared.program.targets.get_key_value(&name)) {
                Some((name, target)) => Runner::Here(Arc::new(Local {
                    metrics: HandlerMetrics::new(
                        &name.subscriber,
                        &name.handler,
                        matches!(target, Target::Publisher(_)),
                    ),
                    place: Arc::new(Place {
                        subscriber: name.subscriber.clone(),
                        handler: name.handler.clone(),
                        shutdown: shared.stop.child_token(),
                    }),
                    target: target.clone(),
                })),
                None if able.iter().any(|theirs| resolve(theirs).is_some()) => Runner::Elsewhere,
                None => Runner::Nowhere,
            };
            Task { subscription: subscription.clone(), runner }
        };
        let mut tasks: Vec<_> = known.into_iter().flat_map(|known| &known.subscriptions).map(task).collect();
        tasks.sort_by(|a, b| a.name().cmp(b.name()));
        Self {
            active: topology.runs(manifest, subscriber) && known.is_some_and(|known| !known.paused),
            relays: able.iter().filter(|theirs| topology.runs(theirs, subscriber)).count().max(1) as u32,
            roster: roster.clone(),
            tasks,
        }
    }

    pub fn owed(&self, message: &Message) -> Owed<'_> {
        let interest = |task: &Task, position| task.subscription.interest(message, position);
        let takers = |position| {
            let mut tasks: Vec<_> =
                self.tasks.iter().filter(|task| interest(task, position) == Interest::Takes).collect();
            // A publisher's filters may overlap.
            tasks.dedup_by(|a, b| a.name() == b.name());
            tasks
        };
        let then = takers(message.position);
        if !then.is_empty() {
            return Owed::Tasks(then);
        }
        if self.tasks.iter().all(|task| interest(task, message.position) == Interest::None) {
            return Owed::Nothing;
        }
        // It took another version when this was routed: whoever takes this version today does it.
        let now = takers(i64::MAX);
        let still_cares = self.tasks.iter().any(|task| interest(task, i64::MAX) == Interest::OtherVersion);
        if now.is_empty() && still_cares && !self.roster.topology.ignored.contains(&message.name) {
            return Owed::UnknownVersion;
        }
        Owed::Tasks(now)
    }
}
