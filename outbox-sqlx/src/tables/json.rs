//! Columns that hold JSON.

use outbox::Error;
use serde::{Serialize, de::DeserializeOwned};

use crate::sql::{Cells, FromCell, Result};

#[derive(Default)]
pub struct Json<T>(pub T);

impl<T: DeserializeOwned> FromCell for Json<T> {
    fn from_cell(cells: &dyn Cells, index: usize) -> Result<Option<Self>> {
        let bytes = cells.bytes(index).map_err(Error::database)?;
        bytes.map(|bytes| serde_json::from_slice(bytes).map(Self).map_err(Error::database)).transpose()
    }
}

/// The toolkit's own types always serialise, since their maps have text keys.
pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// The default is stored as null.
pub fn to_json_unless_default<T: Serialize + Default + PartialEq>(value: &T) -> Option<String> {
    (*value != T::default()).then(|| to_json(value))
}
