//! How each table's rows are read and written.

pub mod inbox;
mod json;
pub mod lanes;
pub mod letters;
pub mod marks;
pub mod messages;
pub mod roster;
pub mod state;
pub mod status;
pub mod unrouted;
