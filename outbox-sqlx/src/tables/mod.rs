//! How each table's rows are read and written.

pub mod discards;
pub mod lanes;
pub mod letters;
pub mod messages;
pub mod packs;
pub mod roster;
pub mod state;

/// Our own types, whose maps have text keys, always serialise.
fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn progress_to_json(progress: &outbox::store::Progress) -> Option<String> {
    (*progress != Default::default()).then(|| to_json(progress))
}
