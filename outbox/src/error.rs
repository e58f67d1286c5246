/// Any error that can cross threads.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call to the outbox failed. The text names the cause and, where there is one, the remedy.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Error {
    /// A message could not be stored or read back. Nothing was written, and the transaction is still usable.
    #[non_exhaustive]
    InvalidMessage {
        /// The event's name.
        name: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The settings, the handlers or a request cannot work as given.
    Invalid(String),
    /// The tables are missing, or are of a version that this release cannot use.
    Schema(String),
    /// No such message, subscriber or lane.
    NotFound(String),
    /// The relay ended before it was asked to, or could not record its last work.
    Stopped(String),
    /// The database failed or did not answer. The source is the driver's error.
    Database(std::sync::Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    #[doc(hidden)]
    pub fn database(error: impl Into<BoxError>) -> Self {
        Self::Database(error.into().into())
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::InvalidMessage { name, reason } => write!(f, "cannot store {name}: {reason}"),
            Self::Invalid(text) | Self::Schema(text) | Self::NotFound(text) | Self::Stopped(text) => f.write_str(text),
            Self::Database(error) => write!(f, "the outbox's database failed: {error}"),
        }
    }
}

impl std::error::Error for Error {
    /// A derived one would give the `Arc`, which cannot be downcast to what it holds.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Database(error) => Some(&**error),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{error::Error as _, io};

    #[test]
    fn the_source_is_the_drivers_own_error() {
        let error = super::Error::database(io::Error::from(io::ErrorKind::TimedOut));
        let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::TimedOut));
    }
}
