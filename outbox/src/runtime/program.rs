//! What this program can run, and the checks of it at `start`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{config::Config, settings::SubscriberConfig};
use crate::{
    __private::{HandlerInfo, TypeTag},
    Error, StartProblem,
    StartProblemKind::{DuplicateName, InvalidSetting, MissingState, UndeclaredMove, UnknownName, WrongTransaction},
    publisher::DynPublisher,
    registry::{Registry, is_within},
    store::{Binding, HandlerName, Manifest, Rename, Takes, Topology},
    telemetry::CallStyle,
};

/// The handler name under which a publisher's progress is stored.
const PUBLISH: &str = "publish";

#[derive(Clone)]
pub enum Target {
    Handler(&'static HandlerInfo),
    Publisher(Arc<dyn DynPublisher>),
}

impl Target {
    pub fn style(&self) -> CallStyle {
        match self {
            Self::Handler(handler) if handler.batch.is_some() => CallStyle::Batch,
            Self::Handler(_) => CallStyle::Single,
            Self::Publisher(_) => CallStyle::Publish,
        }
    }
}

pub struct Program {
    pub manifest: Manifest,
    pub targets: BTreeMap<HandlerName, Target>,
}

impl Program {
    pub fn new(config: &Config, transaction: TypeTag) -> Result<Self, Error> {
        let registry = Registry::linked(config.modules.as_deref());
        let conflicts = registry.conflicts().into_iter();
        let mut problems: Vec<_> = conflicts.map(|text| StartProblem::new(DuplicateName, text)).collect();
        let manifest = Manifest {
            host: gethostname::gethostname().to_string_lossy().into(),
            pid: std::process::id(),
            only: config.only.clone(),
            events: registry.events.iter().map(|event| (event.name.into(), event.optional)).collect(),
            ignored: config.ignored.clone(),
            captured: config.captured,
            retention: config.retention,
            ..Manifest::default()
        };
        let mut program = Self { manifest, targets: BTreeMap::new() };
        for (name, settings) in &config.subscribers {
            if settings.lets_keys_go_on {
                program.manifest.not_holding.insert(name.clone());
            }
            if let Some(destination) = &settings.destination {
                program.manifest.destinations.insert(name.clone(), destination.clone());
            }
            program.manifest.starts_ago.extend(settings.start.how_far_back().map(|ago| (name.clone(), ago)));
            program.manifest.fair_by.extend(settings.fair_by.clone().map(|header| (name.clone(), header)));
        }
        for &handler in &registry.handlers {
            let name = handler.full_name();
            if program.manifest.selects(&name.subscriber) {
                problems.extend(argument_problems(handler, config, transaction));
            }
            program.manifest.renames.extend(handler.former_names().map(|old| Rename { old, new: name.clone() }));
            program.manifest.transactional.extend(handler.transaction.map(|_| name.clone()));
            program.add(name, handler.subscriptions().into_iter(), Target::Handler(handler));
        }
        for (name, publisher) in &config.publishers {
            let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
            if name.is_empty() || name.len() > 128 || !name.bytes().all(legal) {
                let text = format!("the publisher {name:?} needs a name of 1 to 128 letters, digits, `.`, `_` or `-`");
                problems.push(StartProblem::new(InvalidSetting, text));
            }
            if program.manifest.subscribers.contains_key(name) {
                let text = format!("the publisher {name} has the name of another subscriber: rename it");
                problems.push(StartProblem::new(DuplicateName, text));
            }
            let topics = config.subscribers.get(name).and_then(|settings| settings.topics.clone());
            let takes = topics.unwrap_or_else(|| vec!["*".into()]).into_iter().map(Takes::Topic);
            program.add(HandlerName::new(name, PUBLISH), takes, Target::Publisher(publisher.clone()));
        }
        problems.extend(invalid_settings(config).into_iter().map(|text| StartProblem::new(InvalidSetting, text)));
        let unknown = program.unknown_names(config, &registry);
        problems.extend(unknown.into_iter().map(|text| StartProblem::new(UnknownName, text)));
        refuse(problems).map(|()| program)
    }

    fn add(&mut self, name: HandlerName, takes: impl Iterator<Item = Takes>, target: Target) {
        let bindings = self.manifest.subscribers.entry(name.subscriber.clone()).or_default();
        bindings.extend(takes.map(|takes| Binding { handler: name.handler.clone(), takes }));
        self.targets.insert(name, target);
    }

    /// The most messages that any of the subscriber's handlers takes in a call.
    pub fn largest_batch(&self, subscriber: &str) -> usize {
        let batch = |(name, target): (&HandlerName, &Target)| match target {
            Target::Handler(handler) if name.subscriber == subscriber => handler.batch,
            Target::Handler(_) | Target::Publisher(_) => None,
        };
        self.targets.iter().filter_map(batch).max().unwrap_or(1)
    }

    fn unknown_names(&self, config: &Config, registry: &Registry) -> Vec<String> {
        let mut problems = Vec::new();
        let known = &self.manifest.subscribers;
        for name in
            config.subscribers.keys().chain(config.only.iter().flatten()).filter(|name| !known.contains_key(*name))
        {
            problems.push(format!(
                "there is no subscriber {name:?}; this program has {:?}. If its handlers are in a crate that is never \
                 named, add `use that_crate as _;`",
                known.keys().collect::<Vec<_>>()
            ));
        }
        for module in config.modules.iter().flatten() {
            let handlers = registry.handlers.iter().map(|handler| handler.module);
            if !handlers.chain(registry.events.iter().map(|event| event.module)).any(|path| is_within(path, module)) {
                problems.push(format!(
                    "the module {module:?} has no handlers or events: write it as `module_path!()` does"
                ));
            }
        }
        problems
    }

    /// Without `was`, a moved handler would run under both names during a deploy, and leave its backlog behind.
    pub fn check_moves(&self, topology: &Topology) -> Result<(), Error> {
        let problem = |Rename { old, new }| {
            let text = format!(
                "the handler {new} seems to have moved from {old}: add `#[handler(was = \"{old}\")]`, or if it is a \
                 different handler, give it another `name`"
            );
            StartProblem::new(UndeclaredMove, text)
        };
        refuse(topology.undeclared_moves(&self.manifest).into_iter().map(problem).collect())
    }

    pub fn log(&self) {
        for (subscriber, bindings) in &self.manifest.subscribers {
            let handlers: Vec<_> = bindings.iter().map(|one| format!("{}({})", one.handler, one.takes)).collect();
            let (handlers, runs_here) = (handlers.join(", "), self.manifest.selects(subscriber));
            tracing::info!(name: "outbox.registered", subscriber, handlers, runs_here, "outbox.registered: subscriber registered");
        }
        if self.manifest.subscribers.is_empty() && !self.manifest.captured {
            tracing::warn!(name: "outbox.no_subscribers", "outbox.no_subscribers: no handlers or publishers: is `use that_crate as _;` missing?");
        }
    }
}

fn invalid_settings(config: &Config) -> Vec<String> {
    let relay = SubscriberConfig { overrides: config.overrides.clone(), ..SubscriberConfig::default() };
    let mut problems: Vec<_> = relay.problems(&config.overrides).map(String::from).collect();
    if config.poll_interval < Duration::from_millis(1) {
        problems.push("poll_interval must be at least 1 ms".into());
    }
    if config.lease < Duration::from_millis(100) {
        problems.push("lease must be at least 100 ms, or it could not be renewed in time".into());
    }
    for (name, settings) in &config.subscribers {
        problems.extend(settings.problems(&config.overrides).map(|problem| format!("subscriber {name}: {problem}")));
        if settings.topics.is_some() && config.publishers.iter().all(|(publisher, _)| publisher != name) {
            problems.push(format!("subscriber {name}: only a publisher has `topics`"));
        }
    }
    problems
}

fn argument_problems(handler: &HandlerInfo, config: &Config, ours: TypeTag) -> Vec<StartProblem> {
    let (name, mut problems) = (handler.full_name(), Vec::new());
    for state in handler.states.iter().map(|tag| tag()).filter(|state| !config.states.0.contains_key(&state.id)) {
        let given: BTreeSet<_> = config.states.0.values().map(|given| given.type_name).collect();
        let given = if given.is_empty() { "none".into() } else { Vec::from_iter(given).join(", ") };
        let text =
            format!("the handler {name} takes State<{}>: give one to `Config::state`, which got {given}", state.name);
        problems.push(StartProblem::new(MissingState, text));
    }
    if let Some(theirs) = handler.transaction.map(|tag| tag()).filter(|theirs| theirs.id != ours.id) {
        let text = format!("the handler {name} takes `&mut {}`: write `&mut {}`", theirs.name, ours.name);
        problems.push(StartProblem::new(WrongTransaction, text));
    }
    problems
}

fn refuse(problems: Vec<StartProblem>) -> Result<(), Error> {
    if problems.is_empty() { Ok(()) } else { Err(Error::CannotStart(problems)) }
}
