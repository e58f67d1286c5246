//! Selecting by header, time and error, wherever a filter is taken.

use std::time::SystemTime;

use crate::prelude::*;

databases!(
    a_header_matches_however_its_json_is_spelled,
    a_time_selects_what_came_since,
    a_filter_selects_lanes_by_the_message_at_fault
);

async fn a_header_matches_however_its_json_is_spelled(db: Db) {
    let matching =
        [r#"{"tenant":"é/7"}"#, r#"{ "a" : 1, " Tenant" : "\u00e9\/7" }"#, r#"{"z":"\u0000","tenant":"é/7"}"#];
    let others =
        [r#"{"tenant":"é/77"}"#, r#"{"in":{"tenant":"é/7"}}"#, r#"{"user":"é/7"}"#, r#"{"tenant":"É/7"}"#, "{}"];
    let later = db.kind.pick("now() + interval '1 day'", "now() + INTERVAL 1 DAY", "datetime('now', '+1 day')");
    for (n, headers) in matching.iter().chain(&others).enumerate() {
        let headers = db.kind.pick(headers.to_string(), headers.replace('\\', "\\\\"), headers.to_string());
        let row =
            |name, deliver_at| format!(r#"('{name}', '{n}', '{headers}', '{{"key":"a","n":{n}}}', {deliver_at})"#);
        let rows = [row("test.step.v1", "NULL"), row("test.other.v1", "NULL"), row("test.step.v1", later)].join(", ");
        db.sql(&format!("INSERT INTO outbox (event_type, aggregate_id, headers, payload, deliver_at) VALUES {rows}"))
            .await;
    }
    let spy = Spy::failing(|_| Some(Failure::permanent("no")));
    harness(&db, spy.config(&["first"])).await.run_until_idle().await.unwrap();

    let filter = &Filter::all().header("tenant", "é/7");
    let keys = db.dead_letters(filter, 9).await.unwrap().into_iter().filter_map(|letter| letter.key);
    assert_eq!(Vec::from_iter(keys), ["0", "1", "2"]);
    let counts = [
        db.count_dead_letters(filter).await.unwrap(),
        db.dead_letter_groups(filter, 9).await.unwrap()[0].count,
        db.lanes(filter, 9).await.unwrap().len() as u64,
        db.waiting(filter).await.unwrap()[0].count,
        db.waiting_messages(filter, 9).await.unwrap().len() as u64,
        db.delayed(filter, 9).await.unwrap().len() as u64,
        db.discard(filter).await.unwrap(),
        db.discard_waiting(filter).await.unwrap(),
        db.cancel_delayed(filter).await.unwrap(),
        db.erase(filter).await.unwrap().messages,
    ];
    assert_eq!(counts, [3; 10]);
    let status = db.status().await.unwrap();
    assert_eq!((status.dead(), status.waiting, status.delayed), (5, 5, 5));
    assert_eq!(db.count_dead_letters(&Filter::all().header("tenant", "\0")).await.unwrap(), 0);
}

async fn a_time_selects_what_came_since(db: Db) {
    let relay = harness(&db, Spy::failing(|_| Some(Failure::permanent("no"))).config(&["first"])).await;
    for key in ["old", "new"] {
        relay.advance(2 * HOUR).await.unwrap();
        db.send((Step::new(key, 0), Other::new(key, 1), Envelope::new(Step::new(key, 2)).delay(9 * HOUR))).await;
        relay.run_until_idle().await.unwrap();
    }
    let filter = &Filter::all().since(SystemTime::now() - HOUR);
    let only = |keys: Vec<Option<String>>| assert_eq!(keys, [Some("new".into())]);
    only(db.dead_letters(filter, 9).await.unwrap().into_iter().map(|one| one.key).collect());
    only(db.lanes(filter, 9).await.unwrap().into_iter().map(|one| one.key).collect());
    only(db.waiting_messages(filter, 9).await.unwrap().iter().map(|one| one.message.key().map(Into::into)).collect());
    only(db.delayed(filter, 9).await.unwrap().iter().map(|one| one.report.message.key().map(Into::into)).collect());
    assert_mentions(db.discard(&Filter::all().timer("t")).await.unwrap_err(), &["by timer"]);
}

async fn a_filter_selects_lanes_by_the_message_at_fault(db: Db) {
    const ERROR: &str = "No \"Box\" at C:\\Émile\n";
    let spy = Spy::failing(|call| match (&*call.key, call.n) {
        ("held", 1) => Some(Failure::permanent(format!("{ERROR}ever"))),
        ("retrying", 1) => Some(format!("{ERROR}yet").into()),
        _ => None,
    });
    let relay = harness(&db, spy.config(&["first", "other"])).await;
    let mut at_fault = Vec::new();
    for key in ["held", "retrying"] {
        db.send(of_tenant("before", Other::new(key, 0))).await;
        at_fault.extend(db.send(of_tenant(key, Step::new(key, 1))).await);
        db.send(of_tenant("after", Other::new(key, 2))).await;
    }
    relay.run_until_idle().await.unwrap();
    let (all, both) = (Filter::all, &["held", "retrying"][..]);
    for (filter, expected) in [
        (all().error("no \"BOX\" at c:\\"), both),
        (all().error("émile"), both),
        (all().error("YET"), &["retrying"]),
        (all().error("position"), &[]),
        (all().handler("first"), both),
        (all().handler("other"), &[]),
        (all().event("test.step.v1"), both),
        (all().event("test.other.v1"), &[]),
        (all().id(at_fault[0]), &["held"]),
        (all().header("tenant", "retrying").subscriber("main"), &["retrying"]),
        (all().header("tenant", "after"), &[]),
    ] {
        let keys = Vec::from_iter(db.lanes(&filter, 9).await.unwrap().into_iter().filter_map(|lane| lane.key));
        assert_eq!(keys, expected, "{filter:?}");
        assert_eq!(db.count_lanes(&filter).await.unwrap(), expected.len() as u64);
    }
}
