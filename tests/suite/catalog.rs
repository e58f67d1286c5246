//! The catalog's exports.

use std::process::Command;

use outbox::{DomainEvent, IntegrationEvent, catalog::Catalog, handler};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::prelude::*;

/// A customer placed an order.
#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed {
    /// Unique in the shop.
    #[event(key)]
    id: Uuid,
    lines: Vec<Line>,
    replaces: Option<Box<Placed>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
enum Line {
    Item { cents: u32 },
    Bundle(Vec<Line>, u8),
}

#[derive(Serialize, Deserialize, JsonSchema, IntegrationEvent)]
#[event(name = "orders.confirmed.v1", topic = "shop/orders:eu")]
struct Confirmed;

#[handler(subscriber = "orders")]
async fn confirm(_: &Placed) -> Result<Option<Confirmed>, Failure> {
    Ok(None)
}

#[test]
fn the_diagram_shows_the_flow() {
    let expected = r#"flowchart LR
    e0(["orders.confirmed.v1"])
    e0 -.- t0[("shop/orders:eu")]
    e1(["orders.placed.v1"])
    subgraph s0 ["orders"]
        h0["confirm"]
    end
    e1 --> h0
    h0 --> e0
"#;
    assert_eq!(Catalog::of_modules([module_path!()]).mermaid(), expected);
}

#[test]
fn a_handler_that_takes_a_slice_shows_its_limit() {
    let catalog =
        Catalog::of_modules(["few", "first", "many"].map(|module| format!("outbox_tests::handlers::{module}")));
    assert_eq!(Vec::from_iter(catalog.handlers.iter().map(|handler| handler.batch)), [Some(4), None, Some(1000)]);
    assert_mentions(catalog.mermaid(), &["e0 -- up to 4 --> h0", "e0 --> h1"]);
}

#[test]
#[ignore = "needs npm: run scripts/test"]
fn the_asyncapi_parser_accepts_the_document() {
    let document = Catalog::of_modules([module_path!(), "outbox_tests::handlers::first_v3"]).asyncapi("Shop", "1.0.0");
    assert_eq!(document["components"]["messages"]["orders.placed.v1"]["description"], "A customer placed an order.");
    assert_eq!(
        document["components"]["schemas"]["orders.placed.v1"]["properties"]["id"]["description"],
        "Unique in the shop."
    );
    let validate = |document: &serde_json::Value| {
        let script = "{ [ -d node_modules ] || npm ci --ignore-scripts --no-audit; } && node validate.mjs \"$0\"";
        Command::new("sh")
            .args(["-c", script, &document.to_string()])
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/asyncapi"))
            .output()
            .unwrap()
    };
    let outcome = validate(&document);
    assert!(outcome.status.success(), "{outcome:?}");
    let mut broken = document;
    broken["components"]["schemas"] = serde_json::json!({});
    assert!(!validate(&broken).status.success());
}
