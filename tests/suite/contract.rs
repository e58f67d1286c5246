//! The contract check, on pairs of before and after. Each verdict is held against what serde does with the pair.

use std::collections::BTreeMap;

use outbox::{DomainEvent, IntegrationEvent, catalog::Catalog};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::prelude::*;

fn breaches(pair: &str) -> String {
    let [before, after] = ["before", "after"].map(|side| Catalog::of_modules([format!("{pair}::{side}")]));
    // Through the file's format.
    after.breaches(&serde_json::from_str(&serde_json::to_string(&before).unwrap()).unwrap()).join("\n")
}

/// Whether `R` reads what `W` writes of each value, and keeps each "kept" in it.
fn reads<W: Serialize + DeserializeOwned, R: Serialize + DeserializeOwned>(values: &Value) -> bool {
    values.as_array().unwrap().iter().all(|value| {
        let written = serde_json::to_string(&W::deserialize(value).unwrap()).unwrap();
        serde_json::from_str(&written)
            .is_ok_and(|read: R| serde_json::to_string(&read).unwrap().contains("kept") == written.contains("kept"))
    })
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Line<T> {
    cents: T,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Tree<T> {
    children: Vec<Tree<T>>,
    leaf: T,
}

/// `name: Derive { before } [its values] => { after } [its values], "what the complaint names";`
macro_rules! pairs {
    ($($name:ident: $kind:ident { $old:item } $olds:tt => { $new:item } $news:tt, $named:literal;)*) => {$(
        mod $name {
            use super::*;
            pairs!(@ before $kind $old);
            pairs!(@ after $kind $new);

            #[test]
            fn is_judged_as_serde_does() {
                let has_consumers = <before::E as outbox::Event>::TOPIC.is_some();
                let works = reads::<before::E, after::E>(&json!($olds)) && (!has_consumers || reads::<after::E, before::E>(&json!($news)));
                let breaches = breaches(module_path!());
                assert_eq!((breaches.is_empty(), $named.is_empty()), (works, works), "{breaches}");
                assert!(works || (breaches.contains("pair.e.v1") && breaches.contains($named)), "{breaches}");
            }
        }
    )*};
    (@ $side:ident $kind:ident $item:item) => {
        mod $side {
            use super::*;
            #[derive(Serialize, Deserialize, JsonSchema, $kind)]
            #[event(name = "pair.e.v1")]
            $item
        }
    };
}

pairs! {
    unchanged: IntegrationEvent { pub struct E { a: Tree<u8> } } [{"a": {"children": [], "leaf": 1}}]
        => { /** New words. */ pub struct E { a: Tree<u8> } } [{"a": {"children": [], "leaf": 1}}], "";
    fields_reordered: IntegrationEvent { pub struct E { a: u8, b: bool } } [{"a": 1, "b": true}]
        => { pub struct E { b: bool, a: u8 } } [{"a": 1, "b": true}], "";
    required_field_added: DomainEvent { pub struct E { a: u8 } } [{"a": 1}] => { pub struct E { a: u8, b: u8 } } [], "`b` is required";
    optional_field_added: IntegrationEvent { pub struct E { a: u8 } } [{"a": 1}] => { pub struct E { a: u8, b: Option<u8> } } [{"a": 1, "b": 2}], "";
    default_field_added: IntegrationEvent { pub struct E { a: u8 } } [{"a": 1}] => { pub struct E { a: u8, #[serde(default)] b: u8 } } [{"a": 1, "b": 2}], "";
    field_added_for_strict_consumers: IntegrationEvent { #[serde(deny_unknown_fields)] pub struct E { a: u8 } } [{"a": 1}]
        => { pub struct E { a: u8, b: Option<u8> } } [{"a": 1, "b": 2}], "`b` is refused";
    private_field_removed: DomainEvent { pub struct E { a: u8, b: u8 } } [{"a": 1, "b": 2}] => { pub struct E { a: u8 } } [], "";
    public_field_removed: IntegrationEvent { pub struct E { a: u8, b: u8 } } [{"a": 1, "b": 2}] => { pub struct E { a: u8 } } [{"a": 1}], "consumers";
    field_renamed: DomainEvent { pub struct E { a: u8 } } [{"a": 1}] => { pub struct E { b: u8 } } [], "`b`";
    optional_field_renamed: DomainEvent { pub struct E { a: Option<String> } } [{"a": "kept"}] => { pub struct E { b: Option<String> } } [], "`a` would be ignored";
    optional_field_aliased: DomainEvent { pub struct E { a: Option<String> } } [{"a": "kept"}] => { pub struct E { #[serde(alias = "a")] b: Option<String> } } [], "";
    private_field_aliased: DomainEvent { pub struct E { id: Uuid, a: String } } [{"id": Uuid::nil(), "a": "kept"}]
        => { pub struct E { id: Uuid, #[serde(alias = "a")] b: String } } [], "";
    public_field_aliased: IntegrationEvent { pub struct E { a: u8 } } [{"a": 1}] => { pub struct E { #[serde(alias = "a")] b: u8 } } [{"b": 1}], "`a` is required";
    renamed_only_in_rust: IntegrationEvent { pub struct E { a: u8 } } [{"a": 1}] => { pub struct E { #[serde(rename = "a")] b: u8 } } [{"a": 1}], "";
    case_changed: DomainEvent { pub struct E { a_b: u8 } } [{"a_b": 1}] => { #[serde(rename_all = "camelCase")] pub struct E { a_b: u8 } } [], "`aB`";
    type_changed: DomainEvent { pub struct E { a: u8 } } [{"a": 1}] => { pub struct E { a: String } } [], "`a` is written as uint8 and read as string";
    private_integer_widened: DomainEvent { pub struct E { a: u32 } } [{"a": u32::MAX}] => { pub struct E { a: i64 } } [], "";
    public_integer_widened: IntegrationEvent { pub struct E { a: u32 } } [{"a": 1}] => { pub struct E { a: u64 } } [{"a": u64::MAX}], "`a`";
    integer_made_signed: DomainEvent { pub struct E { a: u64 } } [{"a": u64::MAX}] => { pub struct E { a: i64 } } [], "`a`";
    float_made_integer: DomainEvent { pub struct E { a: f64 } } [{"a": 0.5}] => { pub struct E { a: i64 } } [], "`a`";
    integer_made_float: DomainEvent { pub struct E { a: i32 } } [{"a": 1}] => { pub struct E { a: f64 } } [], "";
    text_made_uuid: DomainEvent { pub struct E { a: String } } [{"a": "x"}] => { pub struct E { a: Uuid } } [], "uuid";
    uuid_made_text: DomainEvent { pub struct E { a: Uuid } } [{"a": Uuid::nil()}] => { pub struct E { a: String } } [], "";
    made_required: DomainEvent { pub struct E { a: Option<u8> } } [{"a": null}] => { pub struct E { a: u8 } } [], "null";
    private_made_optional: DomainEvent { pub struct E { a: u8 } } [{"a": 1}] => { pub struct E { a: Option<u8> } } [], "";
    public_made_optional: IntegrationEvent { pub struct E { a: u8 } } [{"a": 1}] => { pub struct E { a: Option<u8> } } [{"a": null}], "null";
    default_removed_from_skipped: DomainEvent { pub struct E { #[serde(default, skip_serializing_if = "Vec::is_empty")] a: Vec<u8> } } [{}]
        => { pub struct E { a: Vec<u8> } } [], "`a` is required";
    nested_type_changed: DomainEvent { pub struct E { a: Vec<Line<i64>> } } [{"a": [{"cents": -1}]}] => { pub struct E { a: Vec<Line<u64>> } } [], "`a[].cents`";
    recursive_type_changed: DomainEvent { pub struct E(Tree<bool>); } [{"children": [], "leaf": true}] => { pub struct E(Tree<u8>); } [], "`leaf`";
    map_values_changed: DomainEvent { pub struct E(BTreeMap<String, String>); } [{"k": "v"}] => { pub struct E(BTreeMap<String, u8>); } [], "`*`";
    map_keys_changed: DomainEvent { pub struct E(BTreeMap<String, u8>); } [{"k": 1}] => { pub struct E(BTreeMap<u8, u8>); } [], "keys";
    tuple_grown: DomainEvent { pub struct E(u8, u8); } [[1, 2]] => { pub struct E(u8, u8, u8); } [], "the payload";
    flattened_alike: IntegrationEvent { pub struct E { cents: u8 } } [{"cents": 1}] => { pub struct E { #[serde(flatten)] a: Line<u8> } } [{"cents": 1}], "";
    private_variant_added: DomainEvent { pub enum E { A(#[event(key)] u8) } } [{"A": 1}] => { pub enum E { A(#[event(key)] u8), B(#[event(key)] u8) } } [], "";
    public_variant_added: IntegrationEvent { pub enum E { A, B(u8) } } ["A"] => { pub enum E { A, B(u8), C } } ["C"], "variant `C`";
    variant_renamed: DomainEvent { pub enum E { A(u8), B(u8) } } [{"B": 1}] => { pub enum E { A(u8), C(u8) } } [], "variant `B`";
    variant_aliased: DomainEvent { pub enum E { A, B } } ["A", "B"] => { pub enum E { A, #[serde(alias = "B")] C } } [], "";
    tagged_variant_changed: DomainEvent { #[serde(tag = "t")] pub enum E { A { x: u8 }, B { y: u8 } } } [{"t": "B", "y": 1}]
        => { #[serde(tag = "t")] pub enum E { A { x: u8 }, B { y: bool } } } [], "`y`";
    tagging_changed: DomainEvent { pub enum E { A { x: u8 }, B } } [{"A": {"x": 1}}] => { #[serde(tag = "t")] pub enum E { A { x: u8 }, B } } [], "the payload";
}

/// `name: { before } => { after }, "what the complaint says";`
macro_rules! programs {
    ($($name:ident: { $($old:item)* } => { $($new:item)* }, $said:literal;)*) => {$(
        mod $name {
            mod before { #[allow(unused_imports)] use super::super::*; $($old)* }
            mod after { #[allow(unused_imports)] use super::super::*; $($new)* }

            #[test]
            fn is_judged() {
                let breaches = super::breaches(module_path!());
                assert!(breaches.contains($said) && breaches.is_empty() == $said.is_empty(), "{breaches}");
            }
        }
    )*};
}

macro_rules! event {
    ($($option:ident = $value:literal),*; $($fields:tt)*) => {
        #[derive(Serialize, Deserialize, JsonSchema, IntegrationEvent)]
        #[event($($option = $value),*)]
        struct E { $($fields)* }
    };
}

macro_rules! takes {
    ($event:ident, $($option:ident = $value:literal),*) => {
        #[outbox::handler($($option = $value),*)]
        async fn react(_: &$event) -> Result<(), Failure> {
            Ok(())
        }
    };
}

programs! {
    name_dropped: { event!(name = "a.v1";); } => { event!(name = "a.v2";); }, "a.v1: it is gone";
    topic_changed: { event!(name = "a.v1", topic = "x";); } => { event!(name = "a.v1", topic = "y";); }, "left the topic x";
    key_changed: { event!(name = "a.v1"; #[event(key)] a: u8, b: u8); } => { event!(name = "a.v1"; a: u8, #[event(key)] b: u8); }, "key changed";
    key_added: { event!(name = "a.v1"; a: u8); } => { event!(name = "a.v1"; #[event(key)] a: u8); }, "key changed";
    handler_renamed: { takes!(Step, name = "a"); } => { takes!(Step, name = "b"); }, "was = \"suite/a\"";
    handler_moved: { takes!(Step, subscriber = "a"); } => { takes!(Step, subscriber = "b"); }, "was = \"a/react\"";
    handler_moved_with_was: { takes!(Step, subscriber = "a"); } => { takes!(Step, subscriber = "b", was = "a/react"); }, "";
    handler_upcasts: { takes!(Step,); } => { takes!(StepV3,); }, "";
    handler_takes_another: { takes!(Step,); } => { takes!(Other,); }, "no longer takes test.step.v1";
}

#[test]
fn the_file_is_required_and_is_written_on_request() {
    let catalog = |side| Catalog::of_modules([format!("suite::contract::field_renamed::{side}")]);
    if let Ok(path) = std::env::var("CONTRACT_TO_WRITE") {
        return catalog("before").check_contract(path);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("events.json");
    let complaint = |catalog: Catalog| {
        std::panic::catch_unwind(|| catalog.check_contract(&path)).err().map(|text| *text.downcast::<String>().unwrap())
    };
    assert_mentions(complaint(catalog("before")).unwrap(), &["events.json", "OUTBOX_UPDATE_CONTRACT=1"]);
    // The environment of a running test cannot be changed.
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again
        .arg("the_file_is_required")
        .env("OUTBOX_UPDATE_CONTRACT", " Yes")
        .env("CONTRACT_TO_WRITE", &path)
        .output()
        .unwrap();
    assert_eq!(complaint(catalog("before")), None);
    assert_mentions(complaint(catalog("after")).unwrap(), &["pair.e.v1", "`b`", "serde(default)"]);
    assert_mentions(
        complaint(Catalog::of_modules(["outbox_tests::handlers::first"])).unwrap(),
        &["test.step.v1", "JsonSchema"],
    );
}
