//! The writes that put a batch's messages in their places. Each checks that it moved what was planned.

use outbox::store::{FastPath, FastPaths, Flags, LaneNumber, Location, Origin, Placement, Seq, Unpublished};

use crate::{
    sql::{Batch, Conn, Db, Move, Query, Result},
    tables::unrouted::{self, INSERT_MESSAGES},
};

/// Shorter runs of consecutive rows cost less to look up one by one.
const SHORTEST_RUN: usize = 100;

pub fn writes(db: &Db, placements: &[Placement], fast_paths: &FastPaths) -> Vec<Query> {
    let (mut plain, mut single, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
    for placement @ &Placement { origin, location, lane, flags, new_id } in placements {
        match (origin, new_id) {
            (Origin::Immediate(seq), None) => plain.push(Move { seq, location, lane, flags }),
            (Origin::Immediate(seq) | Origin::Scheduled(seq), _) => {
                single.push((Move { seq, location, lane, flags }, new_id))
            }
            (Origin::Waiting(was), _) => waiting.push((placement, Location::Waiting(was))),
        }
    }
    let mut writes = Vec::new();
    if fast_paths.allows(FastPath::RangeMove, true) {
        let ranges =
            db.dialect.move_by_ranges(plain, &|run| fast_paths.allows(FastPath::RangeMove, run >= SHORTEST_RUN));
        if !ranges.queries.is_empty() {
            fast_paths.count(FastPath::RangeMove);
        }
        let alone = |query| with_columns(query).define("only_if", "").define("returning", "");
        writes.extend(ranges.queries.into_iter().map(alone));
        plain = ranges.rest;
    }
    single.extend(plain.into_iter().map(|one| (one, None)));
    if !single.is_empty() {
        writes.extend(move_one_by_one(&single));
    }
    if !waiting.is_empty() {
        writes.extend(move_waiting(&waiting));
    }
    writes
}

fn with_columns(range_move: Query) -> Query {
    range_move.define("insert_messages", INSERT_MESSAGES).define("copied", unrouted::copied("@unrouted_id"))
}

/// The move of rows that keep their ids and have no `deliver_at`, if it can be one statement. The caller defines `@only_if`
/// and `@returning`, and checks the count.
pub fn as_one_statement(db: &Db, placements: &[Placement]) -> Option<Query> {
    let plain = |&Placement { origin, location, lane, flags, new_id }| match (origin, new_id) {
        (Origin::Immediate(seq), None) => Some(Move { seq, location, lane, flags }),
        _ => None,
    };
    let mut ranges = db.dialect.move_by_ranges(placements.iter().map(plain).collect::<Option<_>>()?, &|_| true);
    ranges.queries.pop().filter(|_| ranges.queries.is_empty() && ranges.rest.is_empty()).map(with_columns)
}

/// The plain way. A row may be given a new id.
fn move_one_by_one(moves: &[(Move, Option<uuid::Uuid>)]) -> [Query; 2] {
    let all = || moves.iter().map(|(one, _)| one);
    let seqs = Batch::default().int("seq", all().map(|one| one.seq));
    let places = (seqs.clone())
        .int("position", all().map(|one| one.location))
        .int("lane", all().map(|one| one.lane))
        .int("flags", all().map(|one| one.flags))
        .text("new_id", moves.iter().map(|(_, id)| id.map(|id| id.to_string())));
    let copied = unrouted::copied("coalesce(@uuid(b.new_id), @unrouted_id)");
    let sql =
        format!("{INSERT_MESSAGES} SELECT b.position, b.lane, b.flags, {copied} FROM @lookup(@outbox, t.seq = b.seq)");
    [Query::new("copy new messages", sql).batch(places), Query::delete("delete new messages", "@outbox", seqs)]
        .map(|query| query.must_change(moves.len()))
}

/// The lane that a message has while it waits.
fn waiting_lane(placement: &Placement) -> LaneNumber {
    if let LaneNumber::Keyless(_) = placement.lane { LaneNumber::UNASSIGNED } else { placement.lane }
}

/// A row of `outbox_messages`, and where it is to be too.
struct MessageCopy {
    from: (LaneNumber, Location),
    to: (LaneNumber, Location),
    flags: Flags,
}

fn copy_messages(name: &'static str, copies: &[MessageCopy], conflict: &str) -> Query {
    let places = Batch::default()
        .int("old_position", copies.iter().map(|copy| copy.from.1))
        .int("old_lane", copies.iter().map(|copy| copy.from.0))
        .int("position", copies.iter().map(|copy| copy.to.1))
        .int("lane", copies.iter().map(|copy| copy.to.0))
        .int("flags", copies.iter().map(|copy| copy.flags));
    let sql = format!(
        "{INSERT_MESSAGES} SELECT b.position, b.lane, b.flags, @now, id, event_type, aggregate_id, topic, source,
             content_type, headers, created_at, ready_at, size, payload
         FROM @lookup(@messages, t.lane = b.old_lane AND t.position = b.old_position) {conflict}"
    );
    Query::new(name, sql).batch(places)
}

/// It follows the moves.
pub fn keep_for_publishers(unpublished: &[Unpublished]) -> Query {
    let copy = |Unpublished { routed, waits_at }: &Unpublished| MessageCopy {
        from: (routed.lane, routed.location),
        to: (waiting_lane(routed), Location::Waiting(*waits_at)),
        flags: Flags { for_publishers: true, ..Flags::default() },
    };
    copy_messages("keep copies for publishers", &Vec::from_iter(unpublished.iter().map(copy)), "")
        .must_change(unpublished.len())
}

/// A message that has found a subscriber is copied to its position. One that goes on waiting is copied onto itself, which
/// changes its flags.
fn move_waiting(moves: &[(&Placement, Location)]) -> [Query; 3] {
    let copy = |name, moves: &[(&Placement, Location)], conflict| {
        let copies = moves.iter().map(|&(one, was)| MessageCopy {
            from: (waiting_lane(one), was),
            to: (one.lane, one.location),
            flags: one.flags,
        });
        copy_messages(name, &Vec::from_iter(copies), conflict)
    };
    let (staying, freed): (Vec<_>, Vec<_>) = moves.iter().partition(|(one, was)| one.location == *was);
    let old_places = Batch::default()
        .int("position", freed.iter().map(|(_, was)| *was))
        .int("lane", freed.iter().map(|(one, _)| waiting_lane(one)));
    [
        copy("flag waiting messages", &staying, "@on_conflict(@message_key) flags = @incoming(flags)"),
        copy("copy waiting messages", &freed, "").must_change(freed.len()),
        Query::delete("delete waiting messages", "@messages", old_places).must_change(freed.len()),
    ]
}

/// Change data capture reads inserts, and leaves out those with a `deliver_at`. So a scheduled integration event is inserted
/// once more when it falls due, without one, and that copy is deleted at once.
pub async fn show_to_capture(conn: &mut Conn, scheduled: Vec<Seq>) -> Result<()> {
    const KEPT: &str =
        "id, created_at, event_type, aggregate_id, topic, headers, payload, payload_bytes, content_type, flags, source";
    let is_captured = Query::new("look for change data capture", "SELECT 1 FROM @state WHERE id = 1 AND @is_captured");
    if scheduled.is_empty() || !conn.db.can().may_be_captured || conn.fetch_value::<i64>(is_captured).await?.is_none() {
        return Ok(());
    }
    let batch = Batch::default().int("place", 0..scheduled.len()).int("seq", scheduled);
    let sql =
        "INSERT INTO @outbox (@kept) SELECT @kept FROM @lookup(@outbox, t.seq = b.seq) ORDER BY b.place RETURNING seq";
    let copies: Vec<Seq> =
        conn.fetch_values(Query::new("show messages to capture", sql).define("kept", KEPT).batch(batch)).await?;
    conn.execute(Query::delete("delete new messages", "@outbox", Batch::default().int("seq", copies))).await.map(drop)
}
