use std::time::{Duration, Instant};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Waits for a condition, and fails if it does not come within `OUTBOX_TEST_PATIENCE` seconds.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let (began, seconds) =
        (Instant::now(), std::env::var("OUTBOX_TEST_PATIENCE").map_or(120, |text| text.parse().unwrap()));
    while !condition().await {
        assert!(began.elapsed().as_secs() < seconds, "gave up waiting until {what}");
        tokio::time::sleep((began.elapsed() / 10).clamp(ms(2), ms(100))).await;
    }
}
