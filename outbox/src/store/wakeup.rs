use std::time::Duration;

use tokio::sync::Notify;

/// Tells a relay that there may be work, so that it need not wait for its next poll.
#[derive(Debug, Default)]
pub struct Wakeup {
    pub(crate) now: Notify,
    pub(crate) soon: Notify,
    pub(crate) announced: Notify,
}

impl Wakeup {
    /// Something was committed.
    pub fn now(&self) {
        self.now.notify_one();
    }

    /// Something may be committed shortly, and `now` will then follow.
    pub fn announce(&self) {
        self.announced.notify_one();
    }

    /// Waits for `now`, but no longer than this.
    pub async fn linger(&self, limit: Duration) {
        if !limit.is_zero() {
            let _ = tokio::time::timeout(limit, self.now.notified()).await;
        }
    }

    /// Something may be committed shortly.
    pub fn soon(&self) {
        self.soon.notify_one();
    }
}
