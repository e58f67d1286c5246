//! A service before a deploy. `shop_v2` is the same service after it.

use outbox::{Context, Failure, handler, runtime::Config};
use outbox_tests::{handlers::Step, ms, process};

#[handler(subscriber = "shop")]
async fn mail(event: &Step, ctx: &Context) -> Result<(), Failure> {
    if event.key == "poison" {
        std::process::exit(1);
    }
    if event.key == "slow" && std::env::var_os("IS_DOOMED").is_some() {
        std::future::pending::<()>().await;
    }
    process::note(format_args!("mail {} {} {} v1", event.key, event.n, ctx.attempt()));
    Ok(())
}

#[handler(subscriber = "shop")]
async fn stock(event: &Step, ctx: &Context) -> Result<(), Failure> {
    process::note(format_args!("stock {} {} {} v1", event.key, event.n, ctx.attempt()));
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let lease = std::env::var("LEASE_MS").map_or(Ok(30_000), |lease| lease.parse())?;
    process::serve(
        Config::default().modules([module_path!()]).lease(ms(lease)).poll_interval(ms(50)).retry_backoff(ms(20)),
    )
    .await
}
