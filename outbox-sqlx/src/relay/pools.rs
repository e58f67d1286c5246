//! A relay's connections. It never uses the application's pool, so that neither can starve the other.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use sqlx::Pool;

use crate::sql::{Backend, OwnPool, sibling};

const WORK_CONNECTIONS: u32 = 6;
const VITAL_CONNECTIONS: u32 = 2;
const INBOX_CONNECTIONS: u32 = 4;
/// The most handler transactions that one subscriber can have open.
pub const MOST_TRANSACTIONS: usize = 32;

pub struct Pools<DB: Backend> {
    pub application: Pool<DB>,
    /// For routing, claiming, settling and upkeep.
    pub work: Arc<OwnPool<DB>>,
    /// For renewals and heartbeats.
    pub vital: Arc<OwnPool<DB>>,
    pub inbox: Arc<OwnPool<DB>>,
    handlers: Mutex<HandlerSlots<DB>>,
}

/// A connection for transactional handlers. It is a pool of one, because closing its pool is the only way to end the
/// connection of a transaction that still has a statement running, and leave the application's hooks as they are.
pub struct HandlerSlot<DB: Backend> {
    pub number: usize,
    pub pool: Pool<DB>,
}

struct HandlerSlots<DB: Backend> {
    free: Vec<HandlerSlot<DB>>,
    made: usize,
}

impl<DB: Backend> Pools<DB> {
    pub fn new(application: &Pool<DB>) -> Self {
        let own = |size| Arc::new(OwnPool::new(application, size));
        Self {
            application: application.clone(),
            work: own(WORK_CONNECTIONS),
            vital: own(VITAL_CONNECTIONS),
            inbox: own(INBOX_CONNECTIONS),
            handlers: Mutex::new(HandlerSlots { free: Vec::new(), made: 0 }),
        }
    }

    /// With its own one, a subscriber can then use up to half as many connections as the application's pool has.
    pub fn shared_transactions(&self) -> usize {
        (self.application.options().get_max_connections() as usize / 2).clamp(1, MOST_TRANSACTIONS) - 1
    }

    /// Takes over the application's current options, since it may have rotated its credentials.
    pub fn follow_application(&self) {
        let options = DB::for_relay((*self.application.connect_options()).clone());
        for pool in [&self.work, &self.vital, &self.inbox] {
            pool.maker.set_connect_options(options.clone());
        }
    }

    /// The runtime bounds how many are taken at once.
    pub fn take_handler_slot(&self) -> HandlerSlot<DB> {
        let mut slots = self.handlers.lock();
        let number = match slots.free.pop() {
            Some(slot) if !slot.pool.is_closed() => {
                slot.pool.set_connect_options((*self.application.connect_options()).clone());
                return slot;
            }
            Some(closed) => closed.number,
            None => {
                slots.made += 1;
                slots.made - 1
            }
        };
        // A connection is tested when it comes back, and one that has died since then is replaced when a transaction begins.
        HandlerSlot {
            number,
            pool: sibling(&self.application, |options| options.max_connections(1).test_before_acquire(false)),
        }
    }

    pub fn return_handler_slot(&self, slot: HandlerSlot<DB>) {
        self.handlers.lock().free.push(slot);
    }

    pub async fn close(&self) {
        let handlers = std::mem::take(&mut self.handlers.lock().free);
        let own = join_all([&self.work, &self.vital, &self.inbox].map(|pool| pool.close()));
        tokio::join!(own, join_all(handlers.iter().map(|slot| slot.pool.close())));
    }
}
