//! What a message's failures lead to.

use std::time::Duration;

use uuid::Uuid;

use crate::{
    FailureKind,
    store::{CENTURY, LaneState, Progress},
};

/// The longest wait for something that may be back at any moment.
const LONGEST_STALL: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub struct RetryPolicy {
    pub max_attempts: u32,
    pub backoff: Duration,
    pub max_backoff: Duration,
    pub jitter: f64,
}

/// A handler that did not finish a message.
#[derive(Debug, Clone)]
pub struct Setback {
    pub handler: String,
    /// `None` where another relay has to do it.
    pub kind: Option<FailureKind>,
    pub error: String,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Done,
    Wait { delay: Duration, state: LaneState, handler: String, error: String },
    Dead { handler: String, error: String },
}

impl RetryPolicy {
    /// The wait after the `attempt`th failure. The jitter comes from the id, so every relay computes the same.
    pub fn backoff(&self, id: Uuid, attempt: u32) -> Duration {
        let doubled = self.backoff.saturating_mul(2_u32.saturating_pow(attempt.saturating_sub(1)));
        let (high, low) = id.as_u64_pair();
        let share = fastrand::Rng::with_seed(high ^ low ^ u64::from(attempt)).f64();
        doubled.min(self.max_backoff).mul_f64(1.0 - self.jitter * share)
    }

    /// The wait after the `stalls`th setback that cost no attempt.
    pub fn stall(&self, id: Uuid, stalls: u32) -> Duration {
        let backoff = self.backoff.max(Duration::from_millis(10));
        Self { backoff, max_backoff: self.max_backoff.max(backoff).min(LONGEST_STALL), ..*self }.backoff(id, stalls)
    }

    /// Records one round of a message's handlers in `progress`, and says what becomes of the message.
    pub fn judge(&self, id: Uuid, progress: &mut Progress, setbacks: Vec<Setback>) -> Verdict {
        let costs = |setback: &Setback| matches!(setback.kind, Some(FailureKind::Retry | FailureKind::Permanent));
        progress.attempts += u32::from(setbacks.iter().any(costs));
        progress.stalls = progress.stalls.saturating_add(u32::from(!setbacks.iter().all(costs)));
        let mut waits = Vec::new();
        for Setback { handler, kind, error } in setbacks {
            let (delay, state) = match kind {
                Some(FailureKind::Retry) if progress.attempts < self.max_attempts => {
                    (self.backoff(id, progress.attempts), LaneState::Retrying)
                }
                Some(FailureKind::Retry | FailureKind::Permanent) => {
                    progress.failed.insert(handler, error);
                    continue;
                }
                Some(FailureKind::RetryAfter(delay)) => (delay.min(CENTURY), LaneState::Retrying),
                Some(FailureKind::Unavailable) => (self.stall(id, progress.stalls), LaneState::Retrying),
                None => (self.stall(id, progress.stalls), LaneState::Blocked),
            };
            waits.push((delay, state, handler, error));
        }
        // The longest wait wins, so that no handler is called sooner than it asked.
        if let Some((delay, state, handler, error)) = waits.into_iter().max_by_key(|(delay, ..)| *delay) {
            return Verdict::Wait { delay, state, handler, error };
        }
        let failed = &progress.failed;
        let errors = failed
            .iter()
            .map(|(name, error)| if failed.len() > 1 { format!("{name}: {error}") } else { error.clone() });
        match failed.is_empty() {
            true => Verdict::Done,
            false => Verdict::Dead {
                handler: failed.keys().cloned().collect::<Vec<_>>().join(", "),
                error: errors.collect::<Vec<_>>().join("; "),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const POLICY: RetryPolicy =
        RetryPolicy { max_attempts: 3, backoff: SECOND, max_backoff: Duration::from_secs(3600), jitter: 0.0 };

    fn round(progress: &mut Progress, kinds: &[(&str, FailureKind)]) -> Verdict {
        let setback =
            |&(name, kind): &(&str, _)| Setback { handler: name.into(), kind: Some(kind), error: "no".into() };
        POLICY.judge(Uuid::nil(), progress, kinds.iter().map(setback).collect())
    }

    #[test]
    fn backoff_doubles_up_to_its_limit() {
        let waits = [1, 2, 3, 12, 13, u32::MAX].map(|attempt| POLICY.backoff(Uuid::nil(), attempt).as_secs());
        assert_eq!(waits, [1, 2, 4, 2048, 3600, 3600]);
    }

    #[test]
    fn jitter_only_shortens_and_follows_the_id() {
        let (policy, mut random) = (RetryPolicy { jitter: 0.5, ..POLICY }, fastrand::Rng::with_seed(1));
        let mut short = 0;
        for _ in 0..1000 {
            let id = Uuid::from_u128(random.u128(..));
            let wait = policy.backoff(id, 3);
            assert!((2 * SECOND..=4 * SECOND).contains(&wait) && wait == policy.backoff(id, 3));
            short += u32::from(wait < 3 * SECOND);
        }
        assert!((400..600).contains(&short), "{short}");
    }

    #[test]
    fn only_errors_cost_attempts() {
        let progress = &mut Progress::default();
        for _ in 0..20 {
            let verdict =
                round(progress, &[("a", FailureKind::Unavailable), ("b", FailureKind::RetryAfter(60 * SECOND))]);
            assert!(matches!(verdict, Verdict::Wait { delay, .. } if delay == 60 * SECOND));
        }
        assert_eq!(progress.attempts, 0);
        let dead = [(); 3].map(|()| matches!(round(progress, &[("a", FailureKind::Retry)]), Verdict::Dead { .. }));
        assert_eq!(dead, [false, false, true]);
    }

    #[test]
    fn a_permanent_failure_leaves_a_sibling_its_retries() {
        let progress = &mut Progress::default();
        let first = round(progress, &[("a", FailureKind::Permanent), ("b", FailureKind::Retry)]);
        assert!(matches!(first, Verdict::Wait { handler, .. } if handler == "b"));
        assert_eq!(round(progress, &[]), Verdict::Dead { handler: "a".into(), error: "no".into() });
    }
}
