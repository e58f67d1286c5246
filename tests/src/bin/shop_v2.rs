//! `shop_v1` with one handler renamed, one moved and one added.

use outbox::{Context, Failure, handler, runtime::Config};
use outbox_tests::{handlers::Step, ms, process};

#[handler(subscriber = "shop", was = "mail")]
async fn notify(event: &Step, ctx: &Context) -> Result<(), Failure> {
    process::note(format_args!("mail {} {} {} v2", event.key, event.n, ctx.attempt()));
    Ok(())
}

#[handler(subscriber = "warehouse", was = "shop/stock")]
async fn stock(event: &Step, ctx: &Context) -> Result<(), Failure> {
    process::note(format_args!("stock {} {} {} v2", event.key, event.n, ctx.attempt()));
    Ok(())
}

#[handler(subscriber = "shop")]
async fn reward(event: &Step, ctx: &Context) -> Result<(), Failure> {
    process::note(format_args!("reward {} {} {} v2", event.key, event.n, ctx.attempt()));
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    process::serve(Config::default().modules([module_path!()]).poll_interval(ms(50)).retry_backoff(ms(20))).await
}
