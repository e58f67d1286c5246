use std::time::Duration;

use tokio::sync::Notify;

/// Tells a relay that there may be work, so that it need not wait for its next poll.
#[derive(Debug, Default)]
pub struct Wakeup {
    pub(crate) committed: Notify,
    pub(crate) committing: Notify,
    pub(crate) poll_soon: Notify,
}

impl Wakeup {
    /// Messages were committed.
    pub fn committed(&self) {
        self.committed.notify_one();
    }

    /// Messages may be committed shortly, and a call of [`committed`](Self::committed) will then follow.
    pub fn committing(&self) {
        self.committing.notify_one();
    }

    /// Something may be due shortly, with no further notice.
    pub fn poll_soon(&self) {
        self.poll_soon.notify_one();
    }

    /// Waits for a signal of any kind, and uses it up.
    #[cfg(feature = "testing")]
    pub async fn signalled(&self) {
        tokio::select! {
            () = self.committed.notified() => {}
            () = self.committing.notified() => {}
            () = self.poll_soon.notified() => {}
        }
    }

    /// Waits for [`committed`](Self::committed), but no longer than `limit`.
    pub async fn wait_for_commit(&self, limit: Duration) {
        let _ = tokio::time::timeout(limit, self.committed.notified()).await;
    }
}
