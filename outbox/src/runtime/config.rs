use std::{
    any::TypeId,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    middleware::{Middleware, Next},
    settings::{Overrides, Resolved, SubscriberConfig, setters},
};
use crate::{
    Consumer, Context, Failure, Publisher,
    context::{GivenState, States},
    inbox::DynConsumer,
    publisher::DynPublisher,
    store::{CENTURY, Timing},
};

/// A relay's settings. The defaults suit production; [`start`](super::start) refuses settings that cannot work.
///
/// ```
/// use std::time::Duration;
///
/// let config = outbox::runtime::Config::default()
///     .state(String::from("any value that handlers take as State<String>"))
///     .handler_timeout(Duration::from_secs(30))
///     .subscriber("email", |s| s.concurrency(4));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(super) states: States,
    pub(super) publishers: Vec<(String, Arc<dyn DynPublisher>)>,
    pub(super) consumers: Vec<(String, Arc<dyn DynConsumer>)>,
    pub(super) middleware: Middleware,
    pub(super) only: Option<BTreeSet<String>>,
    pub(super) modules: Option<Vec<String>>,
    pub(super) ignored: BTreeSet<String>,
    pub(super) captured: bool,
    pub(super) poll_interval: Duration,
    pub(super) lease: Duration,
    pub(super) shutdown_grace: Duration,
    pub(super) retention: Duration,
    pub(super) max_causation_depth: u32,
    pub(super) overrides: Overrides,
    pub(super) subscribers: BTreeMap<String, SubscriberConfig>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            states: States::default(),
            publishers: Vec::new(),
            consumers: Vec::new(),
            middleware: Middleware::default(),
            only: None,
            modules: None,
            ignored: BTreeSet::new(),
            captured: false,
            poll_interval: Duration::from_secs(1),
            lease: Duration::from_secs(30),
            shutdown_grace: Duration::from_secs(20),
            retention: Duration::from_secs(7 * 24 * 3600),
            max_causation_depth: 10_000,
            overrides: Overrides::default(),
            subscribers: BTreeMap::new(),
        }
    }
}

fn trimmed(names: impl IntoIterator<Item = impl Into<String>>) -> impl Iterator<Item = String> {
    names.into_iter().map(|name| name.into().trim().to_owned())
}

impl Config {
    /// Gives handlers a value to take as [`State<T>`](crate::State). There is one for each type.
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, state: T) -> Self {
        self.states
            .0
            .insert(TypeId::of::<T>(), GivenState { type_name: std::any::type_name::<T>(), value: Arc::new(state) });
        self
    }

    /// Adds a publisher, as a subscriber of this name. Its backlog is stored under the name, so keep it.
    pub fn publisher(mut self, name: impl Into<String>, publisher: impl Publisher) -> Self {
        self.publishers.push((name.into(), Arc::new(publisher)));
        self
    }

    /// Adds a consumer, which runs and stops with the relay. The name is for logs and metrics.
    pub fn consumer(mut self, name: impl Into<String>, consumer: impl Consumer) -> Self {
        self.consumers.push((name.into(), Arc::new(consumer)));
        self
    }

    /// Wraps every handler call, with its transaction. The first one added is the outermost. See [`Next`].
    ///
    /// It wraps a batch once, with its first message's context. So that a tenant taken from that is right for all, only
    /// messages with the same headers then share a batch, trace context and causation aside. To lift that, add
    /// [`around_batches`](Self::around_batches).
    pub fn around<F>(mut self, middleware: impl Fn(Context, Next) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.middleware.around.push(Arc::new(move |context, next| Box::pin(middleware(context, next))));
        self
    }

    /// Wraps every call of a handler that takes a slice, in place of all that [`around`](Self::around) was given.
    ///
    /// ```
    /// let config = outbox::runtime::Config::default().around_batches(|contexts, next| async move {
    ///     println!("a batch of {}", contexts.len());
    ///     next.run().await
    /// });
    /// ```
    pub fn around_batches<F>(mut self, middleware: impl Fn(Arc<[Context]>, Next) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.middleware.around_batches.push(Arc::new(move |contexts, next| Box::pin(middleware(contexts, next))));
        self
    }

    /// Runs just these subscribers. The others are still registered, so their messages are kept for other relays.
    pub fn only(mut self, subscribers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.only.get_or_insert_default().extend(trimmed(subscribers));
        self
    }

    /// Registers just the handlers in or below these modules, such as `"shop::billing"`. Use it where one program has
    /// several outboxes, each with its own handlers.
    pub fn modules(mut self, modules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.modules.get_or_insert_default().extend(trimmed(modules));
        self
    }

    /// Lets messages of these names pass when no handler or publisher takes them, instead of waiting for one.
    pub fn ignore(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.ignored.extend(trimmed(names));
        self
    }

    /// Declares that change data capture, such as Debezium, publishes the integration events, so that they do not wait
    /// for a publisher. It needs PostgreSQL, and `start` fails until the publication and the replication slot exist.
    pub fn published_by_cdc(self) -> Self {
        Self { captured: true, ..self }
    }

    /// How often an idle relay looks for work that no wake-up announced. Default: 1 second.
    pub fn poll_interval(self, interval: Duration) -> Self {
        Self { poll_interval: interval.min(CENTURY), ..self }
    }

    /// How long after a relay falls silent the others take over its work. Handlers may run longer: leases are
    /// renewed. Default: 30 seconds.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: lease.min(CENTURY), ..self }
    }

    /// How long a shutdown may take. Handlers still running near its end are cancelled, at no cost. Default: 20 seconds.
    pub fn shutdown_grace(self, grace: Duration) -> Self {
        Self { shutdown_grace: grace.min(CENTURY), ..self }
    }

    /// How long delivered messages are kept; `Duration::MAX` keeps them for good. Default: 7 days.
    ///
    /// The outbox stores the longest retention that any relay has asked for. To shorten it, lower this setting on every
    /// relay, and then run `outbox retention` or call `Outbox::set_retention`.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention: retention.min(CENTURY), ..self }
    }

    /// How many returned events may follow from one another without a delay. A handler that would go further fails for
    /// good, which ends a loop of handlers that feed each other. Default: 10,000.
    pub fn max_causation_depth(self, depth: u32) -> Self {
        Self { max_causation_depth: depth, ..self }
    }

    setters!();

    /// Changes the settings of one subscriber or publisher.
    pub fn subscriber(
        mut self,
        name: impl Into<String>,
        set: impl FnOnce(SubscriberConfig) -> SubscriberConfig,
    ) -> Self {
        let settings = self.subscribers.entry(name.into()).or_default();
        *settings = set(std::mem::take(settings));
        self
    }

    /// Keeps the limits that cannot work, for `start` to refuse.
    #[cfg(feature = "testing")]
    pub(crate) fn without_rate_limits(mut self) -> Self {
        for settings in self.subscribers.values_mut() {
            settings.rate_limit.take_if(|(messages, period)| *messages > 0 && !period.is_zero());
        }
        self
    }

    pub(super) fn resolved(&self, subscriber: &str) -> Resolved {
        self.subscribers.get(subscriber).cloned().unwrap_or_default().resolve(&self.overrides)
    }

    /// The settings of a subscriber that has none of its own.
    pub(super) fn defaults(&self) -> Resolved {
        SubscriberConfig::default().resolve(&self.overrides)
    }

    pub(super) fn timing(&self) -> Timing {
        let timeouts = self.subscribers.keys().map(|name| self.resolved(name).handler_timeout);
        Timing {
            lease: self.lease,
            operation: (self.lease / 3).clamp(Duration::from_secs(3), Duration::from_secs(600)),
            handler: timeouts.fold(self.defaults().handler_timeout, Duration::max),
        }
    }
}

impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Config")
            .field("poll_interval", &self.poll_interval)
            .field("lease", &self.lease)
            .field("defaults", &self.defaults())
            .field("subscribers", &self.subscribers)
            .finish_non_exhaustive()
    }
}
