//! The two kinds of due lanes, which are claimed and scheduled apart.

use super::numbers::{DbTime, Due};

/// Which lanes go first. Lanes that were parked count as retries, so that a long catch-up does not delay new messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    Fresh,
    Retry,
}

impl Priority {
    pub const ALL: [Self; 2] = [Self::Fresh, Self::Retry];

    pub fn due_at(self, time: DbTime) -> Due {
        match self {
            Self::Fresh => Due::Fresh(time),
            Self::Retry => Due::Retry(time),
        }
    }
}

/// One value for each [`Priority`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ByPriority<T> {
    pub fresh: T,
    pub retry: T,
}

impl<T> std::ops::Index<Priority> for ByPriority<T> {
    type Output = T;

    fn index(&self, priority: Priority) -> &T {
        match priority {
            Priority::Fresh => &self.fresh,
            Priority::Retry => &self.retry,
        }
    }
}

impl<T> std::ops::IndexMut<Priority> for ByPriority<T> {
    fn index_mut(&mut self, priority: Priority) -> &mut T {
        match priority {
            Priority::Fresh => &mut self.fresh,
            Priority::Retry => &mut self.retry,
        }
    }
}
