//! Metrics and spans.

pub mod metrics;
pub mod trace;

/// How a handler or a publisher is called.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallStyle {
    Single,
    Batch,
    Publish,
}
