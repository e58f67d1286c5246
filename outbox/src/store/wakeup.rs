use tokio::sync::Notify;

/// Tells a relay that there may be work, so that it need not wait for its next poll.
#[derive(Debug, Default)]
pub struct Wakeup {
    pub(crate) route_now: Notify,
    pub(crate) route_once: Notify,
    pub(crate) commit_expected: Notify,
    pub(crate) poll_now: Notify,
    pub(crate) poll_soon: Notify,
    pub(crate) poll_later: Notify,
}

impl Wakeup {
    /// Messages have been committed, or are about to be, and more may follow with no further notice.
    pub fn route_now(&self) {
        self.route_now.notify_one();
    }

    /// A message has been committed, and the next will be announced too.
    pub fn route_once(&self) {
        self.route_once.notify_one();
    }

    /// A message has been inserted in this process, and its commit will be announced.
    pub fn commit_expected(&self) {
        self.commit_expected.notify_waiters();
    }

    /// Something is due, and more may follow with no further notice.
    pub fn poll_now(&self) {
        self.poll_now.notify_one();
    }

    /// Something may be due shortly, with no further notice.
    pub fn poll_soon(&self) {
        self.poll_soon.notify_one();
    }

    /// There is work that another relay should be doing.
    pub fn poll_later(&self) {
        self.poll_later.notify_one();
    }

    /// Waits for a signal that is answered without delay, and uses it up.
    #[cfg(feature = "testing")]
    pub async fn signalled(&self) {
        tokio::select! {
            () = self.route_now.notified() => {}
            () = self.route_once.notified() => {}
            () = self.poll_now.notified() => {}
            () = self.poll_soon.notified() => {}
        }
    }
}
