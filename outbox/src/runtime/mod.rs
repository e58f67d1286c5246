//! The relay, which delivers stored messages to handlers and publishers.
//!
//! Any number of relays can run on one database, with no leader. [`start`] starts one, and [`Config`] lists its
//! settings.

// A message passes through these in order.
pub(crate) mod route;

pub(crate) mod claim;

pub(crate) mod run;

pub(crate) mod settle;

mod attempt;
mod breaker;
pub(crate) mod chores;
mod config;
mod duty;
mod lease;
mod middleware;
mod pace;
mod program;
mod relay;
mod retry;
mod settings;
pub(crate) mod shared;
mod throttle;

pub use config::Config;
pub use middleware::Next;
pub use relay::{Health, Monitor, Relay, start};
pub use settings::SubscriberConfig;

#[doc(inline)]
pub use crate::store::Store;
