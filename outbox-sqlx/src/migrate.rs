use outbox::Error;

use crate::sql::{Db, Query, Result, is_missing_table};

/// The version of the schema that this release writes.
const VERSION: i64 = 1;

pub fn script(db: &Db) -> String {
    db.render(db.dialect.schema(&db.names))
}

/// Whether the schema is there, and new enough.
async fn is_current(db: &Db) -> Result<bool> {
    let query = Query::new("SELECT version, readable_by FROM @schema ORDER BY version DESC LIMIT 1");
    match db.connect().await?.fetch_first(query, |row| Ok((row.int()?, row.int()?))).await {
        Ok(Some((version, readable_by))) if readable_by > VERSION => Err(Error::Schema(format!(
            "the outbox's schema is at version {version}, and this release knows only {VERSION}: upgrade the program"
        ))),
        Ok(found) => Ok(found.is_some_and(|(version, _)| version >= VERSION)),
        Err(error) if is_missing_table(&error) => Ok(false),
        Err(error) => Err(error),
    }
}

fn missing(db: &Db) -> Error {
    let table = db.render("@outbox".into());
    Error::Schema(format!(
        "there is no outbox schema for the table {table}: run `outbox migrate`, or call `Outbox::migrate`"
    ))
}

pub async fn check(db: &Db) -> Result<()> {
    if is_current(db).await? { Ok(()) } else { Err(missing(db)) }
}

/// Turns a driver's "no such table" into what to do about it.
pub fn explain(db: &Db, error: Error) -> Error {
    if is_missing_table(&error) { missing(db) } else { error }
}

pub async fn migrate(db: &Db) -> Result<()> {
    if is_current(db).await? {
        return Ok(());
    }
    refuse_a_foreign_table(db).await?;
    let mut conn = db.begin_with(db.dialect.begin_migration(&db.names)).await?;
    // Running the script again would wait for, and hold up, the relays of whoever migrated first.
    let finished = match db.dialect.is_migrated() {
        Some(sql) => conn.fetch_one(Query::new(sql).prepared(false), |row| row.int()).await? != 0,
        None => false,
    };
    if !finished {
        conn.script(script(db)).await?;
    }
    if db.dialect.has_one_writer() {
        return conn.commit().await;
    }
    // Dropped as if still in its transaction, the connection is closed, and any lock goes with it.
    conn.script("COMMIT".into()).await
}

async fn refuse_a_foreign_table(db: &Db) -> Result<()> {
    let mut conn = db.connect().await?;
    let probe = |columns| Query::new(format!("SELECT {columns} FROM @outbox WHERE 1 = 0")).prepared(false);
    if conn.execute(probe("1")).await.is_err() {
        return Ok(());
    }
    conn.execute(probe("seq, flags, ready_at")).await.map(drop).map_err(|error| {
        let table = db.render("@outbox".into());
        Error::Schema(format!("the table {table} exists and is not this toolkit's: choose a table prefix ({error})"))
    })
}
