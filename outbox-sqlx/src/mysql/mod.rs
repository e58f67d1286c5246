mod dialect;

use sqlx::{MySql, MySqlConnection, mysql::MySqlRow};

use crate::sql::{Dialect, Driver, Raw, driver};

// Integers are checked: an aggregate that came back as a decimal would be misread.
driver!(MySql, MySqlConnection, MySqlRow, int: try_get);

impl Driver for MySql {
    const DIALECT: &'static dyn Dialect = &dialect::MySql;

    fn raw(connection: &mut MySqlConnection) -> &mut dyn Raw {
        connection
    }
}
