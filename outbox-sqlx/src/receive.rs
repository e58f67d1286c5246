//! The inbox: each id and its message are stored in one transaction.

use std::collections::HashSet;

use async_trait::async_trait;
use outbox::{
    ErrorKind, Incoming, Receipt,
    store::{Draft, Receiving, Topology},
};
use uuid::Uuid;

use crate::{
    attention::Notice,
    enqueue,
    options::Options,
    sql::{Batch, Conn, Db, ProducerText, Query, Result, row},
    tables::{inbox, roster, state},
};

/// The inbox on a relay's own connections.
pub struct RelayInbox {
    pub db: Db,
    pub options: Options,
}

#[async_trait]
impl Receiving for RelayInbox {
    async fn receive(&self, messages: &[Incoming]) -> Result<Vec<Receipt>> {
        receive(&self.db, &self.options, messages).await
    }
}

pub async fn receive(db: &Db, options: &Options, messages: &[Incoming]) -> Result<Vec<Receipt>> {
    let drafts = messages.iter().map(|message| message.draft(options.max_payload)).collect::<Result<Vec<_>>>()?;
    let identities = |message: &Incoming| Identities { own: message.identity(), aliases: message.aliases().collect() };
    let ids: Vec<_> = messages.iter().map(identities).collect();
    let mut tries = 0;
    loop {
        tries += 1;
        match store(db, options, &ids, &drafts).await {
            // MySQL deadlocks those who waited for a copy that was then rolled back.
            Err(error) if error.kind() == ErrorKind::Conflict && tries < 10 && !db.can().has_one_writer => {}
            outcome => return outcome,
        }
    }
}

struct Identities {
    own: inbox::Hash,
    aliases: HashSet<inbox::Hash>,
}

async fn store(db: &Db, options: &Options, ids: &[Identities], drafts: &[Draft]) -> Result<Vec<Receipt>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut conn = db.begin().await?;
    // It fails on a read-only server.
    state::clock(&mut conn).await?;
    let all: Vec<_> = ids.iter().flat_map(|id| id.aliases.iter().chain([&id.own])).copied().collect();
    let mut new = inbox::remember(&mut conn.executor()?, all.into_iter(), options.inbox_retention).await?;
    if new.is_empty() {
        inbox::wait_for_standby_at_commit(&mut conn.executor()?).await?;
    }
    let published = published(&mut conn, drafts).await?;
    let topology =
        if published.is_empty() { Topology::default() } else { roster::read(&mut conn).await?.roster.topology };

    let (mut receipts, mut accepted) = (Vec::new(), Vec::new());
    for (id, draft) in ids.iter().zip(drafts) {
        let has_known_alias = !id.aliases.is_subset(&new);
        if !has_known_alias {
            id.aliases.iter().for_each(|alias| _ = new.remove(alias));
        }
        let is_own = published.contains(&(draft.id, draft.name.to_string()))
            && !draft.source.as_deref().is_some_and(|source| topology.is_another_outbox(source));
        let is_new = !has_known_alias && new.remove(&id.own) && !is_own;
        receipts.push(if is_new { Receipt::Accepted } else { Receipt::Duplicate });
        accepted.extend(is_new.then(|| draft.clone()));
    }
    // These ids came with a known alias. If they were kept, a resent request could shut out a message that is yet to come.
    inbox::forget(&mut conn.executor()?, &new).await?;
    enqueue::insert(&mut conn.executor()?, options, accepted).await?;
    conn.commit().await?;
    options.notifier.wake_local(Notice::Several);
    Ok(receipts)
}

row! {
    struct Published {
        id: Uuid = "t.id",
        name: Option<ProducerText> = "t.event_type",
    }
}

/// Those that this outbox published itself, and so has given to its handlers already.
async fn published(conn: &mut Conn, drafts: &[Draft]) -> Result<HashSet<(Uuid, String)>> {
    // Capture can bring a message back before it is routed. That table is read first, as messages move from it.
    let unrouted = Query::new(
        "find unrouted messages by id",
        "SELECT @columns FROM @outbox t WHERE @is_captured AND deliver_at IS NULL AND seq > 0 AND topic IS NOT NULL
         AND id IN (SELECT @uuid(b.sent) FROM @batch)",
    );
    let routed = Query::new(
        "find routed messages by id",
        "SELECT @columns FROM (SELECT b.sent AS id, (SELECT event_type FROM @messages m @index(id)
             WHERE m.id = @uuid(b.sent) AND m.topic IS NOT NULL LIMIT 1) AS event_type FROM @batch) t",
    );
    let ids = Batch::default().text("sent", drafts.iter().map(|draft| draft.id.to_string()));
    let mut published = HashSet::new();
    for query in conn.db.can().may_be_captured.then_some(unrouted).into_iter().chain([routed]) {
        let found = conn.fetch::<Published>(query.batch(ids.clone())).await?;
        published.extend(found.into_iter().filter_map(|row| Some((row.id, row.name?.text))));
    }
    Ok(published)
}
