//! What comes out of a statement. A row type declares each column's SQL beside its field, so the two cannot drift apart.

use std::{fmt::Write, sync::Arc};

use outbox::{Error, store::StoredNumber};
use uuid::Uuid;

use super::errors::Result;

/// A driver's row.
pub trait Cells: Send + Sync {
    fn count(&self) -> usize;
    fn int(&self, index: usize) -> sqlx::Result<Option<i64>>;
    fn bytes(&self, index: usize) -> sqlx::Result<Option<&[u8]>>;
}

pub trait FromCell: Sized {
    /// Whether the column is selected as its bytes in UTF-8.
    const IS_SELECTED_AS_BYTES: bool = false;

    /// Gives `None` for null.
    fn from_cell(cells: &dyn Cells, index: usize) -> Result<Option<Self>>;

    /// What a null is read as, if it is allowed.
    fn null() -> Option<Self> {
        None
    }
}

/// Implemented by [`row!`].
pub trait FromRow: Sized {
    fn add_columns(columns: &mut Vec<String>);
    fn read(reader: &mut RowReader<'_>) -> Result<Self>;
}

/// Declares a struct whose fields are columns. A field without SQL is another row type, whose columns come in its place.
macro_rules! row {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_visibility:vis $field:ident: $ty:ty $(= $sql:expr)?,)+
    }) => {
        $(#[$meta])*
        $visibility struct $name {
            $($(#[$field_meta])* $field_visibility $field: $ty,)+
        }

        impl $crate::sql::FromRow for $name {
            fn add_columns(columns: &mut Vec<String>) {
                $($crate::sql::row!(@add columns, $ty $(, $sql)?);)+
            }

            fn read(reader: &mut $crate::sql::RowReader<'_>) -> $crate::sql::Result<Self> {
                Ok(Self { $($field: $crate::sql::row!(@read reader, $field $(, $sql)?),)+ })
            }
        }
    };
    (@add $columns:ident, $ty:ty) => { <$ty as $crate::sql::FromRow>::add_columns($columns) };
    (@add $columns:ident, $ty:ty, $sql:expr) => {
        $columns.push(match <$ty as $crate::sql::FromCell>::IS_SELECTED_AS_BYTES {
            true => format!("@utf8({})", $sql),
            false => String::from($sql),
        })
    };
    (@read $reader:ident, $field:ident) => { $crate::sql::FromRow::read($reader)? };
    (@read $reader:ident, $field:ident, $sql:expr) => { $reader.next(stringify!($field))? };
}
pub(crate) use row;

/// What `@columns` stands for. The columns have names, so that the statement can be a subquery.
pub fn column_list<R: FromRow>() -> String {
    let (mut columns, mut list) = (Vec::new(), String::new());
    R::add_columns(&mut columns);
    for (index, column) in columns.iter().enumerate() {
        let _ = write!(list, "{}{column} AS c{index}", if index == 0 { "" } else { ", " });
    }
    list
}

pub struct RowReader<'a> {
    cells: &'a dyn Cells,
    next: usize,
}

impl<'a> RowReader<'a> {
    pub(super) fn new(cells: &'a dyn Cells) -> Self {
        Self { cells, next: 0 }
    }

    pub fn next<T: FromCell>(&mut self, field: &str) -> Result<T> {
        self.next += 1;
        let value = T::from_cell(self.cells, self.next - 1)?.or_else(T::null);
        value.ok_or_else(|| Error::internal(format!("the column for {field} is null")))
    }
}

/// Any number of repeats of a row type, to the end of the row. The statement lists their columns itself.
impl<R: FromRow> FromRow for Vec<R> {
    fn add_columns(_: &mut Vec<String>) {}

    fn read(reader: &mut RowReader<'_>) -> Result<Self> {
        let mut rows = Vec::new();
        while reader.next < reader.cells.count() {
            rows.push(R::read(reader)?);
        }
        Ok(rows)
    }
}

/// A row type on the side of an outer join. It is missing where its first column, which must be an integer, is null.
impl<R: FromRow> FromRow for Option<R> {
    fn add_columns(columns: &mut Vec<String>) {
        R::add_columns(columns);
    }

    /// It must come last in its row.
    fn read(reader: &mut RowReader<'_>) -> Result<Self> {
        i64::from_cell(reader.cells, reader.next)?.map(|_| R::read(reader)).transpose()
    }
}

impl<T: FromCell> FromCell for Option<T> {
    const IS_SELECTED_AS_BYTES: bool = T::IS_SELECTED_AS_BYTES;

    fn from_cell(cells: &dyn Cells, index: usize) -> Result<Option<Self>> {
        T::from_cell(cells, index).map(Some)
    }

    fn null() -> Option<Self> {
        Some(None)
    }
}

macro_rules! cells {
    ($get:ident: $($ty:ty = $convert:expr;)*) => {$(
        impl FromCell for $ty {
            fn from_cell(cells: &dyn Cells, index: usize) -> Result<Option<Self>> {
                Ok(cells.$get(index).map_err(Error::database)?.map($convert))
            }
        }
    )*};
}

cells! { int:
    i64 = |number| number;
    bool = |number| number != 0;
    u32 = |number| number.clamp(0, u32::MAX.into()) as u32;
    u64 = |number| number.max(0) as u64;
    usize = |number| number.max(0).try_into().unwrap_or(usize::MAX);
    outbox::store::BackfillId = StoredNumber::decode;
    outbox::store::DbTime = StoredNumber::decode;
    outbox::store::Due = StoredNumber::decode;
    outbox::store::Flags = StoredNumber::decode;
    outbox::store::LaneNumber = StoredNumber::decode;
    outbox::store::Location = StoredNumber::decode;
    outbox::store::Position = StoredNumber::decode;
    outbox::store::RosterVersion = StoredNumber::decode;
    outbox::store::Seq = StoredNumber::decode;
    outbox::store::ServerRun = StoredNumber::decode;
    outbox::store::Token = StoredNumber::decode;
}

cells! { bytes:
    Vec<u8> = <[u8]>::to_vec;
    String = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Arc<str> = |bytes| String::from_utf8_lossy(bytes).into();
    // An id is 16 bytes or text. Anything else is read as nil, and such a message gets a new id when it is routed.
    Uuid = |bytes| Uuid::from_slice(bytes).or_else(|_| Uuid::try_parse_ascii(bytes)).unwrap_or_default();
}

/// Text that a producer wrote. Some databases let that be any bytes, which must not fail the whole batch.
pub struct ProducerText {
    pub text: String,
    pub is_utf8: bool,
}

impl FromCell for ProducerText {
    const IS_SELECTED_AS_BYTES: bool = true;

    fn from_cell(cells: &dyn Cells, index: usize) -> Result<Option<Self>> {
        Ok(cells.bytes(index).map_err(Error::database)?.map(|bytes| {
            let text = String::from_utf8_lossy(bytes);
            Self { is_utf8: matches!(text, std::borrow::Cow::Borrowed(_)), text: text.into_owned() }
        }))
    }
}
