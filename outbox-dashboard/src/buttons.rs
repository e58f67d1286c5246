//! What an operator can do, and the button for each.

use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use crate::selection::Selection;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Replay,
    Discard,
    DiscardWaiting,
    Retry,
    Pause,
    Resume,
}

#[derive(Serialize, Deserialize)]
pub struct Chosen {
    pub action: Action,
}

pub struct Words {
    pub label: &'static str,
    /// What is said afterwards.
    pub past: &'static str,
    /// The page that it returns to.
    pub page: &'static str,
}

impl Action {
    pub fn words(self) -> Words {
        let [label, past, page] = match self {
            Self::Replay => ["Replay", "Replayed", "dead-letters"],
            Self::Discard => ["Discard", "Discarded", "dead-letters"],
            Self::DiscardWaiting => ["Discard", "Discarded", "waiting"],
            Self::Retry => ["Retry now", "Lanes retried", "lanes"],
            Self::Pause => ["Pause", "Subscribers paused", "overview"],
            Self::Resume => ["Resume", "Subscribers resumed", "overview"],
        };
        Words { label, past, page }
    }

    pub fn destroys(self) -> bool {
        matches!(self, Self::Discard | Self::DiscardWaiting)
    }

    pub fn button(self, selection: &Selection) -> Markup {
        if !self.destroys() && (!matches!(self, Self::Replay) || selection.id.is_some()) {
            return self.form(selection);
        }
        html! { a.button.danger[self.destroys()] href=(selection.link("confirm", Chosen { action: self })) { (self.words().label) "…" } }
    }

    pub fn form(self, selection: &Selection) -> Markup {
        html! { form method="post" action=(selection.link("act", Chosen { action: self })) { button.danger[self.destroys()] { (self.words().label) } } }
    }
}
