mod dialect;
mod spelling;

use sqlx::{
    Sqlite, SqliteConnection,
    sqlite::{SqliteConnectOptions, SqliteRow},
};

use crate::sql::{Dialect, Driver, Raw, driver};

driver!(Sqlite, SqliteConnection, SqliteRow, int: try_get_unchecked);

impl Driver for Sqlite {
    const DIALECT: &'static dyn Dialect = &dialect::Sqlite;

    fn raw(connection: &mut SqliteConnection) -> &mut dyn Raw {
        connection
    }

    /// A cache that holds a batch, and so does not spill.
    fn for_relay(options: SqliteConnectOptions) -> SqliteConnectOptions {
        options.pragma("cache_size", "-8192")
    }
}
