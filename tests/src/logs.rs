use std::{cell::RefCell, fmt::Write, sync::Arc};

use parking_lot::Mutex;
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};

thread_local!(static CURRENT: RefCell<Logs> = RefCell::default());

/// What one test's relays have logged.
#[derive(Clone, Default)]
pub struct Logs(Arc<Mutex<Vec<Line>>>);

struct Line {
    name: &'static str,
    level: Level,
    text: String,
}

impl Logs {
    /// A runtime whose threads, and this one, log to a new log.
    pub fn runtime() -> tokio::runtime::Runtime {
        let logs = Self::default();
        logs.attach();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.worker_threads(2).enable_all().on_thread_start(move || logs.attach()).build().unwrap()
    }

    pub fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    pub fn attach(&self) {
        CURRENT.set(self.clone());
        let ours = Targets::new().with_target("outbox", Level::INFO);
        std::mem::forget(tracing_subscriber::registry().with(self.clone()).with(ours).set_default());
    }

    /// The lines of this name, each as its level and fields.
    pub fn named(name: &str) -> Vec<String> {
        let text = |line: &Line| format!("{}{}", line.level, line.text);
        Self::current().0.lock().iter().filter(|line| line.name == name).map(text).collect()
    }
}

impl<S: Subscriber> Layer<S> for Logs {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (name, level, mut text) = (event.metadata().name(), *event.metadata().level(), String::new());
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| write!(text, " {field}={value:?}").unwrap());
        let mut lines = self.0.lock();
        // Shown if the test fails.
        if level <= Level::WARN && lines.iter().rev().take(500).filter(|line| line.name == name).count() < 5 {
            eprintln!("{level} {name}{text}");
        }
        lines.push(Line { name, level, text });
    }
}
