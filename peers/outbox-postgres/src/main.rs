//! outbox-postgres, with `RELAYS` relays that each read `BATCH` events at a time. It keeps no order.

use std::{ops::Range, sync::Arc, time::Instant};

use outbox_core::prelude::{
    self as peer, NoIdempotency, OutboxConfig, OutboxError, OutboxManagerBuilder, OutboxService, Transport,
};
use outbox_postgres::{PostgresOutbox, PostgresWriter};
use sqlx::{PgPool, postgres::PgPoolOptions};
use tokio::sync::watch;
use workloads::{BUSINESS_INSERT, Contender, Event, POOL_SIZE, handled, setting};

struct Publisher;

#[async_trait::async_trait]
impl Transport<Event> for Publisher {
    async fn publish(&self, event: peer::Event<Event>) -> Result<(), OutboxError> {
        handled(event.payload.as_value().n);
        Ok(())
    }
}

struct OutboxPostgres {
    pool: PgPool,
    config: Arc<OutboxConfig<Event>>,
    service: OutboxService<PostgresWriter, NoIdempotency, Event>,
}

impl Contender for OutboxPostgres {
    /// Dropping it stops the relays.
    type Relay = watch::Sender<bool>;

    async fn connect(_: &str) -> Self {
        let pool = PgPoolOptions::new().max_connections(POOL_SIZE).connect(&workloads::database_url()).await.unwrap();
        let mut config = OutboxConfig::default();
        config.batch_size = setting("BATCH").unwrap_or(100) as u32;
        let config = Arc::new(config);
        Self { pool, service: OutboxService::new(Arc::new(PostgresWriter), config.clone()), config }
    }

    async fn transact(&self, customer: i64, event: Option<Event>) -> Instant {
        let mut tx = self.pool.begin().await.unwrap();
        sqlx::query(BUSINESS_INSERT).bind(customer).execute(&mut *tx).await.unwrap();
        if let Some(event) = event {
            self.service.add_event("Ev", event, None, &mut *tx).await.unwrap();
        }
        let before_commit = Instant::now();
        tx.commit().await.unwrap();
        before_commit
    }

    async fn store(&self, numbers: Range<u64>) {
        let mut tx = self.pool.begin().await.unwrap();
        for event in numbers.map(Event::numbered) {
            self.service.add_event("Ev", event, None, &mut *tx).await.unwrap();
        }
        tx.commit().await.unwrap();
    }

    async fn start(&self) -> Self::Relay {
        let (stop, stopped) = watch::channel(false);
        for _ in 0..setting("RELAYS").unwrap_or(1) {
            let relay = OutboxManagerBuilder::new()
                .storage(Arc::new(PostgresOutbox::new(self.pool.clone(), self.config.clone())))
                .publisher(Arc::new(Publisher))
                .config(self.config.clone())
                .shutdown_rx(stopped.clone());
            tokio::spawn(relay.build().unwrap().run());
        }
        stop
    }

    async fn recorded(&self, _: &mut Self::Relay) -> u64 {
        let sql = "SELECT count(*) FROM outbox_events WHERE status = 'Sent'";
        sqlx::query_scalar::<_, i64>(sql).fetch_one(&self.pool).await.unwrap() as u64
    }
}

#[tokio::main]
async fn main() {
    workloads::run::<OutboxPostgres>().await;
}
