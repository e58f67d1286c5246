//! What the suites share: databases of any kind, scripted handlers, and ways to break things.

pub mod brokers;
mod database;
pub mod handlers;
mod logs;
mod probe;
pub mod process;
mod proxy;
mod server;
mod wait;

pub use database::{AnyOutbox, Db, Kind, Scratch, Tx};
pub use logs::Logs;
pub use probe::{Call, Gate, Probe};
pub use proxy::Proxy;
pub use server::Server;
pub use wait::{ms, until};

/// Runs a test on a new database, with its own runtime and log.
pub fn run(kind: Kind, test: impl AsyncFnOnce(Db)) {
    Logs::runtime().block_on(async {
        let scratch = database::Scratch::create(kind, &kind.server()).await;
        let db = Db::connect(&scratch.url).await;
        db.migrate().await.unwrap();
        tokio::time::timeout(ms(300_000), test(db)).await.expect("the test hangs");
        scratch.remove().await;
    });
}

/// Makes tests of `async fn(Db)`s: on every database, or on those that are named first.
#[macro_export]
macro_rules! databases {
    ($kinds:tt: $($test:ident),+ $(,)?) => { $($crate::databases!(@module $test $kinds);)+ };
    ($($test:ident),+ $(,)?) => { $crate::databases!([sqlite, postgres, mysql]: $($test),+); };
    (@module $test:ident [$($kind:ident),+]) => { mod $test { $($crate::databases!(@$kind $test);)+ } };
    (@sqlite $test:ident) => {
        #[test]
        fn sqlite() { $crate::run($crate::Kind::Sqlite, super::$test) }
    };
    (@postgres $test:ident) => {
        #[test]
        #[ignore = "needs PostgreSQL: run scripts/test"]
        fn postgres() { $crate::run($crate::Kind::Postgres, super::$test) }
    };
    (@mysql $test:ident) => {
        #[test]
        #[ignore = "needs MySQL or MariaDB: run scripts/test"]
        fn mysql() { $crate::run($crate::Kind::MySql, super::$test) }
    };
}
