use std::{borrow::Cow, time::Duration};

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::JSON;
use crate::{Error, Event, Headers};

/// MySQL's timestamps end in January 2038.
const LONGEST_DELAY: Duration = Duration::from_secs(5 * 366 * 24 * 3600);

/// A message that is encoded and ready to be inserted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Draft {
    pub id: Uuid,
    pub name: Cow<'static, str>,
    pub key: Option<String>,
    pub topic: Option<&'static str>,
    pub headers: Headers,
    pub payload: Vec<u8>,
    pub content_type: Cow<'static, str>,
    pub delay: Option<Duration>,
    pub optional: bool,
    /// Set for a message that came through the inbox.
    pub source: Option<String>,
    pub dedup: Option<Dedup>,
}

/// The key under which an envelope's events are written only once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dedup {
    /// It is stored among the inbox's ids.
    pub hash: [u8; 32],
    /// Whether the event is its envelope's first. Another envelope may follow with the same key.
    pub is_first: bool,
}

impl Dedup {
    pub(super) fn hash(key: &str) -> [u8; 32] {
        // A received message's identity starts with the length of its source, which is never this.
        Sha256::new().chain_update(u64::MAX.to_be_bytes()).chain_update(key).finalize().into()
    }
}

impl Draft {
    /// The id is given when it is enqueued.
    pub(super) fn of<E: Event>(event: &E) -> Result<Self, String> {
        let coding = &E::DEFINITION.coding;
        let payload = (coding.encode)(event).map_err(|error| error.to_string())?;
        (coding.decode)(&payload).map_err(|error| format!("it could not be read back: {error}"))?;
        Ok(Self {
            id: Uuid::nil(),
            name: E::NAME.into(),
            key: event.key(),
            topic: E::TOPIC,
            headers: Headers::new(),
            payload,
            content_type: coding.content_type.into(),
            delay: None,
            optional: E::DEFINITION.info.optional,
            source: None,
            dedup: None,
        })
    }

    /// The payload, if it belongs in the `payload` column. Foreign bytes never do: a database may refuse their JSON.
    pub fn json(&self) -> Option<&str> {
        let ours = self.source.is_none() && self.content_type == JSON;
        let text = ours.then(|| str::from_utf8(&self.payload).ok())??;
        serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok().then_some(text)
    }

    /// About how many bytes it takes to hold and to write.
    pub fn bytes(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.payload.len() + headers + self.name.len() + self.key.as_ref().map_or(0, String::len)
    }

    /// Refuses what a database would refuse, or cut short.
    pub(crate) fn check(&self, max_payload: usize) -> Result<(), Error> {
        self.problem(max_payload).map_err(|reason| {
            let name = self.name[..self.name.floor_char_boundary(255)].escape_debug().to_string();
            Error::InvalidMessage { name, reason }
        })
    }

    fn problem(&self, max_payload: usize) -> Result<(), String> {
        if self.name.is_empty() {
            return Err("its name is empty".into());
        }
        let key = self.key.as_deref().unwrap_or_default();
        for (what, text, limit) in
            [("name", &*self.name, 255), ("key", key, 512), ("content type", &self.content_type, 255)]
        {
            if text.len() > limit {
                return Err(format!("its {what} has {} bytes; the limit is {limit}", text.len()));
            }
            if text.contains('\0') {
                return Err(format!("its {what} contains a NUL character"));
            }
        }
        if self.payload.len() > max_payload {
            let size = self.payload.len();
            return Err(format!("its payload has {size} bytes; the limit is {max_payload} (see `max_payload`)"));
        }
        if self.delay.is_some_and(|delay| delay > LONGEST_DELAY) {
            return Err("its delay is longer than the limit of five years".into());
        }
        self.headers.check()
    }
}
