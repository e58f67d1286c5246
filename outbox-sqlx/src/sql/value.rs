//! What goes into a statement.

use outbox::store::{StoredNumber, fitting};

#[derive(Debug, Clone)]
pub enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
    Array(Column),
}

#[derive(Debug, Clone)]
pub enum Column {
    Ints(Vec<Option<i64>>),
    Texts(Vec<Option<String>>),
    Bytes(Vec<Option<Vec<u8>>>),
}

/// A value for an integer column. `None` is null.
pub trait ToInt {
    fn to_int(self) -> Option<i64>;
}

impl<T: ToInt> ToInt for Option<T> {
    fn to_int(self) -> Option<i64> {
        self?.to_int()
    }
}

macro_rules! ints {
    ($($ty:ty),*) => {$(
        impl ToInt for $ty {
            fn to_int(self) -> Option<i64> {
                Some(self.try_into().unwrap_or(i64::MAX))
            }
        }
    )*};
}
ints!(bool, u32, u64, usize, i64);

macro_rules! stored_numbers {
    ($($ty:ident),*) => {$(
        impl ToInt for outbox::store::$ty {
            fn to_int(self) -> Option<i64> {
                Some(self.encode())
            }
        }
    )*};
}
stored_numbers!(BackfillId, DbTime, Due, Flags, Group, LaneNumber, Location, Position, RosterVersion, Seq, Token);

impl<T: ToInt> From<T> for Value {
    fn from(value: T) -> Self {
        Self::Int(value.to_int())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(Some(text.into()))
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(Some(text))
    }
}

impl Column {
    pub fn of_ints(values: impl IntoIterator<Item = impl ToInt>) -> Self {
        Self::Ints(values.into_iter().map(ToInt::to_int).collect())
    }

    fn len(&self) -> usize {
        match self {
            Self::Ints(values) => values.len(),
            Self::Texts(values) => values.len(),
            Self::Bytes(values) => values.len(),
        }
    }

    /// Takes the values out, one for each row.
    pub fn into_values(self) -> Vec<Value> {
        match self {
            Self::Ints(values) => values.into_iter().map(Value::Int).collect(),
            Self::Texts(values) => values.into_iter().map(Value::Text).collect(),
            Self::Bytes(values) => values.into_iter().map(Value::Bytes).collect(),
        }
    }

    fn split_off(&mut self, at: usize) -> Self {
        match self {
            Self::Ints(values) => Self::Ints(values.split_off(at)),
            Self::Texts(values) => Self::Texts(values.split_off(at)),
            Self::Bytes(values) => Self::Bytes(values.split_off(at)),
        }
    }

    /// About how many bytes a row's value takes in JSON.
    fn width(&self, row: usize) -> usize {
        let text = if let Self::Texts(values) = self { values.get(row).and_then(Option::as_deref) } else { None };
        26 + text.map_or(0, str::len)
    }
}

/// Rows to join against, by column.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    pub rows: usize,
    pub columns: Vec<(&'static str, Column)>,
}

impl Batch {
    pub fn int(self, name: &'static str, values: impl IntoIterator<Item = impl ToInt>) -> Self {
        self.with(name, Column::of_ints(values))
    }

    pub fn text<V: Into<Option<String>>>(self, name: &'static str, values: impl IntoIterator<Item = V>) -> Self {
        self.with(name, Column::Texts(values.into_iter().map(V::into).collect()))
    }

    /// Only for inserts.
    pub fn bytes(self, name: &'static str, values: impl IntoIterator<Item = Option<Vec<u8>>>) -> Self {
        self.with(name, Column::Bytes(values.into_iter().collect()))
    }

    fn with(mut self, name: &'static str, column: Column) -> Self {
        debug_assert!(self.columns.is_empty() || column.len() == self.rows, "{name} has another length");
        self.rows = column.len();
        self.columns.push((name, column));
        self
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.columns.iter().map(|(name, _)| *name).collect()
    }

    /// Takes off the rows that would not fit in one packet.
    pub(super) fn split_off(&mut self) -> Option<Self> {
        const MOST_BYTES: usize = 2 << 20;
        let widths = (0..self.rows).map(|row| self.columns.iter().map(|(_, column)| column.width(row)).sum());
        let at = fitting(widths, MOST_BYTES);
        if at == self.rows {
            return None;
        }
        let columns = self.columns.iter_mut().map(|(name, column)| (*name, column.split_off(at))).collect();
        Some(Self { rows: std::mem::replace(&mut self.rows, at) - at, columns })
    }

    /// An array of objects whose keys are the columns' numbers. A null is left out: MariaDB would read it as text.
    #[cfg(any(feature = "mysql", feature = "sqlite"))]
    pub fn to_json(&self) -> String {
        use std::fmt::Write;
        let mut json = String::from("[");
        for row in 0..self.rows {
            json.push_str(if row == 0 { "{" } else { ",{" });
            for (index, (_, column)) in self.columns.iter().enumerate() {
                let value: serde_json::Value = match column {
                    Column::Ints(values) => values.get(row).copied().flatten().into(),
                    Column::Texts(values) => values.get(row).and_then(Option::as_deref).into(),
                    Column::Bytes(_) => serde_json::Value::Null,
                };
                if !value.is_null() {
                    let comma = if json.ends_with('{') { "" } else { "," };
                    let _ = write!(json, "{comma}\"c{index}\":{value}");
                }
            }
            json.push('}');
        }
        json + "]"
    }
}
