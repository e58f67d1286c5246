//! The statements around a handler in its transaction.
//!
//! # Invariants
//!
//! - The marks come first, so that a second run waits for the fate of the first.
//! - The leases are checked once the marks are written. A lease that is another's may have let that relay finish the message
//!   and have its mark pruned, or may be from before a failover, when the position was another message's or the
//!   commit for the message before was lost.
//! - A mark that exists is believed only on a server that has the lease. A former primary may have a commit that its standby
//!   never got, and the handler's writes would be lost with it.
//! - Something is read just before the commit. After an error that the handler swallowed, a commit would roll back and
//!   still answer "ok".

use std::collections::BTreeSet;

use outbox::{
    Error, ErrorKind,
    store::{Mark, Position},
};

use crate::{
    sql::{Batch, Executor, Guard, Marking, Planning, Query, Result, is_duplicate, row},
    tables::{inbox, lanes, marks},
};

/// A transaction that has written all of its marks.
pub enum Marked {
    /// It has checked its leases too, and has this number.
    Checked {
        transaction_id: i64,
        id_expression: &'static str,
    },
    Unchecked,
}

row! {
    struct Opened {
        marks: usize = "(SELECT count(*) FROM marked)",
        lost_leases: usize = "(SELECT count(*) FROM @batch WHERE @is_lost)",
        transaction_id: Option<i64> = "(SELECT max(id) FROM marked)",
    }
}

row! {
    struct Check {
        has_mark: bool = "(SELECT count(*) FROM @marks WHERE position = $1 AND handler = $2)",
        lost_leases: usize = "(SELECT count(*) FROM @batch WHERE @is_lost OR @is_read_only)",
    }
}

/// Adds the leases as the query's batch, and defines `@is_lost`. The query has `bound` values so far.
fn with_leases(query: Query, marks: &[Mark], bound: usize) -> Query {
    let mut leases: Vec<_> = marks.iter().map(|mark| (mark.lane.number, mark.token)).collect();
    leases.sort_by_key(|(lane, _)| *lane);
    leases.dedup();
    let batch = Batch::default().int("lane", leases.iter().map(|(lane, _)| *lane));
    let holder = lanes::lease_holder("b.lane", &format!("${}", bound + 1));
    (query.define("is_lost", format!("b.token <> coalesce({holder}, 0)")))
        .bind(marks.first().map_or("", |mark| &mark.lane.subscriber))
        .batch(batch.int("token", leases.iter().map(|(_, token)| *token)))
        .planning(Planning::Kept)
}

fn lease_lost() -> Error {
    Error::fault(ErrorKind::LeaseLost, "the lease was lost before the handler's commit")
}

/// Gives `None` if one of the marks exists.
pub async fn write(executor: &mut Executor<'_>, marks: &[Mark]) -> Result<Option<Marked>> {
    let written = executor.execute(marks::insert(marks).define("returning", "")).await?;
    Ok((written == marks.len() as u64).then_some(Marked::Unchecked))
}

/// As [`write`], in the database's own way. `own_settings` is what it asked to have read.
pub async fn write_and_set_up(
    executor: &mut Executor<'_>,
    marks: &[Mark],
    marking: &dyn Marking,
    guard: Guard,
    own_settings: &str,
) -> Result<Option<Marked>> {
    let id_expression = marking.transaction_id();
    let query = Query::new("mark completions", "SELECT @columns WHERE concat(@settings) IS NOT NULL");
    let query = with_leases(query.define("settings", marking.settings(guard)).bind(own_settings), marks, 1);
    // A mark exists only after a crash. For a batch, a line in the server's log is then the smaller price.
    let insert = if marks.len() > 1 { marks::insert_all(marks) } else { marks::insert(marks) };
    let insert = insert.define("returning", format!("RETURNING {id_expression} AS id"));
    let opened = match executor.write_and_fetch(Vec::new(), query.with("marked", insert)).await {
        Err(error) if is_duplicate(&error) => return Ok(None),
        opened => opened?.pop(),
    };
    match opened {
        Some(Opened { marks: written, .. }) if written < marks.len() => Ok(None),
        Some(Opened { lost_leases: 0, transaction_id: Some(transaction_id), .. }) => {
            Ok(Some(Marked::Checked { transaction_id, id_expression }))
        }
        _ => Err(lease_lost()),
    }
}

/// The positions of those marks that exist. The caller commits: the locks on the marks make that commit wait for a synchronous
/// standby, which a former primary no longer has, even where the lease is from before the failover.
pub async fn find(executor: &mut Executor<'_>, marks: &[Mark]) -> Result<BTreeSet<Position>> {
    let found = marks::lock(executor, marks).await?;
    let query = Query::new("count lost leases", "SELECT count(*) FROM @batch WHERE @is_lost");
    if executor.fetch_values::<u64>(with_leases(query, marks, 0)).await? == [0] { Ok(found) } else { Err(lease_lost()) }
}

/// Writes the mark of `first_time`, and gives whether it is new.
pub async fn write_own(executor: &mut Executor<'_>, mark: &Mark) -> Result<bool> {
    let is_new = executor.execute(marks::insert_own(mark)).await? > 0;
    if !is_new {
        inbox::wait_for_standby_at_commit(executor).await?;
    }
    let query = Query::new("check a handler's lease", "SELECT CASE WHEN @holder = $3 THEN 'held' ELSE '' END");
    let query = query.define("holder", lanes::lease_holder("$1", "$2"));
    let held = executor
        .fetch_values::<String>(query.bind(mark.lane.number).bind(&*mark.lane.subscriber).bind(mark.token))
        .await?;
    if held == ["held"] { Ok(is_new) } else { Err(lease_lost()) }
}

impl Marked {
    /// Fails unless the transaction may commit.
    pub async fn check(&self, executor: &mut Executor<'_>, marks: &[Mark]) -> Result<()> {
        let is_intact = match (self, marks.first()) {
            (Self::Checked { transaction_id, id_expression }, _) => {
                let query = Query::new("check a handler's transaction", "SELECT @id").define("id", *id_expression);
                executor.fetch_values::<Option<i64>>(query.planning(Planning::Inline)).await? == [Some(*transaction_id)]
            }
            (Self::Unchecked, Some(first)) => {
                let query = Query::new("check a handler's transaction", "SELECT @columns").bind(first.position);
                let query = with_leases(query.bind(marks::name_of(first)), marks, 2);
                let checks: Vec<Check> = executor.write_and_fetch(Vec::new(), query).await?;
                if checks.iter().any(|check| check.has_mark && check.lost_leases > 0) {
                    return Err(lease_lost());
                }
                checks.iter().all(|check| check.has_mark)
            }
            (Self::Unchecked, None) => true,
        };
        if is_intact {
            Ok(())
        } else {
            Err(Error::fault(ErrorKind::Conflict, "the handler's transaction was rolled back under it"))
        }
    }
}
