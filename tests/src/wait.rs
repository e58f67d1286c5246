use std::time::{Duration, Instant};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Waits for a condition, and fails if it does not come.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !condition().await {
        assert!(began.elapsed() < ms(120_000), "gave up waiting until {what}");
        tokio::time::sleep((began.elapsed() / 10).clamp(ms(2), ms(100))).await;
    }
}
