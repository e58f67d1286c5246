use tokio::sync::Notify;

/// Tells a relay that there may be work, so that it need not wait for its next poll.
#[derive(Debug, Default)]
pub struct Wakeup {
    pub(crate) now: Notify,
    pub(crate) soon: Notify,
}

impl Wakeup {
    /// Something was committed.
    pub fn now(&self) {
        self.now.notify_one();
    }

    /// Something may be committed shortly.
    pub fn soon(&self) {
        self.soon.notify_one();
    }
}
