//! Sharing the connections for transactional handlers, so that no subscriber can take them all.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::store::Limits;

/// One subscriber's way to a connection: its own, or one of those that all subscribers share.
pub struct TransactionSlots {
    own: Semaphore,
    shared: Arc<Semaphore>,
    total: Arc<Semaphore>,
}

/// The right to have one transaction open.
pub struct Slot<'a> {
    _permits: [SemaphorePermit<'a>; 2],
}

impl TransactionSlots {
    pub fn new(limits: &Limits) -> Self {
        Self {
            own: Semaphore::new(1),
            shared: Arc::new(Semaphore::new(limits.shared_transactions)),
            total: Arc::new(Semaphore::new(limits.total_transactions.unwrap_or(Semaphore::MAX_PERMITS))),
        }
    }

    pub fn for_another_subscriber(&self) -> Self {
        Self { own: Semaphore::new(1), shared: self.shared.clone(), total: self.total.clone() }
    }

    /// Gives `None` only if a semaphore was closed, which nothing does.
    pub async fn acquire(&self) -> Option<Slot<'_>> {
        let first = tokio::select! {
            biased;
            own = self.own.acquire() => own,
            shared = self.shared.acquire() => shared,
        };
        // Semaphores are fair, so where the total is scarce the subscribers take turns.
        Some(Slot { _permits: [first.ok()?, self.total.acquire().await.ok()?] })
    }
}
