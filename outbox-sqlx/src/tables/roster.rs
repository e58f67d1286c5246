use outbox::store::{Member, Roster};
use uuid::Uuid;

use super::{state::State, to_json};
use crate::sql::{Conn, Query, Result};

/// Reads the roster in one snapshot, and lists the members whose heartbeat has run out.
pub async fn read(conn: &mut Conn) -> Result<(Roster, Vec<Uuid>)> {
    let sql = "SELECT 0, s.roster, 0, t.document, NULL FROM @state s, @topology t WHERE s.id = 1
               UNION ALL SELECT 1, started_at, expires_at - @now, manifest, id FROM @relays";
    let (mut roster, mut silent) = (Roster::default(), Vec::new());
    conn.fetch(Query::new(sql), |row| {
        let (is_member, number, time_left) = (row.int()? != 0, row.int()?, row.int()?);
        if is_member {
            let (manifest, id) = (row.json()?.unwrap_or_default(), row.uuid()?);
            roster.members.push(Member { id, started_at: Some(number), manifest });
            silent.extend((time_left < 0).then_some(id));
        } else {
            (roster.version, roster.topology) = (number, row.json()?.unwrap_or_default());
        }
        Ok(())
    })
    .await?;
    roster.members.sort_by_key(|member| (member.started_at, member.id));
    Ok((roster, silent))
}

pub fn add(member: &Member, expires_at: i64) -> Query {
    Query::new("INSERT INTO @relays (id, started_at, expires_at, manifest) VALUES ($1, $2, $3, $4)")
        .bind(member.id.to_string())
        .bind(member.started_at)
        .bind(expires_at)
        .bind(to_json(&member.manifest))
}

/// Stores a changed roster under the route lock: the topology, and the departure of members.
pub async fn write(conn: &mut Conn, mut state: State, before: &Roster, after: &Roster) -> Result<()> {
    if before.topology == after.topology && before.members == after.members {
        return Ok(());
    }
    for gone in before.members.iter().filter(|member| after.members.iter().all(|stays| stays.id != member.id)) {
        conn.execute(Query::new("DELETE FROM @relays WHERE id = $1").bind(gone.id.to_string())).await?;
    }
    if before.topology != after.topology {
        conn.execute(Query::new("UPDATE @topology SET document = $1 WHERE id = 1").bind(to_json(&after.topology)))
            .await?;
        state.rescan();
    }
    state.roster = crate::relay::random();
    conn.execute(state.write()).await.map(drop)
}
