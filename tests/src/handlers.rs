//! Events, and handlers that do what a [`Spy`] says. A test picks modules, which stand for versions of a program.

use outbox::{Context, DomainEvent, Failure, IntegrationEvent, State, handler};
use serde::{Deserialize, Serialize};

use crate::Spy;

macro_rules! events {
    ($($kind:ident $event:ident($($options:tt)*);)*) => {$(
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, $kind)]
        #[event($($options)*)]
        pub struct $event {
            #[event(key)]
            pub key: String,
            pub n: u64,
        }

        impl $event {
            pub fn new(key: impl ToString, n: u64) -> Self {
                Self { key: key.to_string(), n }
            }
        }
    )*};
}

events! {
    DomainEvent Step(name = "test.step.v1");
    DomainEvent StepV2(name = "test.step.v2", upcasts = Step);
    DomainEvent StepV3(name = "test.step.v3", upcasts = StepV2);
    DomainEvent Other(name = "test.other.v1");
    DomainEvent Aside(name = "test.aside.v1", optional);
    IntegrationEvent Shipped(name = "test.shipped.v1", topic = "orders");
    IntegrationEvent Billed(name = "test.billed.v1", topic = "billing.eu");
}

impl From<Step> for StepV2 {
    fn from(Step { key, n }: Step) -> Self {
        Self { key, n }
    }
}

impl From<StepV2> for StepV3 {
    fn from(StepV2 { key, n }: StepV2) -> Self {
        Self { key, n }
    }
}

#[derive(Debug, Serialize, Deserialize, DomainEvent)]
#[event(name = "test.loose.v1")]
pub struct Loose {
    pub n: u64,
}

/// These numbers, on one key.
pub fn steps(key: &str, numbers: impl IntoIterator<Item = u64>) -> Vec<Step> {
    numbers.into_iter().map(|n| Step::new(key, n)).collect()
}

macro_rules! handlers {
    ($($module:ident: $handler:ident($event:ident), $($option:ident = $value:literal),+;)*) => {$(
        mod $module {
            use super::*;

            #[handler($($option = $value),+)]
            async fn $handler(event: &$event, spy: State<Spy>, ctx: &Context) -> Result<(), Failure> {
                spy.handle(ctx, event.n).await
            }
        }
    )*};
}

handlers! {
    first: first(Step), subscriber = "main";
    second: second(Step), subscriber = "main";
    other: other(Other), subscriber = "main";
    loose: loose(Loose), subscriber = "main";
    shipped: shipped(Shipped), subscriber = "main";
    audit: audit(Step), subscriber = "audit";
    first_v3: first(StepV3), subscriber = "main";
    first_twin: first(Other), subscriber = "main";
    renamed: renamed(Step), subscriber = "main", was = "first";
    moved: moved(Step), subscriber = "audit", was = "main/first";
    strayed: first(Step), subscriber = "audit";
}

mod translate {
    use super::*;

    #[handler(subscriber = "main")]
    async fn translate(event: &Step, spy: State<Spy>, ctx: &Context) -> Result<Shipped, Failure> {
        spy.handle(ctx, event.n).await.map(|()| Shipped::new(&event.key, event.n))
    }
}

mod remind {
    use super::*;

    /// It sets the key's timer, unless it is a second run.
    #[handler(subscriber = "reminders")]
    async fn remind(event: &Other, spy: State<Spy>, ctx: &Context) -> Result<outbox::Events, Failure> {
        spy.handle(ctx, event.n).await?;
        let mut events = outbox::Events::from_iter([Step::new(&event.key, event.n)]);
        if spy.calls("remind").iter().all(|call| call.n != event.n || call.repeats == 0) {
            let later = outbox::Envelope::new(Step::new(&event.key, 100 + event.n)).timer(&event.key);
            events.push(later.delay(std::time::Duration::from_secs(3600)));
        }
        Ok(events)
    }
}

macro_rules! batch_handlers {
    ($($module:ident: $handler:ident($event:ident) $(, batch = $most:literal)?;)*) => {$(
        mod $module {
            use super::*;

            #[handler(subscriber = "main" $(, batch = $most)?)]
            async fn $handler(events: &[$event], contexts: &[Context], spy: State<Spy>) -> Result<(), Failure> {
                spy.handle_batch(contexts, events.iter().map(|event| event.n)).await
            }
        }
    )*};
}

batch_handlers! {
    many: many(Step);
    few: few(Step), batch = 4;
    many_others: many_others(Other);
}

mod translate_many {
    use super::*;

    #[handler(subscriber = "main")]
    async fn many(events: &[Step], spy: State<Spy>, contexts: &[Context]) -> Result<Vec<Shipped>, Failure> {
        spy.handle_batch(contexts, events.iter().map(|event| event.n)).await?;
        Ok(events.iter().map(|event| Shipped::new(&event.key, event.n)).collect())
    }
}

mod watching {
    use super::*;

    #[handler(subscriber = "main", events = "test.s*", events = "test.other.v1")]
    async fn watch(message: &outbox::Message, spy: State<Spy>, context: &Context) -> Result<(), Failure> {
        spy.handle(context, serde_json::from_slice::<Step>(message.payload())?.n).await
    }
}

mod watching_all {
    use super::*;

    #[handler(subscriber = "log", events = "*")]
    async fn log(messages: &[outbox::Message], spy: State<Spy>, contexts: &[Context]) -> Result<(), Failure> {
        spy.handle_batch(contexts, messages.iter().map(outbox::Message::position)).await
    }
}

mod paging {
    use super::*;

    #[handler(subscriber = "alerts")]
    async fn page(dead: &outbox::DeadLettered, spy: State<Spy>, context: &Context) -> Result<(), Failure> {
        spy.handle(context, dead.attempts.into()).await
    }
}

mod twin_event {
    #[derive(serde::Serialize, serde::Deserialize, outbox::DomainEvent)]
    #[event(name = "test.step.v1")]
    struct Twin;
}

pub const EFFECTS: &str = "CREATE TABLE effects (n bigint NOT NULL)";

/// For each database, a module of its name with the transactional handler `write`, and one with `write_many`.
macro_rules! transactional {
    ($($module:ident, $batch_module:ident: $database:ident);*) => {$(
        mod $batch_module {
            use super::*;

            /// A header `sql` is run before the spy is asked.
            #[handler(subscriber = "main")]
            async fn write_many(
                events: &[Step],
                tx: &mut sqlx::Transaction<'_, sqlx::$database>,
                spy: State<Spy>,
                contexts: &[Context],
            ) -> Result<Vec<Billed>, Failure> {
                for (event, context) in events.iter().zip(contexts) {
                    let insert = format!("INSERT INTO effects VALUES ({})", event.n);
                    for sql in [Some(&*insert), context.headers().get("sql")].into_iter().flatten() {
                        // As most handlers would, it hides the driver's error in an `anyhow::Error`.
                        sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&mut **tx).await.map_err(anyhow::Error::from)?;
                    }
                }
                spy.handle_batch(contexts, events.iter().map(|event| event.n)).await?;
                Ok(events.iter().map(|event| Billed::new(&event.key, event.n)).collect())
            }
        }

        mod $module {
            use super::*;

            #[handler(subscriber = "main")]
            async fn write(
                event: &Step,
                tx: &mut sqlx::Transaction<'_, sqlx::$database>,
                spy: State<Spy>,
                ctx: &Context,
            ) -> Result<Billed, Failure> {
                let insert = || sqlx::raw_sql(sqlx::AssertSqlSafe(format!("INSERT INTO effects VALUES ({})", event.n)));
                insert().execute(&mut **tx).await?;
                if let Some(sql) = ctx.headers().get("swallow").filter(|_| ctx.attempt() == 1) {
                    let _ = sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&mut **tx).await;
                }
                spy.handle(ctx, event.n).await.map(|()| Billed::new(&event.key, event.n))
            }
        }
    )*};
}
transactional!(postgres, postgres_many: Postgres; mysql, mysql_many: MySql; sqlite, sqlite_many: Sqlite);
