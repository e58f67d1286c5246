mod dead_letters;
mod lists;
mod overview;
mod search;

pub use dead_letters::dead_letters;
pub use lists::{lanes, relays, waiting};
pub use overview::overview;
pub use search::search;
