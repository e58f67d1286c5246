//! The topology and the relays.

use std::collections::HashSet;

use outbox::store::{DbTime, Manifest, Member, Roster, RosterVersion, Topology};
use uuid::Uuid;

use super::{
    json::{Json, to_json},
    state::RouteState,
};
use crate::sql::{Conn, Query, Result, row};

row! {
    /// One for each relay, or a single one if there is none.
    struct RosterRow {
        version: RosterVersion = "s.roster",
        topology: Json<Topology> = "t.document",
        now: DbTime = "@now",
        is_read_only: bool = "CASE WHEN @is_read_only THEN 1 ELSE 0 END",
        relay: Option<Uuid> = "r.id",
        started_at: Option<DbTime> = "r.started_at",
        expires_at: Option<DbTime> = "r.expires_at",
        manifest: Option<Json<Manifest>> = "r.manifest",
    }
}

/// The roster as one snapshot saw it.
pub struct Snapshot {
    pub roster: Roster,
    /// The members whose heartbeat has run out.
    pub silent: HashSet<Uuid>,
    pub now: DbTime,
    pub is_read_only: bool,
}

impl Snapshot {
    pub fn live(&self) -> impl Iterator<Item = &Member> {
        self.roster.members.iter().filter(|member| !self.silent.contains(&member.id))
    }
}

pub async fn read(conn: &mut Conn) -> Result<Snapshot> {
    let query = Query::new(
        "read the roster",
        "SELECT @columns FROM @state s JOIN @topology t ON t.id = 1 LEFT JOIN @relays r ON 1 = 1 WHERE s.id = 1",
    );
    let mut snapshot = None;
    for row in conn.fetch::<RosterRow>(query).await? {
        let snapshot = snapshot.get_or_insert_with(|| Snapshot {
            roster: Roster { version: row.version, topology: row.topology.0, members: Vec::new() },
            silent: HashSet::new(),
            now: row.now,
            is_read_only: row.is_read_only,
        });
        if let (Some(id), Some(Json(manifest))) = (row.relay, row.manifest) {
            snapshot.roster.members.push(Member { id, started_at: row.started_at, manifest });
            if row.expires_at < Some(row.now) {
                snapshot.silent.insert(id);
            }
        }
    }
    let mut snapshot = snapshot.ok_or_else(Conn::rows_are_missing)?;
    snapshot.roster.members.sort_by_key(|member| (member.started_at, member.id));
    Ok(snapshot)
}

pub fn add(member: &Member, expires_at: DbTime) -> Query {
    Query::new("add a relay", "INSERT INTO @relays (id, started_at, expires_at, manifest) VALUES ($1, $2, $3, $4)")
        .bind(member.id.to_string())
        .bind(member.started_at)
        .bind(expires_at)
        .bind(to_json(&member.manifest))
}

/// Extends a relay's time, and replaces its manifest if one is given.
pub fn heartbeat(relay: Uuid, expires_at: DbTime, manifest: Option<&Manifest>) -> Query {
    let sql = "UPDATE @relays SET expires_at = $1, manifest = coalesce($2, manifest) WHERE id = $3";
    let manifest = crate::sql::Value::Text(manifest.map(to_json));
    Query::new("write a heartbeat", sql).bind(expires_at).bind(manifest).bind(relay.to_string())
}

/// Stores a changed roster under the route lock: the topology, and the departure of members.
pub async fn write(conn: &mut Conn, mut state: RouteState, before: &Roster, after: &Roster) -> Result<()> {
    if before.topology == after.topology && before.members == after.members {
        return Ok(());
    }
    for gone in before.members.iter().filter(|member| after.members.iter().all(|stays| stays.id != member.id)) {
        conn.execute(Query::new("remove a relay", "DELETE FROM @relays WHERE id = $1").bind(gone.id.to_string()))
            .await?;
    }
    if before.topology != after.topology {
        let query = Query::new("write the topology", "UPDATE @topology SET document = $1 WHERE id = 1");
        conn.execute(query.bind(to_json(&after.topology))).await?;
        state.start_rescan();
    }
    state.roster = RosterVersion::random();
    conn.execute(state.write()).await.map(drop)
}
