//! The inbox: each id and its message are stored in one transaction.

use std::collections::{BTreeSet, HashSet};

use outbox::{
    Incoming, Receipt,
    store::{Draft, Wakeup, micros},
};
use uuid::Uuid;

use crate::{
    enqueue,
    handle::Options,
    relay::random,
    sql::{Batch, Conn, Db, Lock, Query, Result, is_deadlock},
    tables::state,
};

pub async fn receive(db: &Db, options: &Options, messages: &[Incoming]) -> Result<Vec<Receipt>> {
    let drafts = messages.iter().map(|message| message.draft(options.max_payload)).collect::<Result<Vec<_>>>()?;
    let hex = |message: &Incoming| message.identity().iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let ids: Vec<_> = messages.iter().map(hex).collect();
    let mut tries = 0;
    loop {
        tries += 1;
        match store(db, options, &ids, &drafts).await {
            // MySQL deadlocks those who waited for a copy that was then rolled back.
            Err(error) if is_deadlock(&error) && tries < 10 => {}
            outcome => return outcome,
        }
    }
}

async fn store(db: &Db, options: &Options, ids: &[String], drafts: &[Draft]) -> Result<Vec<Receipt>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut conn = db.begin().await?;
    let (token, expires_at) = (random(), state::clock(&mut conn).await?.0 + micros(options.inbox_retention));
    // In one order, so that overlapping batches wait for each other and do not deadlock.
    let sorted: BTreeSet<_> = ids.iter().collect();
    let keys = Batch::default().text("id", sorted.iter().copied().cloned());
    let rows =
        keys.clone().int("expires_at", sorted.iter().map(|_| expires_at)).int("token", sorted.iter().map(|_| token));
    conn.execute(db.upsert("@inbox", "id", rows, &[], &[])).await?;
    let ours = db.dialect.probe("@inbox", "t.id", "t.id = b.id AND t.token = $1", Lock::None);
    let mut new: HashSet<_> =
        conn.fetch(Query::new(ours).bind(token).batch(keys), |row| row.text()).await?.into_iter().collect();
    let published = published(&mut conn, drafts).await?;

    let (mut receipts, mut accepted) = (Vec::new(), Vec::new());
    for (id, draft) in ids.iter().zip(drafts) {
        let is_new = new.remove(id) && !published.contains(&(draft.id, draft.name.to_string()));
        receipts.push(if is_new { Receipt::Accepted } else { Receipt::Duplicate });
        accepted.extend(is_new.then(|| draft.clone()));
    }
    enqueue::insert(&mut conn.executor()?, &options.bell, &accepted).await?;
    conn.commit().await?;
    options.bell.ring(Wakeup::now);
    Ok(receipts)
}

/// Those that this outbox published itself, and so has given to its handlers already.
async fn published(conn: &mut Conn, drafts: &[Draft]) -> Result<HashSet<(Uuid, String)>> {
    let (dialect, mut published) = (conn.db.dialect, HashSet::new());
    let ids = Batch::default().text("sent", drafts.iter().map(|draft| draft.id.to_string()));
    let id = dialect.cast("b.sent", "uuid");
    let routed = format!(
        "SELECT b.sent, (SELECT event_type FROM @messages t {} WHERE t.id = {id} AND t.topic IS NOT NULL LIMIT 1) FROM @batch",
        dialect.hint("id")
    );
    // Capture can bring a message back before it is routed. That table is read first, as messages move from it.
    let unrouted = dialect.is_captured().map(|captured| {
        format!(
            "SELECT id, event_type FROM @outbox WHERE {captured} AND deliver_at IS NULL AND seq > 0
               AND topic IS NOT NULL AND id IN (SELECT {id} FROM @batch)"
        )
    });
    for sql in unrouted.into_iter().chain([routed]) {
        let found =
            conn.fetch(Query::new(sql).batch(ids.clone()), |row| Ok(Some(row.uuid()?).zip(row.maybe_text()?))).await?;
        published.extend(found.into_iter().flatten());
    }
    Ok(published)
}
