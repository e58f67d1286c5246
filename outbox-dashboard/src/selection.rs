//! A filter, as it travels in a URL. Percent-encoding keeps every byte, which a form's fields would not.

use std::time::{Duration, UNIX_EPOCH};

use outbox::Uuid;
use outbox_sqlx::admin::Filter;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub subscriber: Option<String>,
    pub id: Option<Uuid>,
    pub key: Option<String>,
    pub event: Option<String>,
    pub handler: Option<String>,
    pub error: Option<String>,
    /// In microseconds since 1970.
    pub until: Option<u64>,
}

impl Selection {
    pub fn subscriber(name: &str) -> Self {
        Self { subscriber: Some(name.into()), ..Self::default() }
    }

    pub fn one(subscriber: &str, id: Uuid) -> Self {
        Self { id: Some(id), ..Self::subscriber(subscriber) }
    }

    pub fn filter(&self) -> Filter {
        let (mut filter, ours) = (Filter::all(), self.clone());
        (filter.subscriber, filter.id, filter.key) = (ours.subscriber, ours.id, ours.key);
        (filter.event, filter.handler, filter.exact_error) = (ours.event, ours.handler, ours.error);
        filter.until = ours.until.map(|micros| UNIX_EPOCH + Duration::from_micros(micros));
        filter
    }

    /// With the time limit of this filter.
    pub fn limited_as(self, filter: &Filter) -> Self {
        Self {
            until: filter.until.and_then(|until| until.duration_since(UNIX_EPOCH).ok()?.as_micros().try_into().ok()),
            ..self
        }
    }

    pub fn link(&self, page: &str, more: impl Serialize) -> String {
        let parts = [serde_urlencoded::to_string(self), serde_urlencoded::to_string(more)];
        format!("{page}?{}", parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("&"))
    }
}
