use std::time::SystemTime;

use outbox::{
    Error,
    store::{DbTime, LaneNumber},
};
use uuid::Uuid;

use super::handle::Admin;
use crate::{
    sql::{Planning, Query, Result, Value},
    tables::state,
};

/// Selects dead letters, lanes or waiting messages. Every condition that is set must hold.
///
/// ```
/// let filter = outbox_sqlx::admin::Filter::all().subscriber("email").error("550");
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// One subscriber's.
    pub subscriber: Option<String>,
    /// Of the message with this id.
    pub id: Option<Uuid>,
    /// Of messages with exactly this key.
    pub key: Option<String>,
    /// Of messages with this name.
    pub event: Option<String>,
    /// Where this handler failed.
    pub handler: Option<String>,
    /// Whose error contains this text, in any letter case.
    pub error: Option<String>,
    /// Whose error is exactly this text.
    pub exact_error: Option<String>,
    /// That were dead or waiting by this time: see [`Admin::as_of_now`]. It does not apply to lanes.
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
        subscriber: impl Into<String>, id: Uuid, key: impl Into<String>, event: impl Into<String>,
        handler: impl Into<String>, error: impl Into<String>, exact_error: impl Into<String>
    }

    /// The conditions on a message `t`, except the one on time.
    fn on_columns(&self) -> Conditions {
        let mut conditions = Conditions::default();
        conditions.add("t.id = @uuid(?)", self.id.map(|id| id.to_string()));
        conditions.add("t.lane = ?", self.key.as_deref().map(LaneNumber::of_key));
        conditions.add("@text(t.aggregate_id) = ?", self.key.as_deref());
        conditions.add("@text(t.event_type) = ?", self.event.as_deref().map(str::trim));
        conditions
    }

    /// The conditions on a message `t`.
    pub(super) fn on_messages(&self) -> Conditions {
        let mut conditions = self.on_columns();
        conditions.add("t.routed_at <= ?", self.until.map(DbTime::from));
        conditions
    }

    /// The conditions on a dead letter `d` of a message `t`.
    pub(super) fn on_letters(&self) -> Conditions {
        let mut conditions = self.on_columns();
        conditions.add("d.subscriber = ?", self.subscriber.as_deref().map(str::trim));
        // Handlers that failed together are listed as "a, b".
        let listed = self.handler.as_ref().map(|handler| format!(", {},", handler.trim()));
        conditions.add("@contains(concat(', ', d.handler, ','), ?)", listed);
        conditions.add("@contains(lower(d.error), lower(?))", self.error.as_deref());
        conditions.add("d.dead_at <= ?", self.until.map(DbTime::from));
        conditions.add("d.error = ?", self.exact_error.as_deref());
        conditions
    }

    /// Leaving a condition out would select more than was meant.
    pub(super) fn only_on_messages(&self) -> Result<Conditions> {
        if self.subscriber.is_some() || self.handler.is_some() || self.error.is_some() || self.exact_error.is_some() {
            return Err(Error::Invalid("waiting messages are selected by id, key or event name only".into()));
        }
        Ok(self.on_messages())
    }
}

impl Admin {
    /// Leaves out of a filter whatever dies or starts to wait from now on, so that what you count and ask about is what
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
            Some(Value::Text(Some(text))) if text.contains('\0') => self.sql += " AND 1 = 0",
            Some(value) => {
                self.values.push(value);
                self.sql += &format!(" AND {}", condition.replace('?', &format!("${}", self.values.len())));
            }
        }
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
