//! The settings that can differ between subscribers.

use std::time::Duration;

use super::{retry::RetryPolicy, scheduler::Bounds};
use crate::{Headers, store::CENTURY};

/// One subscriber's settings, given to [`Config::subscriber`](super::Config::subscriber). What is not set here comes
/// from the [`Config`](super::Config).
///
/// ```
/// use std::time::Duration;
///
/// let config = outbox::runtime::Config::default()
///     .subscriber("email", |s| s.rate_limit(10, Duration::from_secs(1)).max_attempts(5))
///     .subscriber("statistics", |s| s.hold_on_dead_letter(false));
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct SubscriberConfig {
    pub(super) overrides: Overrides,
    pub(super) topics: Option<Vec<String>>,
    pub(super) rate_limit: Option<(u32, Duration)>,
    pub(super) lets_keys_go_on: bool,
    pub(super) destination: Option<String>,
    pub(super) start: Start,
    pub(super) fair_by: Option<String>,
}

/// Where a new subscriber starts: see [`SubscriberConfig::start_from`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With the messages that are routed after it has registered.
    #[default]
    Now,
    /// With the oldest message that is still stored.
    Retained,
    /// With the messages that were routed up to this long before it registered, as far as they are still stored.
    Ago(Duration),
}

/// Reads `now`, `retained`, or a duration. The error says what to write.
impl std::str::FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match &*text.trim().to_ascii_lowercase() {
            "now" => Ok(Self::Now),
            "retained" => Ok(Self::Retained),
            _ => {
                super::parse_duration(text).map(Self::Ago).map_err(|remedy| format!("{remedy}, or `now` or `retained`"))
            }
        }
    }
}

impl Start {
    pub(super) fn how_far_back(self) -> Option<Duration> {
        match self {
            Self::Now => None,
            Self::Retained => Some(CENTURY),
            Self::Ago(length) => Some(length.min(CENTURY)),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Overrides {
    pub concurrency: Option<usize>,
    pub max_slow: Option<usize>,
    pub batch_size: Option<usize>,
    pub handler_timeout: Option<Duration>,
    pub max_attempts: Option<u32>,
    pub retry_backoff: Option<Duration>,
    pub max_retry_backoff: Option<Duration>,
    pub retry_jitter: Option<f64>,
}

/// The setters that `Config` and `SubscriberConfig` share.
macro_rules! setters {
    () => {
        $crate::runtime::settings::setters! {
            /// How many of a subscriber's lanes run at once in this relay, not counting slow ones. Default: 32.
            concurrency: usize,
            /// How many slow lanes may run on top of `concurrency`, so that a few keys that hang do not stop the
            /// others. A lane is slow once a handler has run for 10 seconds, or a third of the lease if that is less.
            /// With 0, `concurrency` is a strict limit. Default: 8 times `concurrency`.
            max_slow: usize,
            /// The most messages that are routed at once. A subscriber holds up to twice as many. Default: 8192.
            batch_size: usize,
            /// How long a handler or a publisher may take before it is cancelled and retried. Default: 5 minutes.
            handler_timeout: Duration,
            /// How many failed attempts make a dead letter. Default: 15.
            max_attempts: u32,
            /// The wait after the first failed attempt; it doubles with each further one. Default: 1 second.
            retry_backoff: Duration,
            /// The longest wait between attempts. Default: 1 hour.
            max_retry_backoff: Duration,
            /// The largest share, from 0 to 1, by which a wait is shortened to spread retries out. Default: 0.5.
            retry_jitter: f64,
        }
    };
    ($($(#[$doc:meta])* $name:ident: $ty:ty,)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $ty) -> Self {
            self.overrides.$name = Some($name);
            self
        }
    )+};
}
pub(super) use setters;

impl SubscriberConfig {
    setters!();

    /// For a publisher: the topics that it takes. One that ends in `*` is a prefix. Default: all.
    pub fn topics(self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { topics: Some(topics.into_iter().map(|topic| topic.into().trim().to_owned()).collect()), ..self }
    }

    /// Starts at most this many messages in each period, evenly spaced. The live relays share the limit equally.
    pub fn rate_limit(self, messages: u32, period: Duration) -> Self {
        Self { rate_limit: Some((messages, period)), ..self }
    }

    /// Whether a key's later messages wait until its dead letters are replayed or discarded. Default: they wait.
    ///
    /// With `false` they go on, and a replay then comes out of order. To decide for one message, see
    /// [`Failure::skip`](crate::Failure::skip).
    pub fn hold_on_dead_letter(self, hold: bool) -> Self {
        Self { lets_keys_go_on: !hold, ..self }
    }

    /// Lets a new subscriber begin with stored messages, each key's in order and ahead of its new ones. It counts only when the
    /// subscriber is first registered, so it can stay in the code. Default: [`Start::Now`].
    ///
    /// ```
    /// use outbox::runtime::{Config, Start};
    ///
    /// let config = Config::default().subscriber("revenue", |s| s.start_from(Start::Retained));
    /// ```
    pub fn start_from(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Makes the values of this header, such as tenants, take turns, so that one value's backlog does not delay the others.
    /// `unavailable` and `retry_after` then pause only the value whose message said so, and a batch has only one value.
    ///
    /// A key takes its turns under the value of the message that began its backlog. Messages without the header count as one more
    /// value. Retries go by their due times, whatever their values. Default: all keys go by their due times.
    ///
    /// ```
    /// let config = outbox::runtime::Config::default().subscriber("webhooks", |s| s.fair_by("tenant"));
    /// ```
    pub fn fair_by(self, header: impl AsRef<str>) -> Self {
        Self { fair_by: Some(header.as_ref().trim().to_ascii_lowercase()), ..self }
    }

    /// For a publisher: where it publishes. Relays share the work of a name, so `start` refuses if a live relay has
    /// this name and another destination. The text is stored and shown, so leave secrets out. Default: no check.
    pub fn destination(self, destination: impl Into<String>) -> Self {
        Self { destination: Some(destination.into()), ..self }
    }
}

/// A subscriber's settings with the defaults filled in.
#[derive(Debug, Clone)]
pub(crate) struct Resolved {
    pub bounds: Bounds,
    pub handler_timeout: Duration,
    pub retry: RetryPolicy,
    /// The least time between two messages.
    pub spacing: Option<Duration>,
}

impl SubscriberConfig {
    pub(super) fn resolve(&self, relay: &Overrides) -> Resolved {
        let own = &self.overrides;
        let duration = |own: Option<Duration>, relay: Option<Duration>, seconds| {
            own.or(relay).unwrap_or(Duration::from_secs(seconds)).min(CENTURY)
        };
        let concurrency = own.concurrency.or(relay.concurrency).unwrap_or(32);
        let handler_timeout = duration(own.handler_timeout, relay.handler_timeout, 300);
        Resolved {
            bounds: Bounds {
                concurrency,
                max_slow: own.max_slow.or(relay.max_slow).unwrap_or(concurrency.saturating_mul(8)),
                batch_size: own.batch_size.or(relay.batch_size).unwrap_or(8192),
                largest_batch: 1,
                long_patience: (handler_timeout * 2).clamp(Duration::from_secs(10), CENTURY / 100),
            },
            handler_timeout,
            retry: RetryPolicy {
                max_attempts: own.max_attempts.or(relay.max_attempts).unwrap_or(15),
                backoff: duration(own.retry_backoff, relay.retry_backoff, 1),
                max_backoff: duration(own.max_retry_backoff, relay.max_retry_backoff, 3600),
                jitter: own.retry_jitter.or(relay.retry_jitter).unwrap_or(0.5),
            },
            spacing: self.rate_limit.and_then(|(messages, period)| period.min(CENTURY).checked_div(messages)),
        }
    }

    /// What cannot work, of the settings given here.
    pub(super) fn problems(&self, relay: &Overrides) -> impl Iterator<Item = &'static str> + use<> {
        let (own, longest) = (&self.overrides, self.resolve(relay).retry.max_backoff);
        let outside = |count: Option<usize>| count.is_some_and(|count| !(1..=100_000).contains(&count));
        let bad_topic = |topic: &String| topic.is_empty() || topic.strip_suffix('*').unwrap_or(topic).contains('*');
        let checks = [
            (outside(own.concurrency), "concurrency must be from 1 to 100000"),
            (outside(own.batch_size), "batch_size must be from 1 to 100000"),
            (own.handler_timeout == Some(Duration::ZERO), "handler_timeout must be longer than zero"),
            (own.max_attempts == Some(0), "max_attempts must be at least 1"),
            (own.retry_backoff > Some(longest), "retry_backoff is longer than max_retry_backoff: raise that too"),
            (own.retry_jitter.is_some_and(|share| !(0.0..=1.0).contains(&share)), "retry_jitter must be from 0 to 1"),
            (self.rate_limit.is_some_and(|(n, period)| n == 0 || period.is_zero()), "rate_limit must be above zero"),
            (
                self.fair_by.as_ref().is_some_and(|name| Headers::from([(name, "")]).check().is_err()),
                "fair_by must be a header's name",
            ),
            (self.topics.as_ref().is_some_and(Vec::is_empty), "topics is empty: leave it out to take every topic"),
            (self.topics.iter().flatten().any(bad_topic), "a topic filter is a topic, or a prefix followed by one `*`"),
        ];
        checks.into_iter().filter_map(|(failed, problem)| failed.then_some(problem))
    }
}
