//! The events and handlers that the linked crates declare.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    __private::{Declared, EventInfo, HandlerInfo, Taken},
    store::{HandlerName, Takes},
};

pub(crate) struct Registry {
    /// By name.
    pub events: Vec<&'static EventInfo>,
    /// By subscriber, then name.
    pub handlers: Vec<&'static HandlerInfo>,
}

impl Registry {
    /// What is declared in or below `modules` (anywhere, if there are none), and the events that those handlers use.
    pub fn linked(modules: Option<&[String]>) -> Self {
        let inside = |path: &str| modules.is_none_or(|modules| modules.iter().any(|module| is_within(path, module)));
        let mut handlers: Vec<_> = inventory::iter::<HandlerInfo>().filter(|handler| inside(handler.module)).collect();
        handlers.sort_by_key(|handler| (handler.full_name(), handler.module));
        let declared = inventory::iter::<Declared>().map(|event| event.0).filter(|event| inside(event.module));
        let used = handlers.iter().flat_map(|handler| handler.returned().into_iter().chain(handler.event()));
        let events: BTreeMap<_, _> = (declared.chain(used).flat_map(EventInfo::versions))
            .map(|event| ((event.name, event.module, event.type_name), event))
            .collect();
        Self { events: events.into_values().collect(), handlers }
    }

    /// Names that are used twice, each with its remedy.
    pub fn conflicts(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for pair in self.events.windows(2) {
            if let [a, b] = pair
                && a.name == b.name
            {
                problems.push(format!("{} and {} are both named {}: rename one", a.path(), b.path(), a.name));
            }
        }
        for pair in self.handlers.windows(2) {
            if let [a, b] = pair
                && a.full_name() == b.full_name()
            {
                problems.push(format!(
                    "handlers in {} and {} are both named {}: give one `#[handler(name = \"…\")]`",
                    a.module,
                    b.module,
                    a.full_name()
                ));
            }
        }
        let mut taken: BTreeSet<_> = self.handlers.iter().map(|handler| handler.full_name()).collect();
        for handler in &self.handlers {
            for former in handler.former_names() {
                if !taken.insert(former.clone()) {
                    problems.push(format!(
                        "{} says that it was {former}, but a handler has or had that name already: remove one `was`",
                        handler.full_name()
                    ));
                }
            }
        }
        problems
    }
}

pub(crate) fn is_within(path: &str, module: &str) -> bool {
    path.strip_prefix(module).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

impl HandlerInfo {
    pub(crate) fn subscriber(&self) -> &'static str {
        self.subscriber.unwrap_or_else(|| self.module.split("::").next().unwrap_or(self.module))
    }

    pub(crate) fn full_name(&self) -> HandlerName {
        HandlerName::new(self.subscriber(), self.name)
    }

    pub(crate) fn former_names(&self) -> impl Iterator<Item = HandlerName> {
        self.was.iter().map(|was| {
            let (subscriber, handler) = was.split_once('/').unwrap_or((self.subscriber(), was));
            HandlerName::new(subscriber, handler)
        })
    }

    fn event(&self) -> Option<&'static EventInfo> {
        if let Taken::Event(event) = self.takes { Some(event) } else { None }
    }

    /// Its event and then the versions that upcast to it, or its patterns.
    pub(crate) fn subscriptions(&self) -> Vec<Takes> {
        match self.takes {
            Taken::Event(event) => event.versions().map(|version| Takes::Event(version.name.into())).collect(),
            Taken::Names(patterns) => patterns.iter().map(|&pattern| Takes::Names(pattern.into())).collect(),
        }
    }

    pub(crate) fn returned(&self) -> Vec<&'static EventInfo> {
        let mut events = Vec::new();
        (self.returns)(&mut events);
        events.sort_by_key(|event| event.name);
        events.dedup_by_key(|event| event.name);
        events
    }
}
