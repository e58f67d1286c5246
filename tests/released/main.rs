//! A service on the release that wrote format 1. `scripts/released` builds it against that release's crates.
//!
//! Its events and handlers have the names of those in `tests/src/handlers.rs`, so that today's code can take over.
//!
//! - `ROLE=serve` produces and relays, and writes what it does to `JOURNAL`, until its standard input is closed.
//! - `ROLE=fill` leaves work in every state and then dies, for the dumps in `tests/formats/1`.

use std::{env, fs::File, io::Write, time::Duration};

use outbox::runtime::{Config, start};
use outbox::{Context, DomainEvent, Envelope, Failure, Incoming, IntegrationEvent, Message, Publisher, handler};
use outbox_sqlx::{Outbox, admin::Filter};
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncReadExt, time::sleep};

const FIFTY_YEARS: Duration = Duration::from_secs(50 * 365 * 24 * 3600);

macro_rules! events {
    ($($kind:ident $event:ident($($options:tt)*);)*) => {$(
        #[derive(Serialize, Deserialize, $kind)]
        #[event($($options)*)]
        struct $event {
            #[event(key)]
            key: String,
            n: u64,
        }
    )*};
}

events! {
    DomainEvent Step(name = "test.step.v1");
    DomainEvent Other(name = "test.other.v1");
    IntegrationEvent Billed(name = "test.billed.v1", topic = "billing.eu");
}

fn steps(key: &str, numbers: impl IntoIterator<Item = u64>) -> Vec<Step> {
    numbers.into_iter().map(|n| Step { key: key.into(), n }).collect()
}

fn note(line: String) {
    if let Ok(path) = env::var("JOURNAL") {
        File::options().append(true).open(path).unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }
}

mod plain {
    use super::*;

    #[handler(subscriber = "main", was = "zeroth")]
    async fn first(event: &Step) -> Result<(), Failure> {
        note(format!("first {} {}", event.key, event.n));
        Ok(())
    }
}

mod troubled {
    use super::*;

    #[handler(subscriber = "main")]
    async fn second(event: &Step) -> Result<(), Failure> {
        match event.n {
            10 => Err(Failure::retry_after(FIFTY_YEARS, "later")),
            20 | 30 | 40 => Err(Failure::permanent("no")),
            61 | 100..200 => std::future::pending().await,
            _ => Ok(()),
        }
    }

    #[handler(subscriber = "audit")]
    async fn audit(event: &Step, _: &Context) -> Result<(), Failure> {
        if event.n == 50 { Err(Failure::permanent("held")) } else { Ok(()) }
    }
}

struct Broker;

impl Publisher for Broker {
    async fn publish(&self, _: &Message) -> Result<(), Failure> {
        Ok(())
    }
}

macro_rules! until {
    ($condition:expr) => {
        while !$condition {
            sleep(Duration::from_millis(20)).await;
        }
    };
}

macro_rules! services {
    ($($module:ident: $database:ident),*) => {$(
        mod $module {
            use super::*;

            #[handler(subscriber = "main")]
            async fn write(event: &Step, tx: &mut sqlx::Transaction<'_, sqlx::$database>) -> Result<Billed, Failure> {
                let insert = sqlx::AssertSqlSafe(format!("INSERT INTO effects VALUES ({})", event.n));
                sqlx::raw_sql(insert).execute(&mut **tx).await?;
                Ok(Billed { key: event.key.clone(), n: event.n })
            }

            async fn send(outbox: &Outbox<sqlx::$database>, events: impl outbox::Emit) -> Result<(), Failure> {
                let mut tx = outbox.pool().begin().await?;
                outbox.enqueue(&mut tx, events).await?;
                Ok(tx.commit().await?)
            }

            pub async fn run(url: &str) -> Result<(), Failure> {
                let outbox = Outbox::<sqlx::$database>::new(sqlx::Pool::connect(url).await?).inbox_retention(FIFTY_YEARS);
                outbox.migrate().await?;
                let config = Config::default().modules(["released::plain", module_path!()]).publisher("broker", Broker);
                let config = config.poll_interval(Duration::from_millis(50));
                if env::var("ROLE")? == "fill" { fill(&outbox, config).await } else { serve(&outbox, config).await }
            }

            async fn serve(outbox: &Outbox<sqlx::$database>, config: Config) -> Result<(), Failure> {
                let relay = start(outbox.clone(), config.lease(Duration::from_secs(6))).await?;
                println!("ready");
                tokio::spawn(async move {
                    relay.stopped().await;
                    note(format!("stopped: {}", relay.shutdown().await.unwrap_err()));
                });
                let closed = tokio::spawn(async { tokio::io::stdin().read(&mut [0]).await });
                for n in 0.. {
                    let key = (n % 5).to_string();
                    if closed.is_finished() {
                        break;
                    } else if n % 2 == 0 {
                        send(outbox, steps(&key, [n])).await?;
                    } else {
                        let payload = format!(r#"{{"key":"{key}","n":{n}}}"#);
                        outbox.receive(Incoming::new("peer", n.to_string(), "test.step.v1", payload).key(&key)).await?;
                    }
                    note(format!("sent {key} {n}"));
                    sleep(Duration::from_millis(20)).await;
                }
                Ok(())
            }

            async fn fill(outbox: &Outbox<sqlx::$database>, config: Config) -> Result<(), Failure> {
                sqlx::raw_sql("CREATE TABLE effects (n bigint NOT NULL)").execute(outbox.pool()).await?;
                let config = config.modules(["released::troubled"]).concurrency(300).retention(FIFTY_YEARS);
                let _relay = start(outbox.clone(), config.subscriber("audit", |s| s.hold_on_dead_letter(true))).await?;
                outbox.pause("broker").await?;
                outbox.receive(Incoming::new("peer", "1", "test.step.v1", r#"{"key":"done","n":0}"#).key("done")).await?;
                send(outbox, (steps("retrying", 10..12), steps("dead", 20..22), steps("discarded", [30]))).await?;
                send(outbox, (steps("replaying", [40]), steps("held", 50..52))).await?;
                until!(outbox.status().await.is_ok_and(|now| now.dead() == 4 && now.subscribers[2].pending == 2));
                outbox.discard(&Filter::all().key("discarded")).await?;
                // The transaction of 60 commits, but its turn is never recorded, because 61 hangs.
                send(outbox, steps("leased", 60..62)).await?;
                until!(outbox.lanes(&Filter::all().key("leased"), 1).await?.len() == 1);
                send(outbox, (100..160).flat_map(|n| steps(&format!("packed {n}"), [n])).collect::<Vec<_>>()).await?;
                send(outbox, Other { key: "waiting".into(), n: 70 }).await?;
                send(outbox, Envelope::new(steps("delayed", [80])).delay(FIFTY_YEARS / 10)).await?;
                until!(outbox.status().await.is_ok_and(|now| now.waiting == 1 && now.subscribers[0].pending == 1));
                outbox.pause("main").await?;
                outbox.replay(&Filter::all().key("replaying")).await?;
                let mut tx = outbox.pool().begin().await?;
                outbox.enqueue(&mut tx, Envelope::new(steps("unrouted", [90])).header("tenant", "Zoë🙂")).await?;
                outbox.enqueue(&mut tx, Envelope::new(steps("unrouted", [91])).delay(Duration::from_secs(1))).await?;
                tx.commit().await?;
                std::process::exit(0)
            }
        }
    )*};
}
services!(postgres: Postgres, mysql: MySql, sqlite: Sqlite);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let url = env::var("DATABASE_URL")?;
    match url.split(':').next() {
        Some("postgres") => postgres::run(&url).await,
        Some("mysql") => mysql::run(&url).await,
        _ => sqlite::run(&url).await,
    }
}
