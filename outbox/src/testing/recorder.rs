use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Event, Failure, Message, Publisher};

/// A [`Publisher`] that keeps what it is given. Its clones share it. See the [module](super).
#[derive(Debug, Clone, Default)]
pub struct Recorder(Arc<Mutex<Recording>>);

#[derive(Debug, Default)]
struct Recording {
    messages: Vec<Message>,
    is_down: bool,
}

impl Recorder {
    /// One that has nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// While it is down, it answers [`Failure::unavailable`].
    pub fn set_down(&self, is_down: bool) {
        self.0.lock().is_down = is_down;
    }

    /// All that it was given, in order.
    pub fn messages(&self) -> Vec<Message> {
        self.0.lock().messages.clone()
    }

    /// Those of one type.
    #[track_caller]
    pub fn published<E: Event>(&self) -> Vec<E> {
        super::decoded(&self.messages())
    }

    /// The one event of this type.
    ///
    /// # Panics
    ///
    /// If there are none or several, listing all that was published.
    #[track_caller]
    pub fn expect_one<E: Event>(&self) -> E {
        super::only(&self.messages(), "published")
    }
}

impl Publisher for Recorder {
    async fn publish(&self, message: &Message) -> Result<(), Failure> {
        let mut state = self.0.lock();
        if state.is_down {
            return Err(Failure::unavailable("the recorder is down"));
        }
        state.messages.push(message.clone());
        Ok(())
    }
}
