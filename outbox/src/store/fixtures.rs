//! Values for the tests of the store's and the runtime's decisions.

use std::time::Duration;

use uuid::Uuid;

use super::*;
use crate::Message;

pub fn at(position: i64) -> Position {
    Position::decode(position)
}

pub fn time(seconds: u64) -> DbTime {
    DbTime::default() + Duration::from_secs(seconds)
}

/// A relay with handlers written as `subscriber/handler:event`, each perhaps followed by `<old_subscriber/old`. An event
/// that starts with `#` is a topic.
pub fn member(started_at: u64, handlers: &[&str]) -> Member {
    let name = |text: &str| text.split_once('/').map(|(a, b)| HandlerName::new(a, b)).unwrap();
    let mut manifest = Manifest::default();
    for text in handlers {
        let (text, was) = text.split_once('<').map_or((*text, None), |(text, was)| (text, Some(was)));
        let (new, event) = text.split_once(':').map(|(new, event)| (name(new), event)).unwrap();
        let takes = event.strip_prefix('#').map_or(Takes::Event(event.into()), |topic| Takes::Topic(topic.into()));
        manifest
            .subscribers
            .entry(new.subscriber.clone())
            .or_default()
            .insert(Binding { handler: new.handler.clone(), takes });
        manifest.events.insert(event.into(), false);
        manifest.renames.extend(was.map(|was| Rename { old: name(was), new }));
    }
    Member { id: Uuid::now_v7(), started_at: Some(time(started_at)), manifest }
}

/// The roster with one relay that has these handlers.
pub fn roster(handlers: &[&str]) -> Roster {
    let mut roster = Roster { members: vec![member(1, handlers)], ..Roster::default() };
    roster.reconcile(Position::FIRST, time(1));
    roster
}

pub fn keyed(name: &str, key: &str) -> Message {
    Message::new(name, "{}").with_key(key)
}

pub fn stored(message: Message, location: Location) -> Stored {
    Stored { ready_at: message.created_at.into(), message: message.into(), location, size: 2, body: Body::Loaded }
}

pub fn lane_id(subscriber: &str) -> LaneId {
    LaneId { number: LaneNumber::of_key("k"), subscriber: subscriber.into() }
}

pub fn letter(position: i64, handler: &str) -> DeadLetterRow {
    DeadLetterRow {
        position: at(position),
        name: "e.v1".into(),
        handler: handler.into(),
        error: "no".into(),
        attempts: 1,
        progress: Progress::default(),
        replaying: false,
    }
}
