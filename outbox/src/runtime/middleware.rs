use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::{Context, Failure, Headers, Message};

type Layer<C> = Arc<dyn Fn(C, Next) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// The outermost comes first.
#[derive(Clone, Default)]
pub struct Middleware {
    pub around: Vec<Layer<Context>>,
    pub around_batches: Vec<Layer<Arc<[Context]>>>,
}

impl Middleware {
    fn has_own_for_batches(&self) -> bool {
        !self.around_batches.is_empty()
    }

    pub fn applies(&self, is_batch: bool) -> bool {
        !self.around.is_empty() || (is_batch && self.has_own_for_batches())
    }

    /// Whether the middleware of a batch sees only the first message's context.
    pub fn sees_first_only(&self) -> bool {
        !self.around.is_empty() && !self.has_own_for_batches()
    }

    /// Whether two messages may be in one batch. Middleware that sees only the first may choose a tenant by its headers.
    pub fn lets_share_a_batch(&self, one: &Message, other: &Message) -> bool {
        const OF_ITS_ORIGIN: [&str; 4] = ["traceparent", "tracestate", Headers::CAUSATION_ID, Headers::CAUSATION_DEPTH];
        let matters = |(name, _): &(&str, &str)| !OF_ITS_ORIGIN.contains(name);
        !self.sees_first_only() || one.headers.iter().filter(matters).eq(other.headers.iter().filter(matters))
    }

    pub fn wrap(&self, contexts: Arc<[Context]>, is_batch: bool, call: Next) -> Next {
        match contexts.first() {
            Some(first) if !(is_batch && self.has_own_for_batches()) => nest(&self.around, first.clone(), call),
            _ => nest(&self.around_batches, contexts, call),
        }
    }
}

fn nest<C: Clone + Send + 'static>(layers: &[Layer<C>], context: C, call: Next) -> Next {
    layers.iter().rev().cloned().fold(call, |next, layer| {
        let context = context.clone();
        Next(Box::pin(async move { layer(context, next).await }))
    })
}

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
