//! The seam between the relay and a database. It moves in step with `outbox-sqlx`, and is not part of the public API.
//!
//! A store locks, reads and writes, in the roles of `roles.rs`. What to write is decided here, by pure functions:
//! [`Roster::reconcile`], [`RoutePlan::new`] and [`Lane::settle`].

mod backfill;
mod batch;
mod claim;
mod fast_paths;
mod lane;
mod manifest;
mod numbers;
mod priority;
mod progress;
mod roles;
mod roster;
mod route;
mod sizes;
mod source;
mod stored;
mod topology;
mod wakeup;

#[cfg(test)]
pub(crate) mod fixtures;
#[cfg(test)]
mod format_tests;

pub use backfill::*;
pub use batch::*;
pub use claim::*;
pub use fast_paths::*;
pub use lane::*;
pub use manifest::*;
pub use numbers::*;
pub use priority::*;
pub use progress::*;
pub use roles::*;
pub use roster::*;
pub use route::*;
pub use sizes::*;
pub use source::SHARED_SOURCE;
pub use stored::*;
pub use topology::*;
pub use wakeup::*;

pub use crate::{
    context::TypeTag,
    error::Classifier,
    event::{Delay, Draft, TimerName},
    publisher::note_nothing_sent,
    runtime::returned::inherit_from_handler,
};
