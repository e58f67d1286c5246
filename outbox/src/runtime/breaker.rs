//! Pauses a subscriber whose destination is down, so that an outage costs a probe now and then, not a storm.

use std::time::Duration;

use tokio::time::Instant;

/// How many lanes must say "unavailable", with no success between them.
const WITNESSES: usize = 3;

#[derive(Debug, Default)]
pub struct Breaker {
    witnesses: Vec<i64>,
    probes: u32,
    next_probe: Option<Instant>,
}

impl Breaker {
    /// When the next probe may start, while the subscriber is paused.
    pub fn next_probe(&self) -> Option<Instant> {
        self.next_probe
    }

    /// Returns whether this pauses the subscriber.
    pub fn unavailable(&mut self, lane: i64, wait: impl FnOnce(u32) -> Duration) -> bool {
        if self.next_probe.is_some() || self.witnesses.contains(&lane) {
            return false;
        }
        self.witnesses.push(lane);
        if self.witnesses.len() >= WITNESSES {
            self.probe(wait);
        }
        self.next_probe.is_some()
    }

    /// Schedules the next probe.
    pub fn probe(&mut self, wait: impl FnOnce(u32) -> Duration) {
        self.probes = self.probes.saturating_add(1);
        self.next_probe = Some(Instant::now() + wait(self.probes));
    }

    /// Returns whether this ends a pause.
    pub fn success(&mut self) -> bool {
        std::mem::take(self).next_probe.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_several_lanes_with_no_success_between_them() {
        let mut breaker = Breaker::default();
        let fail =
            |breaker: &mut Breaker, lanes: [i64; 3]| lanes.map(|lane| breaker.unavailable(lane, |_| Duration::ZERO));
        assert_eq!(fail(&mut breaker, [1, 1, 2]), [false; 3]);
        assert!(!breaker.success());
        assert_eq!(fail(&mut breaker, [3, 4, 5]), [false, false, true]);
        assert!(breaker.success() && breaker.next_probe().is_none());
    }
}
