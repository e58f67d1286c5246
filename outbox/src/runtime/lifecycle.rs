//! The stages by which a relay stops, and the tasks that it waits for.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::Error;

#[derive(Clone)]
pub struct Lifecycle {
    /// First, no new work is started.
    pub stop: CancellationToken,
    /// Then running handlers are dropped.
    pub abort: CancellationToken,
    /// Last, every task is dropped.
    pub end: CancellationToken,
    /// The tasks that a shutdown waits for.
    pub working: TaskTracker,
    application: Handle,
    fatal: Arc<Mutex<Option<Error>>>,
}

impl Lifecycle {
    /// `application` is the runtime on which the application's code is to run.
    pub fn new(application: Handle) -> Self {
        Self {
            stop: CancellationToken::new(),
            abort: CancellationToken::new(),
            end: CancellationToken::new(),
            working: TaskTracker::new(),
            application,
            fatal: Arc::default(),
        }
    }

    /// Stops the relay for a reason that waiting will not fix.
    pub fn fail(&self, error: Error) {
        tracing::error!(name: "outbox.stopped", %error, "outbox.stopped: the relay is stopping");
        self.fatal.lock().get_or_insert(error);
        self.stop.cancel();
    }

    /// Why the relay stopped by itself.
    pub fn fatal(&self) -> Option<Error> {
        self.fatal.lock().clone()
    }

    /// Starts a task that a shutdown waits for, on the current runtime.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.working.spawn(self.clone().supervise(task));
    }

    /// As [`spawn`](Self::spawn), for a task that runs the application's code.
    pub fn spawn_on_application(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.working.spawn_on(self.clone().supervise(task), &self.application);
    }

    /// Stops the relay when the application's runtime shuts down, since no handler can run after that.
    pub fn follow_application(&self) {
        let guards = (self.stop.clone().drop_guard(), self.abort.clone().drop_guard());
        let end = self.end.clone();
        self.application.spawn(async move {
            let _guards = guards;
            end.cancelled().await;
        });
    }

    /// A relay that lost a task would look alive and deliver nothing, so a panic stops it.
    pub async fn supervise(self, task: impl Future<Output = ()>) {
        if let Some(Err(_)) = self.end.run_until_cancelled(AssertUnwindSafe(task).catch_unwind()).await {
            self.fail(Error::Stopped("a task of the relay panicked".into()));
        }
    }
}
