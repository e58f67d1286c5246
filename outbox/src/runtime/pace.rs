//! How much work to take: what can be finished soon, judged by how fast the handlers have been.

use std::time::Duration;

/// A relay holds about this much work. Fast handlers get large batches; slow work is left for other relays.
pub const WINDOW: Duration = Duration::from_millis(250);
/// The past is forgotten by a factor of e with each this much time spent in turns. So one slow turn changes the pace at
/// once, and a turn that the operating system interrupted for a moment does not.
const MEMORY: Duration = Duration::from_millis(50);
const MEMORY_IN_TURNS: f64 = 4096.0;

#[derive(Debug, Default)]
pub struct Pace {
    /// Decaying sums over recent turns.
    seconds: f64,
    messages: f64,
}

impl Pace {
    pub fn record(&mut self, messages: usize, took: Duration) {
        let kept = (-took.div_duration_f64(MEMORY) - 1.0 / MEMORY_IN_TURNS).exp();
        self.seconds = self.seconds * kept + took.as_secs_f64();
        self.messages = self.messages * kept + messages as f64;
    }

    pub fn is_unknown(&self) -> bool {
        self.messages == 0.0
    }

    /// How many messages one lane finishes in a window; 0 until that is known.
    pub fn per_window(&self) -> usize {
        (WINDOW.as_secs_f64() * self.messages / self.seconds.max(1e-9)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_turn_outweighs_many_fast_ones() {
        let mut pace = Pace::default();
        assert_eq!(pace.per_window(), 0);
        (0..10_000).for_each(|_| pace.record(1, Duration::from_micros(10)));
        assert!(pace.per_window() > 20_000);
        (0..16).for_each(|_| pace.record(1, Duration::from_millis(4)));
        assert!(pace.per_window() > 1000, "a pause of the runtime is not a slow handler");
        pace.record(1, Duration::from_secs(1));
        assert_eq!(pace.per_window(), 0);
    }
}
