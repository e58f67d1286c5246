//! obix, with one subscriber that follows the whole log. `BATCH` is the most events between two of its checkpoints.

use std::{error::Error, ops::Range, time::Instant};

use obix::{
    EventCtx, EventDelivery, FlushOp, Handled, MailboxConfig, Outbox, OutboxEventJobConfig, SingletonSubscriber,
    prelude::es_entity::AtomicOperation,
};
use sqlx::{PgPool, postgres::PgPoolOptions};
use workloads::{BUSINESS_INSERT, Contender, Event, POOL_SIZE, PROJECT_MANY, PROJECT_ONE, handled, setting};

#[derive(Clone, Copy)]
enum Subscriber {
    /// It writes nothing but its checkpoint.
    Plain,
    /// A projection, in one transaction an event.
    Single,
    /// A projection that is written with the checkpoint, by one statement an event.
    Each,
    /// The same, by one statement in all.
    Bulk,
}

impl SingletonSubscriber<Event> for Subscriber {
    type Batch = Vec<(String, i64)>;

    async fn handle_persistent<'a>(
        &self,
        context: EventCtx<'a, Self::Batch>,
        delivery: &EventDelivery<Event>,
    ) -> Result<Handled<'a>, Box<dyn Error + Send + Sync>> {
        let Some(event) = &delivery.payload else { return Ok(context.skip()) };
        handled(event.n);
        Ok(match self {
            Self::Plain => context.collect((String::new(), event.amount)),
            Self::Single => {
                let mut operation = context.consume().await?;
                sqlx::query(PROJECT_ONE).bind(&event.key).bind(event.amount).execute(operation.as_executor()).await?;
                operation.commit()
            }
            Self::Each | Self::Bulk => context.collect((event.key.clone(), event.amount)),
        })
    }

    async fn flush(&self, operation: &mut FlushOp<'_>, items: Self::Batch) -> Result<(), Box<dyn Error + Send + Sync>> {
        match self {
            Self::Plain | Self::Single => {}
            Self::Each => {
                for (account, cents) in items {
                    sqlx::query(PROJECT_ONE).bind(account).bind(cents).execute(operation.as_executor()).await?;
                }
            }
            Self::Bulk => {
                let (accounts, cents): (Vec<_>, Vec<_>) = items.into_iter().unzip();
                sqlx::query(PROJECT_MANY).bind(accounts).bind(cents).execute(operation.as_executor()).await?;
            }
        }
        Ok(())
    }
}

struct Obix {
    pool: PgPool,
    /// Making one starts its reading, so a drain does that only once its clock runs.
    outbox: tokio::sync::OnceCell<Outbox<Event>>,
    subscriber: Subscriber,
}

impl Obix {
    async fn outbox(&self) -> &Outbox<Event> {
        let config =
            || MailboxConfig::builder().event_buffer_size(100).event_cache_size(1000).backfill_page_size(1000).build();
        self.outbox.get_or_init(|| async { Outbox::init(&self.pool, config()).await.unwrap() }).await
    }
}

impl Contender for Obix {
    type Relay = job::Jobs;

    async fn connect(variant: &str) -> Self {
        let pool = PgPoolOptions::new().max_connections(POOL_SIZE).connect(&workloads::database_url()).await.unwrap();
        let subscriber = match variant {
            "single" => Subscriber::Single,
            "each" => Subscriber::Each,
            "bulk" => Subscriber::Bulk,
            _ => Subscriber::Plain,
        };
        Self { pool, outbox: Default::default(), subscriber }
    }

    async fn prepare_to_write(&self) {
        self.outbox().await;
    }

    async fn transact(&self, customer: i64, event: Option<Event>) -> Instant {
        let insert = sqlx::query(BUSINESS_INSERT).bind(customer);
        let Some(event) = event else {
            let mut tx = self.pool.begin().await.unwrap();
            insert.execute(&mut *tx).await.unwrap();
            let before_commit = Instant::now();
            tx.commit().await.unwrap();
            return before_commit;
        };
        let outbox = self.outbox.get().unwrap();
        let mut operation = outbox.begin_op().await.unwrap();
        insert.execute(operation.as_executor()).await.unwrap();
        outbox.publish_persisted_in_op(&mut operation, event).await.unwrap();
        // obix makes its insert as a part of the commit, so its latency includes that.
        let before_commit = Instant::now();
        operation.commit().await.unwrap();
        before_commit
    }

    async fn store(&self, numbers: Range<u64>) {
        let outbox = self.outbox().await;
        let mut operation = outbox.begin_op().await.unwrap();
        outbox.publish_all_persisted(&mut operation, numbers.map(Event::numbered)).await.unwrap();
        operation.commit().await.unwrap();
    }

    async fn start(&self) -> job::Jobs {
        let outbox = self.outbox().await;
        let mut jobs =
            job::Jobs::init(job::JobSvcConfig::builder().pool(self.pool.clone()).build().unwrap()).await.unwrap();
        let config =
            OutboxEventJobConfig::new(job::JobType::new("bench")).with_max_batch_size(setting("BATCH").unwrap_or(100));
        outbox.register_singleton_subscriber(&mut jobs, config, self.subscriber).await.unwrap();
        jobs.start_poll().await.unwrap();
        jobs
    }

    async fn recorded(&self, _: &mut job::Jobs) -> u64 {
        let sql = "SELECT coalesce(max((execution_state_json->>'sequence')::bigint), 0) FROM job_execution_states";
        sqlx::query_scalar::<_, i64>(sql).fetch_one(&self.pool).await.unwrap() as u64
    }
}

#[tokio::main]
async fn main() {
    workloads::run::<Obix>().await;
}
