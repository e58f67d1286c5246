//! The one statement that an idle relay repeats.

use std::{sync::Arc, time::Duration};

use outbox::store::{ByPriority, DbTime, Due, Outlook, Position, Priority, RosterVersion, Seq, WakeEpoch};

use super::{context::Context, floors::Floors};
use crate::{
    sql::{Planning, Query, Result, Value, row},
    tables::lanes,
};

row! {
    struct Polled {
        now: DbTime = "@now",
        roster: RosterVersion = "s.roster",
        next_position: Position = "s.next_position",
        is_read_only: bool = "CASE WHEN @is_read_only THEN 1 ELSE 0 END",
        is_rescanning: bool = "CASE WHEN s.rescan IS NULL THEN 0 ELSE 1 END",
        first_immediate: Option<Seq> =
            "(SELECT seq FROM @outbox @index(due) WHERE @due IS NULL AND seq > 0 AND seq > $1 ORDER BY @immediate_order LIMIT 1)",
        first_deliver_at: Option<DbTime> = "(SELECT coalesce(@micros(deliver_at), 0) FROM @outbox @index(due)
            WHERE @due IS NOT NULL AND seq > 0 ORDER BY @due, seq LIMIT 1)",
        /// One for each question about a subscriber's lanes.
        lanes: Vec<FirstDue>,
    }
}

row! {
    struct FirstDue {
        due: Option<Due> = "",
    }
}

pub async fn poll(context: &Context, floors: &Floors, subscribers: &[Arc<str>], horizon: Duration) -> Result<Outlook> {
    let mut values: Vec<Value> = vec![floors.scan_from().into()];
    let mut bind = |value: Value| {
        values.push(value);
        format!("${}", values.len())
    };
    // Each question is about a subscriber's fresh lanes, its retries, or with `None` its parked lanes.
    let (mut questions, mut columns) = (Vec::new(), String::new());
    let roster = context.known_roster();
    for (index, subscriber) in subscribers.iter().enumerate() {
        let name = bind((**subscriber).into());
        for priority in Priority::ALL {
            let first = bind(priority.due_at(floors.poll_from(subscriber, priority)).into());
            let last = bind(priority.due_at(DbTime::default() + horizon).into());
            columns += &format!(", {}", lanes::first_due(&name, &first, &format!("{last} + @now")));
            questions.push((index, subscriber, Some(priority)));
        }
        let epoch = roster.topology.subscribers.get(&**subscriber).map(|known| known.wake_epoch).unwrap_or_default();
        if !epoch.is_first() {
            let [first, current] = [WakeEpoch::default(), epoch].map(|epoch| bind(Due::Parked(epoch).into()));
            columns += &format!(", {}", lanes::first_due(&name, &first, &format!("{current} - 1")));
            questions.push((index, subscriber, None));
        }
    }
    let mut conn = context.db.connect().await?;
    let query = Query::new("poll", "@unfiltered SELECT @columns @questions FROM @state s WHERE s.id = 1");
    let polled: Polled =
        conn.fetch_one(query.define("questions", columns).bind_all(values).planning(Planning::Inline)).await?;
    conn.refuse_if_read_only(polled.is_read_only)?;
    context.attention.saw(polled.next_position);

    let is_ready = polled.is_rescanning || polled.first_immediate.is_some();
    let route_at = if is_ready { Some(polled.now) } else { polled.first_deliver_at };
    let mut lanes = vec![ByPriority::default(); subscribers.len()];
    for ((index, subscriber, priority), FirstDue { due }) in questions.into_iter().zip(polled.lanes) {
        let Some(outlook) = lanes.get_mut(index) else { continue };
        if let Some(priority) = priority {
            let time = due.and_then(Due::time);
            floors.polled(subscriber, priority, time, polled.now);
            outlook[priority] = time.map(|time| time.since(polled.now));
        } else if due.is_some() {
            outlook.retry = Some(Duration::ZERO);
        }
    }
    context.roster_at(&mut conn, polled.roster).await?;
    Ok(Outlook { route: route_at.map(|at| at.since(polled.now)), lanes })
}
