//! A batch that the database cannot finish in time would fail for ever, so each failure halves the next one.

#[derive(Debug, Default)]
pub struct BatchLimit {
    halvings: u32,
}

impl BatchLimit {
    const MOST_HALVINGS: u32 = 8;

    pub fn of(&self, most: usize) -> usize {
        (most >> self.halvings).max(1)
    }

    pub fn grow(&mut self) {
        self.halvings = self.halvings.saturating_sub(1);
    }

    pub fn shrink(&mut self) {
        self.halvings = (self.halvings + 1).min(Self::MOST_HALVINGS);
    }
}
