//! A batch that the database cannot finish in time would fail for ever, so each failure halves the next.

#[derive(Debug, Default)]
pub struct Throttle {
    halvings: u32,
}

impl Throttle {
    pub fn limit(&self, most: usize) -> usize {
        (most >> self.halvings).max(1)
    }

    pub fn record(&mut self, in_time: bool) {
        self.halvings = if in_time { self.halvings.saturating_sub(1) } else { (self.halvings + 1).min(8) };
    }
}
