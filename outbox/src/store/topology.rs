//! Who takes what, and since when. Stored as one JSON document, so its field names are part of the format.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use crate::{Message, event::family};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Topology {
    pub subscribers: BTreeMap<String, Subscriber>,
    /// Every `was` ever declared. They outlive the declaration, so that a rolled-back program can follow them too.
    pub renames: BTreeSet<Rename>,
    pub handovers: Vec<Handover>,
    /// Every event name that a relay has declared, and whether it is optional.
    pub declared: BTreeMap<String, bool>,
    pub ignored: BTreeSet<String>,
    /// Whether change data capture publishes the integration events.
    pub captured: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Subscriber {
    pub paused: bool,
    pub subscriptions: Vec<Subscription>,
}

/// Messages at `from..until` that match are owed to this handler, under this name, for good.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub binding: Binding,
    pub from: i64,
    pub until: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    pub handler: String,
    pub takes: Takes,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Takes {
    Event(String),
    /// A topic, or a prefix of topics followed by `*`.
    Topic(String),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HandlerName {
    pub subscriber: String,
    pub handler: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rename {
    pub old: HandlerName,
    pub new: HandlerName,
}

/// A handler moved between subscribers at a position. To keep its order, a lane of `to` does not pass that position
/// while the same key's lane of `from` is still before it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    pub from: String,
    pub to: String,
    pub at: i64,
}

/// How a message concerns a subscriber.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    None,
    /// It takes only other versions of the name.
    OtherVersion,
    Takes,
}

impl Takes {
    pub fn interest(&self, message: &Message) -> Interest {
        match (self, &message.topic) {
            (Self::Event(name), _) if *name == message.name => Interest::Takes,
            (Self::Event(name), _) if family(name).is_some_and(|ours| Some(ours) == family(&message.name)) => {
                Interest::OtherVersion
            }
            (Self::Topic(pattern), Some(topic))
                if pattern.strip_suffix('*').map_or(pattern == topic, |prefix| topic.starts_with(prefix)) =>
            {
                Interest::Takes
            }
            _ => Interest::None,
        }
    }
}

impl Subscription {
    pub fn is_open(&self) -> bool {
        self.until.is_none()
    }

    pub fn interest(&self, message: &Message, position: i64) -> Interest {
        let covers = self.from <= position && self.until.is_none_or(|until| position < until);
        if covers { self.binding.takes.interest(message) } else { Interest::None }
    }
}

impl Subscriber {
    pub fn open(&self) -> impl Iterator<Item = &Binding> {
        self.subscriptions.iter().filter(|subscription| subscription.is_open()).map(|open| &open.binding)
    }

    pub fn interest(&self, message: &Message, position: i64) -> Interest {
        let interests = self.subscriptions.iter().map(|subscription| subscription.interest(message, position));
        interests.max().unwrap_or(Interest::None)
    }
}

impl Topology {
    /// Every name that this handler has gone by, this one included.
    pub fn aliases(&self, name: HandlerName) -> BTreeSet<HandlerName> {
        let mut names = BTreeSet::from([name]);
        while let Some(rename) = self.renames.iter().find(|r| names.contains(&r.old) != names.contains(&r.new)) {
            names.extend([rename.old.clone(), rename.new.clone()]);
        }
        names
    }
}

impl HandlerName {
    pub fn new(subscriber: &str, handler: &str) -> Self {
        Self { subscriber: subscriber.into(), handler: handler.into() }
    }
}

impl fmt::Display for HandlerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.subscriber, self.handler)
    }
}

impl fmt::Display for Takes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event(name) => f.write_str(name),
            Self::Topic(pattern) => write!(f, "topic {pattern}"),
        }
    }
}
