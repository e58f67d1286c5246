//! Service Bus's sessions, which RabbitMQ does not have, on a server that behaves as Microsoft's documentation says.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use fe2o3_amqp::{
    acceptor::{
        ConnectionAcceptor, LinkAcceptor, LinkEndpoint, ListenerSessionHandle, SaslPlainMechanism, SessionAcceptor,
    },
    types::{
        messaging::{self, Body, MessageId},
        primitives::{Symbol, Value},
    },
};
use outbox_brokers::service_bus::ServiceBus;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::*;

databases!([sqlite]: each_key_is_a_session_and_all_sessions_are_read);

#[derive(Default)]
struct Sessions {
    messages: BTreeMap<String, VecDeque<messaging::Message<Body<Value>>>>,
    locked: BTreeSet<String>,
    ids: Vec<MessageId>,
}

type Queue = Arc<Mutex<Sessions>>;

async fn serve(listener: TcpListener, queue: Queue) -> anyhow::Result<()> {
    loop {
        let acceptor =
            ConnectionAcceptor::builder().container_id("bus").sasl_acceptor(SaslPlainMechanism::new("relay", "a+b="));
        let (mut connection, queue) = (acceptor.build().accept(listener.accept().await?.0).await?, queue.clone());
        tokio::spawn(async move {
            while let Ok(session) = SessionAcceptor::new().accept(&mut connection).await {
                tokio::spawn(serve_link(session, queue.clone()));
            }
        });
    }
}

async fn serve_link(mut session: ListenerSessionHandle, queue: Queue) -> anyhow::Result<()> {
    let Some(mut attach) = session.next_incoming_attach().await else { return Ok(()) };
    let filter = attach.source.as_mut().and_then(|source| source.filter.as_mut());
    let mut locked = None;
    if let Some(wanted @ Value::Null) = filter.and_then(|all| all.get_mut(&Symbol::new("com.microsoft:session-filter")))
    {
        // The answer to the attach comes only once a session has been locked.
        while locked.is_none() {
            tokio::time::sleep(ms(5)).await;
            let Sessions { messages, locked: taken, .. } = &mut *queue.lock();
            locked = messages
                .iter()
                .find(|(name, left)| !left.is_empty() && taken.insert(name.to_string()))
                .map(|(name, _)| name.clone());
        }
        *wanted = Value::String(locked.clone().unwrap());
    }
    match (LinkAcceptor::new().accept_incoming_attach(attach, &mut session).await?, locked) {
        (LinkEndpoint::Receiver(mut link), _) => loop {
            let (receipt, message) = link.recv::<Body<Value>>().await?.into_parts();
            let properties = message.properties.clone().unwrap();
            queue.lock().ids.extend(properties.message_id);
            queue.lock().messages.entry(properties.group_id.unwrap()).or_default().push_back(message);
            link.accept(receipt).await?;
        },
        (LinkEndpoint::Sender(mut link), Some(name)) => {
            let next = || queue.lock().messages[&name].front().cloned();
            while let Some(message) = next()
                && link.send(message).await.is_ok_and(|outcome| outcome.is_accepted())
            {
                queue.lock().messages.get_mut(&name).unwrap().pop_front();
            }
            if next().is_none() {
                link.on_detach().await;
            }
            queue.lock().locked.remove(&name);
            let _ = link.close().await;
            Ok(session.on_end().await?)
        }
        (LinkEndpoint::Sender(_), None) => anyhow::bail!("a queue with sessions has no plain readers"),
    }
}

async fn each_key_is_a_session_and_all_sessions_are_read(db: Db) {
    let (listener, queue) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Queue::default());
    let address = format!(
        "Endpoint=sb://{}/;SharedAccessKeyName=relay;SharedAccessKey=a+b=;UseDevelopmentEmulator=true",
        listener.local_addr().unwrap()
    );
    tokio::spawn(serve(listener, queue.clone()));
    let bus = ServiceBus::new(&address).unwrap();
    let message = |n: u64| Message::new("test.any.v1", n.to_string()).with_topic("orders");
    // More keys than it reads at once, one that is too long for a session's name, and none.
    let mut messages = Vec::from_iter((0..200).map(|n| message(n).with_key((n % 50).to_string())));
    messages.extend([message(200).with_key("k".repeat(300)), message(201)]);
    publish_all(&bus, &messages).await;
    let is_its_id = |(sent, message): (&MessageId, &Message)| matches!(sent, MessageId::String(id) if id.starts_with(&message.id().to_string()) && id.len() <= 128);
    assert_eq!(queue.lock().ids.iter().zip(&messages).filter(|&pair| is_its_id(pair)).count(), 202);
    assert!(queue.lock().messages["7"].len() == 4 && queue.lock().messages.keys().all(|name| name.len() <= 128));

    break_inbox(&db).await;
    let _relay = db.start(Spy::ok().config(&[]).consumer("in", bus.consumer("orders"))).await;
    until_reported("the disk is full", 40).await;
    repair_inbox(&db).await;
    until_waiting(&db, 202).await;
    let mut stored = stored(&db).await;
    for list in [&mut stored, &mut messages] {
        list.sort_by(|a, b| a.key().cmp(&b.key()));
    }
    assert!(stored.iter().map(|one| (one.id(), one.key())).eq(messages.iter().map(|one| (one.id(), one.key()))));
    until("the queue is empty", async || queue.lock().messages.values().all(VecDeque::is_empty)).await;
    assert!(Logs::named("outbox.consumer_failed").iter().all(|line| line.contains("the disk is full")));

    // Duplicate detection compares only these ids. It must drop a copy, and not another service's message with the same id.
    for source in ["orders", "orders", "billing"] {
        publish_all(&ServiceBus::new(&address).unwrap().source(source), &messages[..1]).await;
    }
    let ids = queue.lock().ids.split_off(202);
    assert!(ids[0] == ids[1] && ids[1] != ids[2], "{ids:?}");
}
