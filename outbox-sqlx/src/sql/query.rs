//! Statements as the rest of the crate writes them.
//!
//! In a template, `$1` is a bound value, `@lanes` a table, `@now` the database's clock in microseconds, `@base` the
//! name that indexes start with, and `@batch` a table `b` of the rows given to [`Query::batch`].

use std::borrow::Cow;

use super::{Dialect, Names};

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

macro_rules! values {
    ($($ty:ty: $value:ident => $made:expr;)*) => {$(
        impl From<$ty> for Value {
            fn from($value: $ty) -> Self {
                $made
            }
        }
    )*};
}

values! {
    i64: value => Self::Int(Some(value));
    Option<i64>: value => Self::Int(value);
    usize: value => Self::Int(Some(value.try_into().unwrap_or(i64::MAX)));
    &str: value => Self::Text(Some(value.into()));
    String: value => Self::Text(Some(value));
}

impl Column {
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

/// Rows to join against, by column. Its columns are added from the same items.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    pub rows: usize,
    pub columns: Vec<(&'static str, Column)>,
}

impl Batch {
    pub fn int<V: Into<Option<i64>>>(self, name: &'static str, values: impl IntoIterator<Item = V>) -> Self {
        let values: Vec<_> = values.into_iter().map(V::into).collect();
        self.with(name, values.len(), Column::Ints(values))
    }

    pub fn text<V: Into<Option<String>>>(self, name: &'static str, values: impl IntoIterator<Item = V>) -> Self {
        let values: Vec<_> = values.into_iter().map(V::into).collect();
        self.with(name, values.len(), Column::Texts(values))
    }

    /// Only for inserts.
    pub fn bytes(self, name: &'static str, values: impl IntoIterator<Item = Option<Vec<u8>>>) -> Self {
        let values: Vec<_> = values.into_iter().collect();
        self.with(name, values.len(), Column::Bytes(values))
    }

    fn with(mut self, name: &'static str, rows: usize, column: Column) -> Self {
        self.rows = rows;
        self.columns.push((name, column));
        self
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.columns.iter().map(|(name, _)| *name).collect()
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

#[derive(Debug, Clone)]
pub struct Query {
    template: Cow<'static, str>,
    values: Vec<Value>,
    batch: Option<Batch>,
    /// Whether to keep it prepared, if that is not for the connection to decide.
    pub(super) prepared: Option<bool>,
}

/// SQL with its arguments, ready to send.
#[derive(Debug, Default)]
pub struct Statement {
    pub sql: String,
    pub values: Vec<Value>,
    pub prepared: bool,
}

impl Query {
    pub fn new(template: impl Into<Cow<'static, str>>) -> Self {
        Self { template: template.into(), values: Vec::new(), batch: None, prepared: None }
    }

    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    pub fn bind_all(mut self, values: impl IntoIterator<Item = Value>) -> Self {
        self.values.extend(values);
        self
    }

    pub fn batch(self, batch: Batch) -> Self {
        Self { batch: Some(batch), ..self }
    }

    pub fn prepared(self, prepared: bool) -> Self {
        Self { prepared: Some(prepared), ..self }
    }

    /// Whether it would touch no row.
    pub fn is_idle(&self) -> bool {
        self.batch.as_ref().is_some_and(|batch| batch.rows == 0)
    }

    /// Takes off the end of a batch that is too large for one packet, as a query of its own.
    pub(super) fn split_off(&mut self) -> Option<Self> {
        const MOST_BYTES: usize = 2 << 20;
        let (batch, mut bytes) = (self.batch.as_mut()?, 0);
        let at = (1..batch.rows).find(|row| {
            bytes += batch.columns.iter().map(|(_, column)| column.width(row - 1)).sum::<usize>();
            bytes > MOST_BYTES
        })?;
        let columns = batch.columns.iter_mut().map(|(name, column)| (*name, column.split_off(at))).collect();
        let rest = Batch { rows: std::mem::replace(&mut batch.rows, at) - at, columns };
        Some(Self { template: self.template.clone(), values: self.values.clone(), batch: Some(rest), ..*self })
    }

    pub fn render(mut self, dialect: &dyn Dialect, names: &Names, out: &mut Statement) {
        let (mut rest, mut numbers) = (&*self.template, vec![None; self.values.len()]);
        out.sql.reserve(2 * rest.len());
        while let Some((text, marked)) = rest.find(['$', '@']).map(|at| rest.split_at(at)) {
            out.sql.push_str(text);
            let (sign, marked) = marked.split_at(1);
            let (word, after) =
                marked.split_at(marked.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(marked.len()));
            let index = word.parse::<usize>().map_or(usize::MAX, |number| number.wrapping_sub(1));
            match (sign, word, self.values.get(index).zip(numbers.get_mut(index))) {
                // Numbered placeholders let a value be sent once.
                ("$", _, Some((_, Some(number)))) if dialect.combines() => dialect.placeholder(*number, &mut out.sql),
                ("$", _, Some((value, number))) => {
                    out.push(dialect, value.clone());
                    *number = Some(out.values.len());
                }
                ("@", "now", _) => out.sql.push_str(dialect.now()),
                ("@", "base", _) => out.sql.push_str(&names.base()),
                ("@", "batch", _) => dialect.batch(self.batch.take().unwrap_or_default(), out),
                ("@", "letters", _) => names.write(&mut out.sql, dialect.quote(), "dead_letters"),
                ("@", table, _) => names.write(&mut out.sql, dialect.quote(), table),
                _ => out.sql.extend([sign, word]),
            }
            rest = after;
        }
        out.sql.push_str(rest);
    }
}

impl Statement {
    /// Appends a placeholder for `value`.
    pub fn push(&mut self, dialect: &dyn Dialect, value: Value) {
        self.values.push(value);
        dialect.placeholder(self.values.len(), &mut self.sql);
    }
}
