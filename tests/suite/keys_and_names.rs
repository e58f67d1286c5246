//! Prefixes, wrapped events, other teams' names, and what an enqueue inside a handler inherits.

use outbox::{Context, DomainEvent, Event, State, handler, runtime::Config};
use serde::{Deserialize, Serialize};

use crate::prelude::*;

databases!([sqlite]: another_teams_name_reaches_its_handler, an_enqueue_inside_a_handler_is_caused_by_its_message);

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "keys.invoice-paid.v1", key_prefix = "invoice")]
struct InvoicePaid(#[event(key)] String);

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "keys.wrapper.v1")]
enum Wrapper {
    Plain(InvoicePaid),
    Boxed(Box<InvoicePaid>),
    Text(String),
    Nothing,
}

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "keys.mixed.v1", key_prefix = "order")]
enum Mixed {
    Own(#[event(key)] u32),
    Wrapped(InvoicePaid),
}

#[test]
fn a_prefix_keeps_keys_apart_and_a_wrapper_keeps_its_events_key() {
    let paid = || InvoicePaid("7".into());
    assert_eq!(InvoicePaid("a:b".into()).key().unwrap(), r"invoice:a\:b");
    let wrappers = [Wrapper::Plain(paid()), Wrapper::Boxed(paid().into()), Wrapper::Text("7".into()), Wrapper::Nothing];
    assert_eq!(wrappers.map(|event| event.key()), [Some("invoice:7".into()), Some("invoice:7".into()), None, None]);
    assert_eq!([Mixed::Own(7), Mixed::Wrapped(paid())].map(|event| event.key().unwrap()), ["order:7", "invoice:7"]);
    // The contract check compares these.
    assert_eq!(
        outbox::catalog::Catalog::of_modules([module_path!()])
            .events
            .iter()
            .find(|event| event.name == Mixed::NAME)
            .unwrap()
            .key,
        ["Own.'order'", "Own.0"]
    );
}

mod foreign {
    use super::*;

    #[derive(Serialize, Deserialize, DomainEvent)]
    #[event(name = "com.example.parcel.created", unversioned)]
    struct ParcelCreated {
        n: u64,
    }

    #[handler]
    async fn track(event: &ParcelCreated, spy: State<Spy>, context: &Context) -> Result<(), Failure> {
        spy.handle(context, event.n).await
    }
}

async fn another_teams_name_reaches_its_handler(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&[]).modules([format!("{}::foreign", module_path!())])).await;
    db.receive([Incoming::new("parcels", "1", "com.example.parcel.created", r#"{"n":7}"#)]).await.unwrap();
    assert_eq!(spy.finished("track", 1).await, [7]);
}

/// The macro treats a method of this name specially, which must not break another type's.
#[allow(dead_code, reason = "it only has to compile")]
mod with_a_method_named_unavailable {
    struct Stock;

    impl Stock {
        fn unavailable(&self) -> std::io::Result<bool> {
            Ok(false)
        }
    }

    #[outbox::handler]
    async fn reserve(_: &super::Step) -> anyhow::Result<()> {
        if Stock.unavailable()? { anyhow::bail!("sold out") } else { Ok(()) }
    }
}

mod enqueuing {
    use super::*;

    #[handler]
    async fn go_on(
        event: &Step,
        tx: &mut sqlx::Transaction<'_, sqlx::Sqlite>,
        outbox: State<outbox_sqlx::Outbox<sqlx::Sqlite>>,
        spy: State<Spy>,
        context: &Context,
    ) -> Result<(), Failure> {
        spy.handle(context, event.n).await?;
        outbox.enqueue(tx, Envelope::new(Step::new("a", event.n + 1)).header("plan", "own")).await?;
        Ok(())
    }
}

async fn an_enqueue_inside_a_handler_is_caused_by_its_message(db: Db) {
    let (spy, outbox_tests::AnyOutbox::Sqlite(outbox)) = (Spy::ok(), &db.outbox) else { unreachable!() };
    let config = Config::default().state(spy.clone()).state(outbox.clone()).max_attempts(1).max_causation_depth(2);
    let _relay = db.start(config.modules([format!("{}::enqueuing", module_path!())])).await;
    let ids = db.send(Envelope::new(Step::new("a", 0)).header("tenant", "acme").header("plan", "free")).await;
    assert_mentions(&until_dead(&db, 1).await[0].error, &["a chain of more than 2 events"]);
    let expected = outbox::Headers::from([("tenant", "acme"), ("plan", "own")]).with("causationid", ids[0]);
    assert_eq!((spy.tried("go_on"), spy.calls("go_on")[1].message.headers()), (range(3), &expected));
}
