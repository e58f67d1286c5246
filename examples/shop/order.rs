//! The aggregate. Each change pushes its event.

use std::time::Duration;

use outbox::{Envelope, Events, Uuid};
use sqlx::{Row, SqliteConnection};

use crate::events::{OrderExpired, OrderPaid, OrderPlaced, PaymentDue};

pub const TIME_TO_PAY: Duration = Duration::from_secs(15 * 60);

/// Paying cancels it.
pub fn payment_timer(order: Uuid) -> String {
    format!("payment:{order}")
}

pub struct Order {
    pub id: Uuid,
    tenant: String,
    email: String,
    cents: i64,
    state: State,
    pub events: Events,
}

#[derive(Clone, Copy, PartialEq, sqlx::Type)]
enum State {
    Open,
    Paid,
    Expired,
}

impl Order {
    pub fn place(tenant: String, email: String, cents: u32) -> Self {
        let (id, mut events) = (Uuid::now_v7(), Events::new());
        events.push(OrderPlaced { order_id: id });
        events.push(Envelope::new(PaymentDue { order_id: id }).delay(TIME_TO_PAY).timer(payment_timer(id)));
        Self { id, tenant, email, cents: cents.into(), state: State::Open, events }
    }

    /// Tells whether it was still open.
    pub fn pay(&mut self) -> bool {
        self.close(State::Paid, OrderPaid { order_id: self.id, email: self.email.clone(), cents: self.cents })
    }

    pub fn expire(&mut self) {
        self.close(State::Expired, OrderExpired { order_id: self.id });
    }

    fn close(&mut self, state: State, event: impl outbox::Event) -> bool {
        let is_open = self.state == State::Open;
        if is_open {
            self.state = state;
            self.events.push(event);
        }
        is_open
    }

    pub async fn load(db: &mut SqliteConnection, tenant: &str, id: Uuid) -> sqlx::Result<Self> {
        let query = sqlx::query("SELECT email, cents, state FROM orders WHERE id = ? AND tenant = ?");
        let (row, tenant) = (query.bind(id).bind(tenant).fetch_one(db).await?, tenant.into());
        Ok(Self {
            id,
            tenant,
            email: row.try_get(0)?,
            cents: row.try_get(1)?,
            state: row.try_get(2)?,
            events: Events::new(),
        })
    }

    pub async fn save(&self, db: &mut SqliteConnection) -> sqlx::Result<()> {
        let query = sqlx::query("INSERT OR REPLACE INTO orders VALUES (?, ?, ?, ?, ?)");
        query
            .bind(self.id)
            .bind(&self.tenant)
            .bind(&self.email)
            .bind(self.cents)
            .bind(self.state)
            .execute(db)
            .await
            .map(drop)
    }
}
