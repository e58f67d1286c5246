//! Metrics and spans.

pub mod metrics;
pub mod trace;
