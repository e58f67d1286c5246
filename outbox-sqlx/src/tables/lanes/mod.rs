//! The one owner of `outbox_lanes`.
//!
//! A lane is stored in one of two forms: as a row of its own, or in a *pack*, a row that stands for many new lanes of
//! one subscriber under one lease. Nothing outside this module knows which.
//!
//! # Invariants
//!
//! - A lane is in at most one form. It only ever moves from a pack to a row, so packs are read before rows.
//! - A packed lane is untouched: it has no progress and has never failed. It gets a row before it is changed.
//! - A pack's own range, count and due time cover all that it holds. So sums over the table, and the search for what is
//!   due, are right without opening it.
//! - Packs are locked first, and then rows in the order of their ids.

mod extend;
mod fair;
mod locked;
mod packs;
mod queries;
mod rows;

pub use extend::{Extended, Holder, WORTH_PACKING, extend, upsert};
pub use fair::Rotation;
pub use locked::{Change, Locked, delete_finished, find, lock_due};
pub use queries::{
    STALL_CONTAINS, age, delete_page, first_due, has_no_error, has_pending_before, is_not_needed, lease_holder,
    note_after_restore, of_stalled_message, select_stalled, stalled, subscribers, totals,
};
