use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::{Context, Failure};

pub(super) type Middleware = Arc<dyn Fn(Context, Next) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// The rest of a handler call, for middleware given to [`Config::around`](super::Config::around).
///
/// What the middleware returns is the outcome: `Ok` without running it skips the handler for good.
///
/// ```
/// tokio::task_local!(static TENANT: String);
///
/// let config = outbox::runtime::Config::default().around(|ctx, next| async move {
///     let tenant = ctx.headers().get("tenant").unwrap_or_default().to_owned();
///     TENANT.scope(tenant, next.run()).await
/// });
/// ```
#[must_use]
pub struct Next(pub(super) BoxFuture<'static, Result<(), Failure>>);

impl Next {
    /// Runs the inner middleware and the handler, and commits its transaction.
    pub async fn run(self) -> Result<(), Failure> {
        self.0.await
    }
}

impl std::fmt::Debug for Next {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
