//! A batch that the database cannot finish in time would fail for ever, so the next one is half its size.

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
    /// A small batch says little about a large one, so it raises the limit only by this share.
    const SLOW_GROWTH: usize = 16;

    pub fn of(&self, most: usize) -> usize {
        self.messages.max(most / Self::SMALLEST_SHARE).min(most).max(1)
    }

    /// Notes a batch of this many messages.
    pub fn record(&mut self, messages: usize, was_timely: bool) {
        self.messages = if was_timely {
            self.messages.saturating_add(self.messages / Self::SLOW_GROWTH + 1).max(messages.saturating_mul(2))
        } else {
            self.messages.min(messages) / 2
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOST: usize = 8192;

    #[test]
    fn only_a_full_batch_doubles_the_limit_again() {
        let mut limit = BatchLimit::default();
        let batches = [(10, true), (400, false), (0, true), (213, true), (MOST, true), (1, false)];
        let limits = batches.map(|(messages, was_timely)| {
            limit.record(messages, was_timely);
            limit.of(MOST)
        });
        assert_eq!(limits, [MOST, 200, 213, 426, MOST, 32]);
    }

    #[test]
    fn small_batches_lift_the_limit_in_the_end() {
        let mut limit = BatchLimit::default();
        limit.record(0, false);
        assert_eq!(limit.of(1), 1);
        (0..150).for_each(|_| limit.record(1, true));
        assert_eq!(limit.of(MOST), MOST);
    }
}
