//! graphile_worker, a job queue. In the variant `keyed` each key has a named queue, which keeps its order.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, Worker, WorkerContext, WorkerOptions, WorkerUtils,
};
use sqlx::{PgPool, postgres::PgPoolOptions};
use workloads::{BUSINESS_INSERT, Contender, Event, POOL_SIZE, STORED, handled, setting};

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Job(Event);

impl TaskHandler for Job {
    const IDENTIFIER: &'static str = "ev";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        handled(self.0.n);
        Ok::<(), String>(())
    }
}

struct Graphile {
    pool: PgPool,
    worker: Arc<Worker>,
    jobs: WorkerUtils,
    is_keyed: bool,
}

impl Graphile {
    fn spec(&self, event: &Event) -> JobSpec {
        JobSpec { queue_name: self.is_keyed.then(|| event.key.clone()), ..JobSpec::default() }
    }
}

impl Contender for Graphile {
    type Relay = ();

    /// It makes its tables too.
    async fn connect(variant: &str) -> Self {
        let pool = PgPoolOptions::new().max_connections(POOL_SIZE).connect(&workloads::database_url()).await.unwrap();
        let mut options = WorkerOptions::default().pg_pool(pool.clone()).define_job::<Job>();
        let millis = |name| setting(name).map(|number| Duration::from_millis(number as u64));
        if let Some(concurrency) = setting("CONCURRENCY") {
            options = options.concurrency(concurrency);
        }
        if let Some(interval) = millis("POLL_MS") {
            options = options.poll_interval(interval);
        }
        if let Some(delay) = millis("COMPLETE_DELAY_MS") {
            options = options.complete_job_batch_delay(delay);
        }
        if let Some(count) = setting("LOCAL_QUEUES") {
            options = options.local_queue(LocalQueueConfig::default().with_size(1000).with_queue_count(count));
        }
        let worker = Arc::new(options.init().await.unwrap());
        Self { pool, jobs: worker.create_utils(), worker, is_keyed: variant == "keyed" }
    }

    async fn transact(&self, customer: i64, event: Option<Event>) -> Instant {
        let mut tx = self.pool.begin().await.unwrap();
        sqlx::query(BUSINESS_INSERT).bind(customer).execute(&mut *tx).await.unwrap();
        if let Some(event) = event {
            let spec = self.spec(&event);
            self.jobs.clone().with_executor(&mut tx).add_job(Job(event), spec).await.unwrap();
        }
        let before_commit = Instant::now();
        tx.commit().await.unwrap();
        before_commit
    }

    async fn store(&self, numbers: Range<u64>) {
        let events = Vec::from_iter(numbers.map(Event::numbered));
        let specs = Vec::from_iter(events.iter().map(|event| self.spec(event)));
        self.jobs.add_jobs(&Vec::from_iter(events.into_iter().map(Job).zip(&specs))).await.unwrap();
    }

    async fn start(&self) {
        let worker = self.worker.clone();
        tokio::spawn(async move { worker.run().await.unwrap() });
    }

    async fn recorded(&self, _: &mut ()) -> u64 {
        let sql = "SELECT count(*) FROM graphile_worker._private_jobs";
        STORED - sqlx::query_scalar::<_, i64>(sql).fetch_one(&self.pool).await.unwrap() as u64
    }
}

#[tokio::main]
async fn main() {
    workloads::run::<Graphile>().await;
}
