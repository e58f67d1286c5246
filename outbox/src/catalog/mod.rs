//! Catalog.
#[doc(hidden)]
pub struct Shape;
