//! Scripts what the test handlers do, and records that they did.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures_util::future::BoxFuture;
use outbox::{Context, Failure, Message, Publisher, runtime::Config};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{handlers::Step, ms, until};

/// One call of a handler or a publisher.
#[derive(Debug, Clone)]
pub struct Call {
    pub handler: String,
    pub key: String,
    pub n: u64,
    /// How often this handler has been called with this message before.
    pub repeats: usize,
    pub message: Message,
    pub context: Option<Context>,
    pub succeeded: bool,
}

impl Call {
    pub fn attempt(&self) -> u32 {
        self.context.as_ref().map_or(0, Context::attempt)
    }
}

type Script = dyn Fn(Call) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync;

#[derive(Clone)]
pub struct Spy {
    script: Arc<Script>,
    record: Arc<Mutex<Record>>,
    overlapped: Arc<AtomicBool>,
}

#[derive(Default)]
struct Record {
    calls: Vec<Call>,
    batches: Vec<Vec<u64>>,
    seen: std::collections::HashMap<(String, outbox::Uuid), usize>,
    running: HashSet<(String, String)>,
}

impl Spy {
    /// Every call succeeds.
    pub fn ok() -> Self {
        Self::failing(|_| None)
    }

    pub fn sleeping(length: std::time::Duration) -> Self {
        Self::new(move |_| futures_util::FutureExt::map(tokio::time::sleep(length), Ok))
    }

    pub fn failing(failure: impl Fn(&Call) -> Option<Failure> + Send + Sync + 'static) -> Self {
        Self::new(move |call| std::future::ready(failure(&call).map_or(Ok(()), Err)))
    }

    pub fn new<F>(script: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Self {
            script: Arc::new(move |call| Box::pin(script(call))),
            record: Arc::default(),
            overlapped: Arc::default(),
        }
    }

    /// Settings with short waits, for the handlers of these modules of [`crate::handlers`].
    pub fn config(&self, modules: &[&str]) -> Config {
        Config::default()
            .state(self.clone())
            .modules(modules.iter().map(|module| format!("outbox_tests::handlers::{module}")))
            .poll_interval(ms(50))
            .retry_backoff(ms(5))
            .max_retry_backoff(ms(40))
    }

    pub async fn handle(&self, context: &Context, n: u64) -> Result<(), Failure> {
        self.call(context.handler(), context.message(), Some(context), n).await
    }

    /// Calls the script for each message in turn. If one fails, none counts as having succeeded.
    pub async fn handle_batch(&self, contexts: &[Context], numbers: impl Iterator<Item = u64>) -> Result<(), Failure> {
        let (numbers, mut calls) = (Vec::from_iter(numbers), Vec::new());
        assert_eq!(numbers.len(), contexts.len());
        self.record.lock().batches.push(numbers.clone());
        for (context, n) in contexts.iter().zip(numbers) {
            calls.push(self.try_call(context.handler(), context.message(), Some(context), n).await?);
        }
        calls.into_iter().for_each(|index| self.record.lock().calls[index].succeeded = true);
        Ok(())
    }

    /// The numbers of each batch that was begun.
    pub fn batches(&self) -> Vec<Vec<u64>> {
        self.record.lock().batches.clone()
    }

    async fn call(&self, handler: &str, message: &Message, context: Option<&Context>, n: u64) -> Result<(), Failure> {
        let index = self.try_call(handler, message, context, n).await?;
        self.record.lock().calls[index].succeeded = true;
        Ok(())
    }

    /// Gives the call's index in the record.
    async fn try_call(
        &self,
        handler: &str,
        message: &Message,
        context: Option<&Context>,
        n: u64,
    ) -> Result<usize, Failure> {
        struct Running<'a>(&'a Spy, (String, String));
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.record.lock().running.remove(&self.1);
            }
        }
        let (handler, key) = (handler.to_owned(), message.key().unwrap_or_default().to_owned());
        let running = Running(self, (context.map_or("", Context::subscriber).into(), key.clone()));
        let (index, call) = {
            let mut record = self.record.lock();
            self.overlapped.fetch_or(!record.running.insert(running.1.clone()) && !key.is_empty(), Relaxed);
            let seen = record.seen.entry((handler.clone(), message.id())).or_default();
            let repeats = std::mem::replace(seen, *seen + 1);
            let call = Call {
                handler,
                key,
                n,
                repeats,
                message: message.clone(),
                context: context.cloned(),
                succeeded: false,
            };
            record.calls.push(call.clone());
            (record.calls.len() - 1, call)
        };
        (self.script)(call).await.map(|()| index)
    }

    pub fn calls(&self, handler: &str) -> Vec<Call> {
        self.record.lock().calls.iter().filter(|call| call.handler == handler).cloned().collect()
    }

    /// The numbers that a handler was called with, in order.
    pub fn tried(&self, handler: &str) -> Vec<u64> {
        self.numbers(|call| call.handler == handler)
    }

    /// The numbers that a handler finished, in order.
    pub fn done(&self, handler: &str) -> Vec<u64> {
        self.numbers(|call| call.handler == handler && call.succeeded)
    }

    pub fn done_for(&self, handler: &str, key: &str) -> Vec<u64> {
        self.numbers(|call| call.handler == handler && call.succeeded && call.key == key)
    }

    fn numbers(&self, select: impl Fn(&Call) -> bool) -> Vec<u64> {
        self.record.lock().calls.iter().filter(|call| select(call)).map(|call| call.n).collect()
    }

    /// Waits until a handler has finished this many, and gives their numbers.
    pub async fn finished(&self, handler: &str, count: usize) -> Vec<u64> {
        until(&format!("{handler} has finished {count}"), async || self.done(handler).len() >= count).await;
        self.done(handler)
    }

    pub async fn started(&self, handler: &str, count: usize) {
        until(&format!("{handler} has started {count}"), async || self.tried(handler).len() >= count).await;
    }

    /// Whether a subscriber never went back to a lower number of this key.
    pub fn started_in_order(&self, subscriber: &str, key: &str) -> bool {
        self.numbers(|call| {
            call.key == key && call.context.as_ref().is_some_and(|ours| ours.subscriber() == subscriber)
        })
        .is_sorted()
    }

    /// Whether one subscriber ever ran one key twice at once.
    pub fn overlapped(&self) -> bool {
        self.overlapped.load(Relaxed)
    }
}

/// Its calls are those of the handler `publish`.
impl Publisher for Spy {
    async fn publish(&self, message: &Message) -> Result<(), Failure> {
        let n = serde_json::from_slice(message.payload()).map_or(0, |step: Step| step.n);
        self.call("publish", message, None, n).await
    }
}

/// Something for a handler to wait for, or to ask.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub fn is_open(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn opened(&self) {
        self.0.subscribe().wait_for(|open| *open).await.unwrap();
    }

    /// A spy that fails as `failure` says while this is closed.
    pub fn fails_while_closed(&self, failure: impl Fn(&Call) -> Option<Failure> + Send + Sync + 'static) -> Spy {
        let gate = self.clone();
        Spy::failing(move |call| failure(call).filter(|_| !gate.is_open()))
    }

    /// A spy whose selected calls wait until this is open.
    pub fn holds(&self, select: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Spy {
        self.holds_and_fails(select, |_| None)
    }

    /// As `holds`, and each call then fails as `failure` says.
    pub fn holds_and_fails(
        &self,
        select: impl Fn(&Call) -> bool + Send + Sync + 'static,
        failure: impl Fn(&Call) -> Option<Failure> + Send + Sync + 'static,
    ) -> Spy {
        let gate = self.clone();
        Spy::new(move |call| {
            let (gate, failure) = (select(&call).then(|| gate.clone()), failure(&call));
            async move {
                if let Some(gate) = gate {
                    gate.opened().await;
                }
                failure.map_or(Ok(()), Err)
            }
        })
    }
}
