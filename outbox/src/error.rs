/// Any error that can cross threads.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call to the outbox failed. The text names the cause and, where there is one, the remedy.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A message could not be stored or read back. Nothing was written, and the transaction is still usable.
    #[error("cannot store {name}: {reason}")]
    InvalidMessage {
        /// The event's name.
        name: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The settings, the handlers or a request cannot work as given.
    #[error("{0}")]
    Invalid(String),
    /// The tables are missing, or are of a version that this release cannot use.
    #[error("{0}")]
    Schema(String),
    /// No such message, subscriber or lane.
    #[error("{0}")]
    NotFound(String),
    /// The relay ended before it was asked to, or could not record its last work.
    #[error("{0}")]
    Stopped(String),
    /// The database failed or did not answer. The source is the driver's error.
    #[error("the outbox's database failed: {0}")]
    Database(#[source] std::sync::Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    #[doc(hidden)]
    pub fn database(error: impl Into<BoxError>) -> Self {
        Self::Database(error.into().into())
    }
}
