//! Another client of a pooler. A statement of ours that is split between server connections runs its insert again, or
//! makes it fail.

use sqlx::{Connection, PgConnection};
use tokio::task::JoinHandle;

use crate::{spy::Gate, wait::ms};

pub struct Neighbour {
    stop: Gate,
    task: JoinHandle<sqlx::Result<()>>,
}

impl Neighbour {
    pub async fn start(url: &str) -> Self {
        let (mut connection, stop) = (PgConnection::connect(url).await.unwrap(), Gate::default());
        sqlx::raw_sql("CREATE UNLOGGED TABLE neighbour (n int)").execute(&mut connection).await.unwrap();
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            let mut inserted = 0;
            while !stopped.is_open() {
                let mut tx = connection.begin().await?;
                sqlx::query("INSERT INTO neighbour VALUES (1)").persistent(false).execute(&mut *tx).await?;
                tx.commit().await?;
                inserted += 1;
                tokio::time::sleep(ms(10)).await;
            }
            let rows = sqlx::raw_sql("SELECT FROM neighbour").fetch_all(&mut connection).await?;
            assert_eq!(rows.len(), inserted, "the other client's insert was run for it");
            let prepared = sqlx::raw_sql("SELECT FROM pg_prepared_statements").fetch_all(&mut connection).await?;
            assert_eq!(prepared.len(), 0, "a statement was left prepared on a shared connection");
            Ok(())
        });
        Self { stop, task }
    }

    pub async fn check(self) {
        self.stop.open();
        self.task.await.unwrap().unwrap();
    }
}
