//! How many messages to read at once, and which bodies with them, so that a read is bounded in bytes whatever their size.

/// A read holds at most this many bytes of bodies.
const MOST_BYTES: usize = 32 << 20;
/// A body up to this size is always read with its message.
pub const SMALL_BODY: usize = 4 << 10;
/// One past this size is always read when its turn comes.
const LARGE_BODY: usize = 2 << 20;

/// It takes the next messages to be like the last. A body that is much larger is left out, and read when it is needed.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct BodySizes {
    mean: usize,
}

impl BodySizes {
    pub fn record(&mut self, messages: usize, bytes: usize) {
        self.mean = bytes.checked_div(messages).unwrap_or(self.mean);
    }

    /// It is a power of two, so that few statements are prepared.
    pub fn largest_body(self) -> usize {
        (self.mean.min(LARGE_BODY) * 3 / 2).next_power_of_two().clamp(SMALL_BODY, LARGE_BODY)
    }

    /// No limit, where only small bodies are read.
    pub fn most_messages(self) -> usize {
        if self.largest_body() == SMALL_BODY { usize::MAX } else { MOST_BYTES / self.largest_body() }
    }

    /// As [`largest_body`](Self::largest_body), for a read of this many messages by one who holds `held` bytes already.
    pub fn largest_body_beside(self, held: usize, messages: usize) -> usize {
        let share = (2 * MOST_BYTES).saturating_sub(held) / messages.max(1);
        self.largest_body().min(1 << share.max(SMALL_BODY).ilog2())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(mean: usize) -> BodySizes {
        let mut sizes = BodySizes::default();
        sizes.record(2, 2 * mean);
        sizes.record(0, 0);
        sizes
    }

    #[test]
    fn a_usual_body_is_read_with_its_message_and_a_read_is_bounded() {
        for mean in [3000, 5000, 70_000, 1 << 20] {
            assert!(of(mean).largest_body() >= mean * 3 / 2);
            assert_eq!(of(mean).largest_body() * of(mean).most_messages(), MOST_BYTES);
        }
        assert_eq!((of(200).largest_body(), of(200).most_messages()), (SMALL_BODY, usize::MAX));
        assert_eq!(of(usize::MAX / 2).largest_body(), LARGE_BODY);
    }

    #[test]
    fn what_is_held_leaves_less_room() {
        let largest = [0, 60 << 20, 64 << 20].map(|held| of(1 << 20).largest_body_beside(held, 16));
        assert_eq!(largest, [2 << 20, 256 << 10, SMALL_BODY]);
    }
}
