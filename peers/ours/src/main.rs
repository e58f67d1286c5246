//! This project, at its default settings. The variant names the module with the handler.

use std::{ops::Range, time::Instant};

use outbox::{
    DomainEvent, Failure, handler,
    runtime::{Config, Relay},
};
use outbox_sqlx::Outbox;
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, Postgres, Transaction, postgres::PgPoolOptions};
use workloads::{
    BUSINESS_INSERT, Contender, Event, POOL_SIZE, PROJECT_MANY, PROJECT_ONE, STORED, handled, handled_count,
};

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "bench.happened.v1")]
struct Happened {
    n: u64,
    #[event(key)]
    key: String,
    amount: i64,
    note: String,
}

impl From<Event> for Happened {
    fn from(Event { n, key, amount, note }: Event) -> Self {
        Self { n, key, amount, note }
    }
}

async fn apply(event: &Happened, tx: &mut Transaction<'_, Postgres>) -> sqlx::Result<()> {
    sqlx::query(PROJECT_ONE).bind(&event.key).bind(event.amount).execute(&mut **tx).await?;
    handled(event.n);
    Ok(())
}

mod plain {
    use super::*;

    #[handler]
    async fn note(event: &Happened) -> Result<(), Failure> {
        handled(event.n);
        Ok(())
    }
}

mod single {
    use super::*;

    #[handler]
    async fn project_one(event: &Happened, tx: &mut Transaction<'_, Postgres>) -> sqlx::Result<()> {
        apply(event, tx).await
    }
}

mod each {
    use super::*;

    #[handler]
    async fn project_each(events: &[Happened], tx: &mut Transaction<'_, Postgres>) -> sqlx::Result<()> {
        for event in events {
            apply(event, tx).await?;
        }
        Ok(())
    }
}

mod bulk {
    use super::*;

    #[handler]
    async fn project_many(events: &[Happened], tx: &mut Transaction<'_, Postgres>) -> sqlx::Result<()> {
        let (accounts, cents): (Vec<_>, Vec<_>) = events.iter().map(|event| (&*event.key, event.amount)).unzip();
        sqlx::query(PROJECT_MANY).bind(accounts).bind(cents).execute(&mut **tx).await?;
        events.iter().for_each(|event| handled(event.n));
        Ok(())
    }
}

struct Ours {
    pool: PgPool,
    outbox: Outbox<Postgres>,
    module: String,
}

impl Contender for Ours {
    type Relay = Option<Relay>;

    async fn connect(variant: &str) -> Self {
        let pool = PgPoolOptions::new().max_connections(POOL_SIZE).connect(&workloads::database_url()).await.unwrap();
        let module = if matches!(variant, "single" | "each" | "bulk") { variant } else { "plain" };
        Self { outbox: Outbox::new(pool.clone()), pool, module: format!("{}::{module}", module_path!()) }
    }

    async fn migrate(&self) {
        self.outbox.migrate().await.unwrap();
    }

    async fn transact(&self, customer: i64, event: Option<Event>) -> Instant {
        let mut tx = self.pool.begin().await.unwrap();
        sqlx::query(BUSINESS_INSERT).bind(customer).execute(&mut *tx).await.unwrap();
        if let Some(event) = event {
            self.outbox.enqueue(&mut tx, Happened::from(event)).await.unwrap();
        }
        let before_commit = Instant::now();
        tx.commit().await.unwrap();
        before_commit
    }

    async fn store(&self, numbers: Range<u64>) {
        let mut tx = self.pool.begin().await.unwrap();
        let events = Vec::from_iter(numbers.map(Event::numbered).map(Happened::from));
        self.outbox.enqueue(&mut tx, events).await.unwrap();
        tx.commit().await.unwrap();
    }

    async fn start(&self) -> Option<Relay> {
        Some(outbox::runtime::start(self.outbox.clone(), Config::default().modules([&self.module])).await.unwrap())
    }

    /// A finished shutdown has recorded all that was handled. After a whole drain it answers 0, and so is asked again, which
    /// has the shutdown timed too. A run that was cut short counts only what had been handled by then.
    async fn recorded(&self, relay: &mut Option<Relay>) -> u64 {
        let count = handled_count();
        let Some(running) = relay.take() else { return count };
        running.shutdown().await.unwrap();
        if count < STORED { count } else { 0 }
    }
}

#[tokio::main]
async fn main() {
    workloads::run::<Ours>().await;
}
