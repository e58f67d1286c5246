use std::{
    borrow::Cow,
    time::{Duration, SystemTime},
};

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
    pub delay: Option<Delay>,
    pub timer: Option<TimerName>,
    pub optional: bool,
    /// Set for a message that came through the inbox.
    pub source: Option<String>,
    pub dedup: Option<Dedup>,
}

/// When a message falls due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delay {
    For(Duration),
    Until(SystemTime),
}

impl Delay {
    /// Its length by this process's clock. What is stored goes by the database's clock.
    pub fn length(self) -> Duration {
        match self {
            Self::For(length) => length,
            Self::Until(time) => time.duration_since(SystemTime::now()).unwrap_or_default(),
        }
    }
}

/// A timer's name, without the spaces around it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TimerName(String);

impl TimerName {
    /// The error says what is wrong with the name.
    pub fn new(name: &str) -> Result<Self, String> {
        match name.trim() {
            // It is most likely a missing one, under which all timers would replace each other.
            "" => Err("the timer's name is empty".into()),
            name if name.len() > 512 => Err(format!("the timer's name has {} bytes; the limit is 512", name.len())),
            name if name.contains('\0') => Err("the timer's name contains a NUL character".into()),
            name => Ok(Self(name.into())),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// It is stored under this, so that no collation makes two names equal.
    pub fn hash(&self) -> [u8; 32] {
        Sha256::digest(&self.0).into()
    }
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
            timer: None,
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

    pub fn is_delayed(&self) -> bool {
        self.delay.is_some_and(|delay| !delay.length().is_zero())
    }

    /// Whether writing it waits for any open transaction that has used the same `dedup` key or timer.
    pub fn may_wait(&self) -> bool {
        self.dedup.is_some() || self.timer.is_some()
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
        if self.delay.is_some_and(|delay| delay.length() > LONGEST_DELAY) {
            return Err("its delay is longer than the limit of five years".into());
        }
        self.headers.check()
    }
}
