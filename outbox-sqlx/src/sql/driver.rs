//! The only code that is generic over sqlx's drivers.

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use outbox::{
    Error,
    store::{Timing, Wakeup},
};
use sqlx::{Pool, Transaction, error::ErrorKind, pool::PoolConnection};

use super::{Dialect, Names, Result, Statement};

/// A database that an outbox can live in: `sqlx::Postgres`, `sqlx::MySql` or `sqlx::Sqlite`. It is sealed.
#[diagnostic::on_unimplemented(
    message = "outbox-sqlx has no support for `{Self}` in this build",
    note = "turn on its feature `postgres`, `mysql` or `sqlite`"
)]
pub trait Backend: Driver {}

type Options<DB> = <<DB as sqlx::Database>::Connection as sqlx::Connection>::Options;

#[doc(hidden)]
pub trait Driver: sqlx::Database {
    const DIALECT: &'static dyn Dialect;

    fn raw(connection: &mut Self::Connection) -> &mut dyn Raw;

    /// The application's options, as a relay's own connections take them.
    fn for_relay(options: Options<Self>) -> Options<Self> {
        options
    }

    /// Turns notifications into wake-ups, for as long as it is polled.
    fn listen<'a>(_pool: &'a Pool<Self>, _names: &'a Names, _timing: Timing, _wakeup: &'a Wakeup) -> BoxFuture<'a, ()> {
        Box::pin(std::future::pending())
    }
}

#[async_trait]
pub trait Raw: Send {
    async fn run(&mut self, statement: Statement) -> sqlx::Result<Reply>;
    /// Runs any number of statements that have no arguments.
    async fn script(&mut self, sql: String) -> sqlx::Result<()>;
}

#[derive(Default)]
pub struct Reply {
    pub rows: Vec<Box<dyn Cells>>,
    pub affected: u64,
}

pub trait Cells: Send + Sync {
    fn int(&self, index: usize) -> sqlx::Result<Option<i64>>;
    fn bytes(&self, index: usize) -> sqlx::Result<Option<&[u8]>>;
}

/// Implements [`Raw`] and [`Cells`], whose code is alike for every driver but cannot be generic without a page of bounds.
macro_rules! driver {
    ($database:ty, $connection:ty, $row:ty, int: $get_int:ident $(, array: $bind_array:ident)?) => {
        impl $crate::Backend for $database {}

        #[async_trait::async_trait]
        impl $crate::sql::Raw for $connection {
            async fn run(&mut self, statement: $crate::sql::Statement) -> sqlx::Result<$crate::sql::Reply> {
                use futures_util::TryStreamExt;
                use $crate::sql::Value;
                let mut query = sqlx::query(sqlx::AssertSqlSafe(statement.sql)).persistent(statement.prepared);
                for value in statement.values {
                    query = match value {
                        Value::Int(value) => query.bind(value),
                        Value::Text(value) => query.bind(value),
                        Value::Bytes(value) => query.bind(value),
                        $(Value::Array(column) => $bind_array(query, column),)?
                        #[allow(unreachable_patterns, reason = "a driver without arrays gets its batches as JSON")]
                        Value::Array(_) => return Err(sqlx::Error::InvalidArgument("this database has no arrays".into())),
                    };
                }
                let (mut reply, mut steps) = ($crate::sql::Reply::default(), sqlx::Executor::fetch_many(self, query));
                while let Some(step) = steps.try_next().await? {
                    match step {
                        sqlx::Either::Left(done) => reply.affected += done.rows_affected(),
                        sqlx::Either::Right(row) => reply.rows.push(Box::new(row)),
                    }
                }
                Ok(reply)
            }

            async fn script(&mut self, sql: String) -> sqlx::Result<()> {
                sqlx::Executor::execute(self, sqlx::raw_sql(sqlx::AssertSqlSafe(sql))).await.map(drop)
            }
        }

        impl $crate::sql::Cells for $row {
            fn int(&self, index: usize) -> sqlx::Result<Option<i64>> {
                sqlx::Row::$get_int(self, index)
            }

            fn bytes(&self, index: usize) -> sqlx::Result<Option<&[u8]>> {
                sqlx::Row::try_get_unchecked(self, index)
            }
        }
    };
}
pub(crate) use driver;

/// Reads a row's columns from left to right.
pub struct Row<'a> {
    cells: &'a dyn Cells,
    next: usize,
}

impl<'a> Row<'a> {
    pub(super) fn new(cells: &'a dyn Cells) -> Self {
        Self { cells, next: 0 }
    }

    fn advance(&mut self) -> usize {
        self.next += 1;
        self.next - 1
    }

    fn present<T>(&self, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| Error::database(format!("column {} is unexpectedly null", self.next)))
    }

    pub fn maybe_int(&mut self) -> Result<Option<i64>> {
        self.cells.int(self.advance()).map_err(Error::database)
    }

    pub fn int(&mut self) -> Result<i64> {
        self.maybe_int().and_then(|value| self.present(value))
    }

    /// A count, or an aggregate over no rows.
    pub fn count(&mut self) -> Result<u64> {
        Ok(self.maybe_int()?.unwrap_or(0).try_into().unwrap_or(0))
    }

    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>> {
        self.cells.bytes(self.advance()).map_err(Error::database)
    }

    /// SQLite lets a producer store text that is not UTF-8, and that must not stop the batch.
    pub fn maybe_text(&mut self) -> Result<Option<String>> {
        Ok(self.bytes()?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }

    pub fn text(&mut self) -> Result<String> {
        self.maybe_text().and_then(|value| self.present(value))
    }

    /// An id as text, or as 16 bytes.
    pub fn uuid(&mut self) -> Result<uuid::Uuid> {
        let bytes = self.bytes()?.unwrap_or_default();
        uuid::Uuid::from_slice(bytes).or_else(|_| uuid::Uuid::try_parse_ascii(bytes)).map_err(Error::database)
    }

    pub fn json<T: serde::de::DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.bytes()?.map(serde_json::from_slice).transpose().map_err(Error::database)
    }
}

/// A pool, of any driver.
#[async_trait]
pub trait Connector: Send + Sync {
    async fn acquire(&self) -> sqlx::Result<Box<dyn Pooled>>;
    /// A transaction that sqlx rolls back when it is dropped.
    async fn begin(&self, sql: String) -> sqlx::Result<Box<dyn Pooled>>;
}

#[async_trait]
pub trait Pooled: Send {
    fn raw(&mut self) -> &mut dyn Raw;
    async fn commit(self: Box<Self>) -> sqlx::Result<()>;
    /// Closes the connection rather than return it to the pool.
    fn discard(self: Box<Self>) {}
}

#[async_trait]
impl<DB: Driver> Connector for Pool<DB> {
    async fn acquire(&self) -> sqlx::Result<Box<dyn Pooled>> {
        Ok(Box::new(Pool::acquire(self).await?))
    }

    async fn begin(&self, sql: String) -> sqlx::Result<Box<dyn Pooled>> {
        Ok(Box::new(self.begin_with(sqlx::AssertSqlSafe(sql)).await?))
    }
}

#[async_trait]
impl<DB: Driver> Pooled for PoolConnection<DB> {
    fn raw(&mut self) -> &mut dyn Raw {
        DB::raw(self)
    }

    async fn commit(self: Box<Self>) -> sqlx::Result<()> {
        Ok(())
    }

    fn discard(self: Box<Self>) {
        drop(self.detach());
    }
}

#[async_trait]
impl<DB: Driver> Pooled for Transaction<'static, DB> {
    fn raw(&mut self) -> &mut dyn Raw {
        DB::raw(self)
    }

    async fn commit(self: Box<Self>) -> sqlx::Result<()> {
        Transaction::commit(*self).await
    }
}

fn answer(error: &Error) -> Option<&dyn sqlx::error::DatabaseError> {
    let Error::Database(error) = error else { return None };
    error.downcast_ref::<sqlx::Error>()?.as_database_error()
}

/// Whether the database refused a value, by a constraint, a limit or a trigger, so that trying again is no use.
pub fn is_rejection(error: &Error) -> bool {
    answer(error).is_some_and(|answer| {
        let code = answer.code().unwrap_or_default();
        let by_class = code.len() == 5 && ["22", "23", "45", "54", "P0"].iter().any(|class| code.starts_with(class));
        // SQLite's "too big" and "a trigger objected".
        answer.kind() != ErrorKind::Other || by_class || code == "18" || code == "1811"
    })
}

pub fn is_deadlock(error: &Error) -> bool {
    answer(error).and_then(|answer| answer.code()).is_some_and(|code| code == "40001" || code == "40P01")
}

pub fn is_missing_table(error: &Error) -> bool {
    answer(error).is_some_and(|answer| {
        let known = |code: std::borrow::Cow<'_, str>| code == "42P01" || code == "42S02";
        answer.code().is_some_and(known)
            || ["no such table", "Unknown database"].iter().any(|text| answer.message().starts_with(text))
    })
}
