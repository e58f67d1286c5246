//! Rows as other languages' drivers write them. No row may stop routing, or lose a part of itself.

use std::time::SystemTime;

use outbox::Message;
use outbox_tests::Scratch;

use crate::prelude::*;

databases!(empty_values_mean_null, an_oversized_row_is_a_dead_letter, an_empty_key_from_rust_is_a_key);
databases!([sqlite, mysql]: ids_need_no_dashes, zero_times_mean_null);
databases!([sqlite]: text_may_be_bound_as_a_blob);
databases!([postgres]: a_byte_that_is_not_utf8_stops_only_its_row);
databases!([mysql]: the_connections_character_set_garbles_nothing);

/// Inserts each `(columns) VALUES (...)`, and gives what a publisher then gets, in the order of the rows.
async fn published(db: &Db, rows: &[impl AsRef<str>]) -> Vec<Message> {
    for row in rows {
        db.sql(&format!("INSERT INTO outbox {}", row.as_ref())).await;
    }
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"]).publisher("broker", spy.clone())).await;
    spy.finished("publish", 1).await;
    until("no row is left", async || db.count("outbox").await == 0).await;
    db.drained().await;
    let mut messages: Vec<_> = spy.calls("publish").into_iter().map(|call| call.message).collect();
    messages.sort_by_key(Message::position);
    messages
}

fn is_recent(message: &Message) -> bool {
    message.created_at() > SystemTime::now() - HOUR
}

async fn empty_values_mean_null(db: Db) {
    let no_bytes = db.kind.pick("''", "x''", "x''");
    let (columns, nil) =
        ("id, event_type, aggregate_id, topic, content_type, headers, payload, payload_bytes", Uuid::nil());
    let rows = [
        format!(r#"({columns}) VALUES ('{nil}', 'Paid', '', 'orders', '', 'null', '{{"a":1}}', {no_bytes})"#),
        format!(r#"({columns}) VALUES ('{nil}', 'Paid', '', 'orders', '', '""', '{{"a":2}}', '')"#),
        r#"(event_type, aggregate_id, topic, payload) VALUES ('test.step.v1', 'a', '', '{"key":"a","n":1}')"#.into(),
    ];
    let [one, two] = published(&db, &rows).await.try_into().unwrap();
    assert_eq!([one.payload(), two.payload()], [br#"{"a":1}"#, br#"{"a":2}"#]);
    for message in [&one, &two] {
        assert_eq!((message.key(), message.content_type(), message.id().is_nil()), (None, "application/json", false));
    }
    assert_ne!(one.id(), two.id());
    assert_eq!(db.count("(SELECT DISTINCT lane FROM outbox_messages) lanes").await, 3);
    assert_eq!(db.status().await.unwrap().dead(), 0);
}

async fn an_empty_key_from_rust_is_a_key(db: Db) {
    db.send((Shipped::new("", 1), Shipped::new("", 2))).await;
    let messages = published(&db, &[""; 0]).await;
    assert_eq!(messages.iter().map(Message::key).collect::<Vec<_>>(), [Some(""); 2]);
}

async fn zero_times_mean_null(db: Db) {
    let zeros = db.kind.pick(&[][..], &["0000-00-00 00:00:00"], &["", "0001-01-01 00:00:00+00:00", "0"]);
    let row =
        |zero| format!("(event_type, topic, created_at, deliver_at) VALUES ('Paid', 'orders', '{zero}', '{zero}')");
    let lenient = db.kind.pick("", "SET SESSION sql_mode = '';", "");
    for zero in zeros {
        db.sql(&format!("{lenient} INSERT INTO outbox {}", row(zero))).await;
    }
    assert!(db.status().await.unwrap().lag() < HOUR);
    let messages = published(&db, &[""; 0]).await;
    assert_eq!(messages.iter().map(is_recent).collect::<Vec<_>>(), vec![true; zeros.len()]);
}

async fn ids_need_no_dashes(db: Db) {
    let id = Uuid::new_v4();
    let row = format!("(id, event_type, topic) VALUES ('{:X}', 'Paid', 'orders')", id.simple());
    assert_eq!(published(&db, &[row]).await[0].id(), id);
    assert_eq!(db.message(id).await.unwrap().message.name(), "Paid");
}

async fn text_may_be_bound_as_a_blob(db: Db) {
    let (id, raw_id) = (Uuid::new_v4(), Uuid::new_v4());
    let texts = [&id.to_string(), "Paid", "Zoë", "orders", r#"{"a":"b"}"#, "{}"];
    let blobs = texts.map(|text| format!("CAST('{text}' AS BLOB)")).join(", ");
    let rows = [
        format!("(id, event_type, aggregate_id, topic, headers, payload) VALUES ({blobs})"),
        format!("(id, event_type, aggregate_id, topic) VALUES (x'{}', 'Paid', 'Zoë', 'orders')", raw_id.simple()),
    ];
    let [one, two] = published(&db, &rows).await.try_into().unwrap();
    assert_eq!((one.id(), two.id(), one.key(), one.headers().get("a")), (id, raw_id, Some("Zoë"), Some("b")));
    assert_eq!(db.history("Zoë", 10).await.unwrap().len(), 2);
    assert_eq!(db.message(id).await.unwrap().message.topic(), "orders");
}

async fn an_oversized_row_is_a_dead_letter(db: Db) {
    // MariaDB builds no value of more than 16 MiB by default, so the headers add the rest.
    let (body, padding) = db.kind.pick(
        ("repeat('x', 16777000)::bytea", "('\"' || repeat('x', 1000) || '\"')::json"),
        ("repeat('x', 16777000)", "repeat(' ', 1000)"),
        ("zeroblob(16777000)", "printf('%1000s', '')"),
    );
    let rows = [
        format!("(event_type, topic, payload_bytes, headers) VALUES ('Huge', 'orders', {body}, {padding})"),
        "(event_type, topic) VALUES ('Small', 'orders')".into(),
    ];
    assert_eq!(published(&db, &rows).await.iter().map(Message::name).collect::<Vec<_>>(), ["Small"]);
    assert_mentions(&until_dead(&db, 1).await[0].error, &["bytes", "max_payload"]);
}

async fn a_byte_that_is_not_utf8_stops_only_its_row(db: Db) {
    let scratch = Scratch::create(db.kind, &db.kind.server()).await;
    let name = scratch.url.rsplit('/').next().unwrap();
    db.sql(&format!("DROP DATABASE {name}")).await;
    db.sql(&format!("CREATE DATABASE {name} ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")).await;
    let db = Db::connect(&scratch.url).await;
    db.migrate().await.unwrap();
    let latin1 = |before: &str, after: &str| format!("('{before}' || chr(235) || '{after}')");
    let rows = [
        format!("(event_type, topic, aggregate_id) VALUES ('Key', 'orders', {})", latin1("Zo", "")),
        format!("(event_type, topic) VALUES ({}, 'orders')", latin1("Zo", "")),
        format!("(event_type, topic, headers) VALUES ('Headers', 'orders', {}::json)", latin1("{\"a\":\"", "\"}")),
        "(event_type, topic, aggregate_id) VALUES ('Sound', 'orders', 'Zoë🙂')".into(),
    ];
    assert_eq!(published(&db, &rows).await.iter().map(Message::key).collect::<Vec<_>>(), [Some("Zoë🙂")]);
    assert_eq!(until_dead(&db, 3).await.len(), 3);
    scratch.remove().await;
}

async fn the_connections_character_set_garbles_nothing(db: Db) {
    for charset in ["utf8", "latin1"] {
        let narrow = Db::connect(&format!("{}?charset={charset}", db.url)).await;
        narrow.send(Envelope::new(Shipped::new("Zoë🙂", 1)).header("name", "Zoë🙂")).await;
        let message = published(&narrow, &[""; 0]).await.remove(0);
        assert_eq!([message.key(), message.headers().get("name")], [Some("Zoë🙂"); 2]);
        assert_eq!(message.payload(), r#"{"key":"Zoë🙂","n":1}"#.as_bytes());
    }
    assert_eq!(db.history("Zoë🙂", 10).await.unwrap().len(), 2);
}
