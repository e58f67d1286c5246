use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    __private::{Definition, EventInfo, JsonEvent, details, emit},
    DomainEvent, Emit, Event, Events,
};

/// The event that a subscriber has given up on a message. Handle it to page someone, or to compensate.
///
/// It is enqueued together with the dead letter, and only if a handler takes it. A replay that fails does not send it again,
/// and it is never sent about itself or the events that follow from it. It has no key, and inherits the message's headers.
///
/// ```
/// #[outbox::handler(subscriber = "alerts")]
/// async fn page(dead: &outbox::DeadLettered) -> Result<(), outbox::Failure> {
///     eprintln!("{} gave up on {}: {}", dead.subscriber, dead.id, dead.error);
///     Ok(())
/// }
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLettered {
    /// The message's id.
    pub id: Uuid,
    /// Its event's name.
    pub event: String,
    /// Its key, if it has one.
    pub key: Option<String>,
    /// The subscriber that gave up.
    pub subscriber: String,
    /// The handlers that failed; `publish` for a publisher.
    pub handlers: Vec<String>,
    /// Their last errors.
    pub error: String,
    /// How many attempts were made.
    pub attempts: u32,
}

impl DeadLettered {
    /// It has this header, and so passes it on to the events that follow from it.
    pub const HEADER: &str = "afterdeadletter";
}

// The derive would also declare it, and so put it in the catalog and the contract of every program.
#[diagnostic::do_not_recommend]
impl Event for DeadLettered {
    const NAME: &'static str = "outbox.dead-lettered.v1";
    const TOPIC: Option<&'static str> = None;
    const DEFINITION: &'static Definition<Self> = &Definition {
        info: EventInfo {
            name: Self::NAME,
            topic: None,
            optional: true,
            key_fields: &[],
            module: "outbox",
            type_name: "DeadLettered",
            shape: || None,
            details: details::<Self>,
        },
        coding: <Self as JsonEvent>::CODING,
        older: None,
    };

    fn key(&self) -> Option<String> {
        None
    }
}

impl DomainEvent for DeadLettered {}

impl Emit for DeadLettered {
    fn emit(&self, events: &mut Events) {
        emit(self, events);
    }
}
