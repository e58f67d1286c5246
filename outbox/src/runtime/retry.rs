//! What a message's failures lead to.

use std::time::Duration;

use uuid::Uuid;

use crate::{
    FailureKind,
    status::LaneState,
    store::{CENTURY, Position, Progress, StallReason, join_handlers},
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
pub struct HandlerFailure {
    pub handler: String,
    /// `None` where another relay has to run the handler.
    pub kind: Option<FailureKind>,
    pub error: String,
}

/// What becomes of a message after a round of its handlers.
#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Done,
    Wait { delay: Duration, stall: StallReason },
    Dead { handler: String, error: String, attempts: u32, holds: bool },
}

impl RetryPolicy {
    /// The wait after the `attempt`th failure. The jitter comes from the id, so every relay computes the same.
    pub fn backoff(&self, id: Uuid, attempt: u32) -> Duration {
        let doubled = self.backoff.saturating_mul(2_u32.saturating_pow(attempt.saturating_sub(1)));
        let (high, low) = id.as_u64_pair();
        let share = fastrand::Rng::with_seed(high ^ low ^ u64::from(attempt)).f64();
        doubled.min(self.max_backoff).mul_f64(1.0 - self.jitter * share)
    }

    /// The wait after the `stalls`th failure that cost no attempt.
    pub fn stall(&self, id: Uuid, stalls: u32) -> Duration {
        let backoff = self.backoff.max(Duration::from_millis(10));
        Self { backoff, max_backoff: self.max_backoff.max(backoff).min(LONGEST_STALL), ..*self }.backoff(id, stalls)
    }

    /// Records one round of a message's handlers in `progress`, and says what becomes of the message.
    pub fn judge(
        &self,
        id: Uuid,
        position: Position,
        progress: &mut Progress,
        failures: Vec<HandlerFailure>,
    ) -> Verdict {
        let costs_an_attempt = |failure: &HandlerFailure| {
            matches!(failure.kind, Some(FailureKind::Retry | FailureKind::Permanent | FailureKind::Skip))
        };
        if failures.iter().any(costs_an_attempt) {
            progress.attempts = progress.attempts.saturating_add(1);
        }
        if !failures.iter().all(costs_an_attempt) {
            progress.stalls = progress.stalls.saturating_add(1);
        }
        let mut waits = Vec::new();
        for HandlerFailure { handler, kind, error } in failures {
            let (delay, state) = match kind {
                Some(FailureKind::Retry) if progress.attempts < self.max_attempts => {
                    (self.backoff(id, progress.attempts), LaneState::Retrying)
                }
                Some(FailureKind::Retry | FailureKind::Permanent | FailureKind::Skip) => {
                    if kind == Some(FailureKind::Skip) {
                        progress.skipped.insert(handler.clone());
                    }
                    progress.failed.insert(handler, error);
                    continue;
                }
                Some(FailureKind::RetryAfter(delay)) => (delay.min(CENTURY), LaneState::Retrying),
                Some(FailureKind::Unavailable) => (self.stall(id, progress.stalls), LaneState::Retrying),
                None => (self.stall(id, progress.stalls), LaneState::Blocked),
            };
            waits.push((delay, StallReason { state, position, handler, attempts: progress.attempts, error }));
        }
        // The longest wait wins, so that no handler is called sooner than it asked.
        if let Some((delay, stall)) = waits.into_iter().max_by_key(|(delay, _)| *delay) {
            return Verdict::Wait { delay, stall };
        }
        let failed = &progress.failed;
        if failed.is_empty() {
            return Verdict::Done;
        }
        let describe = |(name, error): (_, &String)| {
            if failed.len() > 1 { format!("{name}: {error}") } else { error.clone() }
        };
        Verdict::Dead {
            handler: join_handlers(failed.keys().map(String::as_str)),
            error: failed.iter().map(describe).collect::<Vec<_>>().join("; "),
            attempts: progress.attempts,
            holds: failed.keys().any(|handler| !progress.skipped.contains(handler)),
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
        let failure =
            |&(name, kind): &(&str, _)| HandlerFailure { handler: name.into(), kind: Some(kind), error: "no".into() };
        POLICY.judge(Uuid::nil(), Position::FIRST, progress, kinds.iter().map(failure).collect())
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
        assert!(matches!(first, Verdict::Wait { stall, .. } if stall.handler == "b"));
        assert_eq!(
            round(progress, &[]),
            Verdict::Dead { handler: "a".into(), error: "no".into(), attempts: 1, holds: true }
        );
    }

    #[test]
    fn a_dead_letter_holds_unless_every_failure_is_a_skip() {
        let holds = |kinds: &[_]| matches!(round(&mut Progress::default(), kinds), Verdict::Dead { holds: true, .. });
        assert!(holds(&[("a", FailureKind::Skip), ("b", FailureKind::Permanent)]));
        let dead = Verdict::Dead { handler: "a, b".into(), error: "a: no; b: no".into(), attempts: 1, holds: false };
        assert_eq!(round(&mut Progress::default(), &[("a", FailureKind::Skip), ("b", FailureKind::Skip)]), dead);
    }

    #[test]
    fn waits_that_cost_nothing_grow_to_ten_seconds() {
        let progress = &mut Progress::default();
        let waits = [(); 6].map(|()| match round(progress, &[("a", FailureKind::Unavailable)]) {
            Verdict::Wait { delay, .. } => delay.as_secs(),
            other => panic!("{other:?}"),
        });
        assert_eq!(waits, [1, 2, 4, 8, 10, 10]);
    }
}
