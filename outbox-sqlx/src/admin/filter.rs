use std::time::SystemTime;

use outbox::{
    Error, Headers, Message,
    store::{DbTime, LaneNumber, Selection, join_handlers},
};
use uuid::Uuid;

use super::{
    handle::Admin,
    place::{Place, Table},
};
use crate::{
    sql::{Planning, Query, Result, Value},
    tables::{json::to_json, lanes, messages::Bodies, state, unrouted},
};

/// Selects messages, dead letters or lanes. Every condition that is set must hold, and a call refuses one that it cannot apply.
///
/// ```
/// let filter = outbox_sqlx::admin::Filter::all().subscriber("email").error("550").header("tenant", "acme");
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// One subscriber's.
    pub subscriber: Option<String>,
    /// Of the messages with this id. There is usually one.
    pub id: Option<Uuid>,
    /// Of the one message in this place.
    pub place: Option<Place>,
    /// Of messages with exactly this key.
    pub key: Option<String>,
    /// Of messages with exactly this name. A producer may have stored spaces in it, so they count.
    pub event: Option<String>,
    /// Where this handler failed.
    pub handler: Option<String>,
    /// Where exactly these handlers failed, as a report lists them.
    pub exact_handlers: Option<Vec<String>>,
    /// Whose error contains this text, in any letter case.
    pub error: Option<String>,
    /// Whose error is exactly this text.
    pub exact_error: Option<String>,
    /// Of messages that have each of these headers, with exactly this value.
    pub headers: Headers,
    /// The delayed message that has this timer.
    pub timer: Option<String>,
    /// From this time on. That is when a dead letter died, a delayed message was enqueued, a lane's message fell due, and any
    /// other message was routed.
    pub since: Option<SystemTime>,
    /// Up to this time, in the same sense: see [`Admin::as_of_now`].
    pub until: Option<SystemTime>,
}

macro_rules! setters {
    ($($field:ident: $ty:ty),*) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $field(self, $field: $ty) -> Self {
            Self { $field: Some($field.into()), ..self }
        }
    )*};
}

impl Filter {
    /// Selects everything.
    pub fn all() -> Self {
        Self::default()
    }

    setters! {
        subscriber: impl Into<String>, id: Uuid, place: Place, key: impl Into<String>, event: impl Into<String>,
        handler: impl Into<String>, error: impl Into<String>, exact_error: impl Into<String>,
        timer: impl Into<String>, since: impl Into<SystemTime>
    }

    /// Adds to [`headers`](field@Self::headers).
    #[must_use]
    pub fn header(self, name: impl AsRef<str>, value: impl Into<String>) -> Self {
        Self { headers: self.headers.with(name, value), ..self }
    }

    /// The conditions on id, name and headers.
    pub(super) fn selection(&self) -> Selection {
        let headers = self.headers.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Selection { id: self.id, event: self.event.clone(), headers }
    }

    /// What to read of a message for [`selects`](Self::selects).
    pub(super) fn reads(&self, bodies: Bodies) -> Bodies {
        bodies.with_headers_if(!self.headers.is_empty())
    }

    /// Producers spell JSON in many ways, so SQL only narrows the search, and this decides.
    pub(super) fn selects(&self, message: &Message) -> bool {
        self.selects_headers(message.headers()) && self.key.as_deref().is_none_or(|key| message.key() == Some(key))
    }

    pub(super) fn selects_headers(&self, headers: &Headers) -> bool {
        self.headers.iter().all(|(name, value)| headers.get(name) == Some(value))
    }

    /// Conditions that every message `t` with the headers meets: it has each value as it is, or has an escape.
    fn on_headers(&self) -> Conditions {
        let mut conditions = Conditions::default();
        for (_, value) in self.headers.iter() {
            let escape = conditions.bind("\\");
            let has = |text: &str| format!("@contains(@text(t.headers), {text})");
            let plain = if value.contains('\0') { "1 = 0".into() } else { has(&conditions.bind(value)) };
            conditions.sql += &format!(" AND ({plain} OR {})", has(&escape));
        }
        conditions
    }

    /// The conditions on a message `t`, except the one on time.
    fn on_columns(&self) -> Conditions {
        let mut conditions = self.on_headers();
        conditions.add("t.id = @uuid(?)", self.id.map(|id| id.to_string()));
        conditions.add("t.lane = ?", self.key.as_deref().map(LaneNumber::of_key));
        conditions.add_exact("@text(t.aggregate_id)", self.key.as_deref());
        conditions.add_exact("@text(t.event_type)", self.event.as_deref());
        conditions
    }

    /// The conditions on a message `t`.
    pub(super) fn on_messages(&self) -> Conditions {
        let mut conditions = self.on_columns();
        self.add_times(&mut conditions, "t.routed_at");
        self.add_place(&mut conditions, "t.position");
        conditions
    }

    /// The conditions on a row `t` of `outbox`.
    pub(super) fn on_unrouted(&self) -> Conditions {
        let mut conditions = self.on_headers();
        conditions.add("lower(@text(@unrouted_id)) = ?", self.id.map(|id| id.to_string()));
        conditions.add_exact(&unrouted::key(), self.key.as_deref());
        conditions.add_exact("@text(t.event_type)", self.event.as_deref());
        match self.place {
            Some(Place(Table::Outbox(seq))) => conditions.add("t.seq = ?", Some(seq)),
            Some(Place(Table::Messages(_))) => conditions.exclude_all(),
            None => {}
        }
        self.add_times(&mut conditions, unrouted::CREATED_AT);
        conditions
    }

    fn add_place(&self, conditions: &mut Conditions, column: &str) {
        match self.place {
            Some(Place(Table::Messages(location))) => {
                conditions.add(&format!("{column} <> 0 AND {column} = ?"), Some(location))
            }
            Some(Place(Table::Outbox(_))) => conditions.exclude_all(),
            None => {}
        }
    }

    fn add_times(&self, conditions: &mut Conditions, column: &str) {
        conditions.add(&format!("{column} >= ?"), self.since.map(DbTime::from));
        conditions.add(&format!("{column} <= ?"), self.until.map(DbTime::from));
    }

    /// The conditions on a dead letter `d` of a message `t`.
    pub(super) fn on_letters(&self) -> Result<Conditions> {
        self.refuse("dead letters", &[Condition::Timer])?;
        // The dead letter has the name too, even if someone has deleted its message.
        let mut conditions = Self { event: None, ..self.clone() }.on_columns();
        conditions.add_exact("d.event_type", self.event.as_deref());
        conditions.add("d.subscriber = ?", self.subscriber.as_deref().map(str::trim));
        // Handlers that failed together are listed as "a, b".
        let listed = self.handler.as_ref().map(|handler| format!(", {},", handler.trim()));
        conditions.add("@contains(concat(', ', d.handler, ','), ?)", listed);
        conditions.add("@contains(lower(d.error), lower(?))", self.error.as_deref());
        self.add_times(&mut conditions, "d.dead_at");
        conditions.add_exact("d.error", self.exact_error.as_deref());
        conditions.add(
            "d.handler = ?",
            self.exact_handlers.as_ref().map(|all| join_handlers(all.iter().map(String::as_str))),
        );
        self.add_place(&mut conditions, "d.position");
        Ok(conditions)
    }

    /// The conditions on a stalled lane `l`. Only those on its subscriber and its key are exact. The others leave out most of
    /// the lanes that do not match, so that those need not be read.
    pub(super) fn on_lanes(&self) -> Conditions {
        let mut conditions = Self { key: None, ..self.clone() }.on_columns();
        if !conditions.sql.is_empty() {
            let matches = lanes::of_stalled_message(&format!("CASE WHEN 1 = 1{} THEN 1 ELSE 0 END", conditions.sql));
            conditions.sql = format!(" AND coalesce({matches}, 1) = 1");
        }
        conditions.add("l.subscriber = ?", self.subscriber.as_deref().map(str::trim));
        conditions.add("l.lane = ?", self.key.as_deref().map(LaneNumber::of_key));
        let handler = self.handler.as_deref().map(str::trim);
        // The databases differ in how they change the case of other letters.
        for text in [self.error.as_deref(), self.exact_error.as_deref(), handler].into_iter().flatten() {
            let quoted = to_json(&text);
            conditions.add(lanes::STALL_CONTAINS, text.is_ascii().then(|| &quoted[1..quoted.len() - 1]));
        }
        conditions
    }

    /// Fails if one of these conditions is set. Leaving it out would select more than was meant.
    pub(super) fn refuse(&self, what: &str, conditions: &[Condition]) -> Result<()> {
        for condition in conditions {
            let (is_set, name) = match condition {
                Condition::Subscriber => (self.subscriber.is_some(), "subscriber"),
                Condition::Handler => (self.handler.is_some() || self.exact_handlers.is_some(), "handler"),
                Condition::Error => (self.error.is_some() || self.exact_error.is_some(), "error"),
                Condition::Timer => (self.timer.is_some(), "timer"),
                Condition::Place => (self.place.is_some(), "place"),
            };
            if is_set {
                return Err(Error::Invalid(format!(
                    "{what} cannot be selected by {name}: use an id, a key, an event name, a header or a time"
                )));
            }
        }
        Ok(())
    }
}

/// The conditions that not every call can apply.
#[derive(Clone, Copy)]
pub(super) enum Condition {
    Subscriber,
    Handler,
    Error,
    Timer,
    Place,
}

impl Condition {
    /// Those that say nothing of a stored message itself.
    pub const NOT_OF_A_MESSAGE: &[Self] = &[Self::Subscriber, Self::Handler, Self::Error, Self::Timer];
}

impl Admin {
    /// Leaves out of a filter whatever dies, is enqueued or is routed from now on, so that what you count and ask about is what
    /// you then change.
    pub async fn as_of_now(&self, filter: Filter) -> Result<Filter> {
        let now = state::now(&mut self.db.connect().await?).await?.into();
        Ok(Filter { until: filter.until.or(Some(now)), ..filter })
    }
}

/// The end of a `WHERE` clause, with its values.
#[derive(Debug, Clone, Default)]
pub(super) struct Conditions {
    sql: String,
    values: Vec<Value>,
}

impl Conditions {
    /// Adds a condition if there is a value, which takes the place of each `?`.
    pub fn add(&mut self, condition: &str, value: Option<impl Into<Value>>) {
        match value.map(Into::into) {
            None => {}
            // No stored text has one, and PostgreSQL refuses to compare with it.
            Some(Value::Text(Some(text))) if text.contains('\0') => self.exclude_all(),
            Some(value) => {
                let placeholder = self.bind(value);
                self.sql += &format!(" AND {}", condition.replace('?', &placeholder));
            }
        }
    }

    /// MySQL's `=` ignores trailing spaces, so a dot follows both sides.
    fn add_exact(&mut self, column: &str, text: Option<&str>) {
        self.add(&format!("concat({column}, '.') = ? AND {column} IS NOT NULL"), text.map(|text| format!("{text}.")));
    }

    fn exclude_all(&mut self) {
        self.sql += " AND 1 = 0";
    }

    /// Adds that `t` has one of these texts in its headers.
    pub fn add_any_in_headers(&mut self, texts: impl Iterator<Item = String>) {
        let any = Vec::from_iter(texts.map(|text| format!("@contains(@text(t.headers), {})", self.bind(text))));
        self.sql += &format!(" AND t.headers IS NOT NULL AND ({})", any.join(" OR "));
    }

    /// Gives the value's placeholder.
    fn bind(&mut self, value: impl Into<Value>) -> String {
        self.values.push(value.into());
        format!("${}", self.values.len())
    }

    /// `front` ends inside a `WHERE` clause. It is planned for its values, and not kept.
    pub fn query(&self, name: &'static str, front: &str, back: &str) -> Query {
        Query::new(name, format!("{front}{} {back}", self.sql)).bind_all(self.values.clone()).planning(Planning::Once)
    }
}

/// A `LIMIT` clause for a caller's number.
pub(super) fn limit(rows: usize) -> String {
    format!("LIMIT {}", rows.min(i32::MAX as usize))
}
