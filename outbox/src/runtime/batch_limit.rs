//! A batch that the database cannot finish in time would fail for ever, so the next one is half its size.

use super::operations::Timeliness;

#[derive(Debug)]
pub struct BatchLimit {
    messages: usize,
}

impl Default for BatchLimit {
    fn default() -> Self {
        Self { messages: usize::MAX }
    }
}

impl BatchLimit {
    /// Where the database is slow whatever the size, smaller batches than this share of the largest only add to its load.
    const SMALLEST_SHARE: usize = 256;
    /// The limit grows by this share after a batch that does not show that there is time for twice as much.
    const SLOW_GROWTH: usize = 16;

    pub fn of(&self, most: usize) -> usize {
        self.messages.max(most / Self::SMALLEST_SHARE).min(most).max(1)
    }

    pub fn succeeded(&mut self, messages: usize, timeliness: Timeliness) {
        let slightly_more = self.messages.saturating_add(self.messages / Self::SLOW_GROWTH + 1);
        match timeliness {
            Timeliness::Early => self.messages = slightly_more.max(messages.saturating_mul(2)),
            Timeliness::InTime => self.messages = slightly_more,
            Timeliness::Late { .. } => self.failed(messages),
        }
    }

    pub fn failed(&mut self, messages: usize) {
        self.messages = self.messages.min(messages) / 2;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Timeliness::*, *};

    const MOST: usize = 8192;

    #[test]
    fn only_a_full_and_quick_batch_doubles_the_limit_again() {
        let (mut limit, late) = (BatchLimit::default(), Late { by: Duration::ZERO });
        let batches = [(10, Early), (400, late), (0, Early), (213, InTime), (227, Early), (MOST, Early), (1, late)];
        let limits = batches.map(|(messages, timeliness)| {
            limit.succeeded(messages, timeliness);
            limit.of(MOST)
        });
        assert_eq!(limits, [MOST, 200, 213, 227, 454, MOST, 32]);
    }

    #[test]
    fn small_batches_lift_the_limit_in_the_end() {
        let mut limit = BatchLimit::default();
        limit.failed(0);
        assert_eq!(limit.of(1), 1);
        (0..150).for_each(|_| limit.succeeded(1, Early));
        assert_eq!(limit.of(MOST), MOST);
    }
}
