use tokio::sync::Notify;

/// Tells a relay that there may be work, so that it need not wait for its next poll.
#[derive(Debug, Default)]
pub struct Wakeup {
    pub(crate) route_now: Notify,
    pub(crate) poll_soon: Notify,
}

impl Wakeup {
    /// Messages have been committed, or are about to be and will then be announced again.
    pub fn route_now(&self) {
        self.route_now.notify_one();
    }

    /// Something may be due shortly, with no further notice.
    pub fn poll_soon(&self) {
        self.poll_soon.notify_one();
    }

    /// Waits for a signal of either kind, and uses it up.
    #[cfg(feature = "testing")]
    pub async fn signalled(&self) {
        tokio::select! {
            () = self.route_now.notified() => {}
            () = self.poll_soon.notified() => {}
        }
    }
}
