//! A standalone relay's `/metrics` and `/healthz`.

use std::time::Duration;

use anyhow::Result;
use axum::{Router, http::StatusCode, routing::get};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use outbox::runtime::Monitor;

pub fn recorder() -> Result<PrometheusHandle> {
    let buckets = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 30.0, 300.0, 3600.0];
    let handle = PrometheusBuilder::new().set_buckets(&buckets)?.install_recorder()?;
    let upkeep = handle.clone();
    // Samples pile up until something collects them.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(handle)
}

pub fn endpoints(metrics: PrometheusHandle, monitor: Monitor) -> Router {
    let health = async move || {
        let health = monitor.health();
        (if health.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{health}\n"))
    };
    Router::new().route("/metrics", get(async move || metrics.render())).route("/healthz", get(health))
}
