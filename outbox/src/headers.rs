use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::json_error;

/// Text that travels with a message: a tenant, a correlation id, trace context.
///
/// Names ignore letter case and surrounding spaces. A name has up to 128 ASCII letters, digits, `-`, `_` and `.`; a
/// value up to 8 KiB; all together up to 32 KiB. `enqueue` refuses others.
///
/// ```
/// let headers = outbox::Headers::from([("Tenant", "acme")]);
/// assert_eq!(headers.get("tenant"), Some("acme"));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[serde(transparent)]
pub struct Headers(BTreeMap<String, String>);

impl Headers {
    /// The header in which an event that a handler returned names the id of the message that it handled.
    pub const CAUSATION_ID: &str = "causationid";

    /// The header that counts the returned events between a message and its first cause. It is left out where that
    /// count is 1, and a delayed event starts it anew.
    pub const CAUSATION_DEPTH: &str = "causationdepth";

    /// No headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces a header.
    pub fn insert(&mut self, name: impl AsRef<str>, value: impl Into<String>) {
        self.0.insert(normal(name.as_ref()), value.into());
    }

    /// As [`insert`](Self::insert), for chaining.
    #[must_use]
    pub fn with(mut self, name: impl AsRef<str>, value: impl Into<String>) -> Self {
        self.insert(name, value);
        self
    }

    /// A header's value.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(&normal(name)).map(String::as_str)
    }

    /// Every header, by lower-case name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds those of `defaults` that are not set here.
    #[doc(hidden)]
    pub fn inherit(&mut self, defaults: &Self) {
        for (name, value) in &defaults.0 {
            self.0.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }

    /// Reads a JSON object. Producers in other languages write numbers and booleans too; those keep their spelling.
    #[doc(hidden)]
    pub fn from_json(json: &[u8]) -> Result<Self, String> {
        // Other languages write "no headers" in these ways too. PHP encodes an empty map as an array.
        if matches!(json.trim_ascii(), b"" | b"[]" | b"\"\"") {
            return Ok(Self::new());
        }
        let invalid = |error| format!("the headers are not a JSON object: {}", json_error::without_values(&error));
        let fields: Option<BTreeMap<String, &RawValue>> = serde_json::from_slice(json).map_err(invalid)?;
        let mut headers = Self::new();
        for (name, value) in fields.into_iter().flatten() {
            match value.get() {
                "null" => {}
                text if text.starts_with('"') => {
                    headers.insert(name, serde_json::from_str::<String>(text).map_err(invalid)?)
                }
                other => headers.insert(name, other),
            }
        }
        Ok(headers)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let mut total = 0;
        for (name, value) in self.iter() {
            let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
            if name.is_empty() || name.len() > 128 || !name.bytes().all(legal) {
                let shown = &name[..name.floor_char_boundary(40)];
                return Err(format!(
                    "the header name {shown:?} is not 1 to 128 ASCII letters, digits, `-`, `_` or `.`"
                ));
            }
            if value.len() > 8 << 10 {
                return Err(format!("the header {name} has {} bytes; the limit is 8192", value.len()));
            }
            total += name.len() + value.len();
        }
        if total > 32 << 10 { Err(format!("the headers have {total} bytes; the limit is 32768")) } else { Ok(()) }
    }
}

fn normal(name: &str) -> String {
    name.trim().to_ascii_lowercase()
}

impl<N: AsRef<str>, V: Into<String>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        pairs.into_iter().fold(Self::new(), |headers, (name, value)| headers.with(name, value))
    }
}

impl<N: AsRef<str>, V: Into<String>, const LEN: usize> From<[(N, V); LEN]> for Headers {
    fn from(pairs: [(N, V); LEN]) -> Self {
        pairs.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_values_keep_their_spelling() {
        let headers = Headers::from_json(br#"{" N ": 18446744073709551616, "ok": true, "gone": null, "s": "a\"b"}"#);
        assert_eq!(headers, Ok([("n", "18446744073709551616"), ("ok", "true"), ("s", "a\"b")].into()));
        for empty in ["null", "", " ", "{}", "[]", "\"\""] {
            assert_eq!(Headers::from_json(empty.as_bytes()), Ok(Headers::new()), "{empty}");
        }
        assert!(!Headers::from_json(br#""secret""#).unwrap_err().contains("secret"));
        assert!(Headers::from_json(b"[1]").unwrap_err().contains("not a JSON object"));
    }
}
