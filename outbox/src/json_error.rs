//! Says why JSON could not be read, without any of its values. Errors go to logs and dead letters, and a payload may
//! hold personal data or a secret.

use serde::de::DeserializeOwned;
use serde_json::error::Category;
use serde_path_to_error::Segment;

/// Reads JSON. An error names the field's path and what was expected there.
pub fn from_slice<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    // Following the path costs time, so that is done only after a failure.
    serde_json::from_slice(json).map_err(|error| {
        let reason = without_values(&error);
        match safe_path::<T>(json) {
            Some(path) if error.classify() == Category::Data && !path.is_empty() => format!("at {path}: {reason}"),
            _ => reason,
        }
    })
}

/// Keeps only those parts of serde's text that come from the program's types.
pub fn without_values(error: &serde_json::Error) -> String {
    let text = error.to_string();
    if error.classify() != Category::Data || text.starts_with("missing field") || text.starts_with("duplicate field") {
        return text;
    }
    let mistakes = ["invalid type", "invalid value", "invalid length", "unknown variant", "unknown field"];
    match (mistakes.iter().find(|mistake| text.starts_with(*mistake)), text.rsplit_once(", expected ")) {
        (Some(mistake), Some((_, expected))) if !text.contains("`, there are no ") => {
            format!("{mistake}, expected {expected}")
        }
        // A hand-written `Deserialize` may have put anything in its text.
        _ => format!("its type refuses the value at line {} column {}", error.line(), error.column()),
    }
}

fn path<T: DeserializeOwned>(json: &[u8]) -> Option<Vec<Segment>> {
    let error = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json)).err()?;
    Some(error.path().iter().cloned().collect())
}

/// The path to the error, with `*` for each key of a map, since those are data too.
fn safe_path<T: DeserializeOwned>(json: &[u8]) -> Option<String> {
    let mut text = String::new();
    for (depth, segment) in path::<T>(json)?.iter().enumerate() {
        let name = match segment {
            Segment::Seq { index } => {
                text += &format!("[{index}]");
                continue;
            }
            Segment::Map { key } if is_field::<T>(json, depth, key) => key,
            Segment::Enum { variant } => variant,
            Segment::Map { .. } | Segment::Unknown => "*",
        };
        text.extend([if text.is_empty() { "" } else { "." }, name]);
    }
    Some(text)
}

/// A path does not tell a struct's field from a map's key. But if the key is renamed, only a map still fails there.
fn is_field<T: DeserializeOwned>(json: &[u8], depth: usize, key: &str) -> bool {
    let is_name = key.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let (json, quoted, renamed) = (String::from_utf8_lossy(json), format!("\"{key}\""), format!("{key}_"));
    if !is_name || !json.contains(&quoted) {
        return false;
    }
    let changed = json.replace(&quoted, &format!("\"{renamed}\""));
    let error = serde_json::from_str::<T>(&changed).err();
    let is_unknown_field = |error: &serde_json::Error| error.to_string().starts_with("unknown field");
    let was_unknown_field = serde_json::from_str::<T>(&json).err().is_some_and(|error| is_unknown_field(&error));
    if !was_unknown_field && error.as_ref().is_some_and(is_unknown_field) {
        return true;
    }
    let path = path::<T>(changed.as_bytes()).unwrap_or_default();
    !matches!(path.get(depth), Some(Segment::Map { key }) if *key == renamed)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[derive(Debug, Default, serde::Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Order {
        lines: Vec<Line>,
        by_customer: HashMap<String, u8>,
        id: Option<uuid::Uuid>,
        state: Option<State>,
    }

    #[derive(Debug, serde::Deserialize)]
    #[expect(dead_code, reason = "only its errors are read")]
    struct Line {
        cents: u8,
    }

    #[derive(Debug, serde::Deserialize)]
    enum State {
        Paid,
    }

    #[test]
    fn an_error_has_the_path_and_the_type_but_no_value() {
        for (json, start) in [
            (r#"{"lines":[{"cents":1},{"cents":"secret"}]}"#, "at lines[1].cents: invalid type, expected u8"),
            (r#"{"lines":[{"cents":"a, expected secret"}]}"#, "at lines[0].cents: invalid type, expected u8"),
            (r#"{"lines":[{"cents":4111}]}"#, "at lines[0].cents: invalid value, expected u8"),
            (r#"{"lines":[{}]}"#, "at lines[0]: missing field `cents`"),
            (r#"{"by_customer":{"secret":-4111}}"#, "at by_customer.*: invalid value, expected u8"),
            (r#"{"by_customer":{"secret@example.com":true}}"#, "at by_customer.*: invalid type, expected u8"),
            (r#"{"id":"secret"}"#, "at id: its type refuses the value"),
            (r#"{"state":"secret"}"#, "at state: unknown variant, expected `Paid`"),
            (r#"{"secret":1}"#, "at *: unknown field, expected one of"),
            (r#""secret""#, "invalid type, expected struct Order"),
            (r#"{"id":secret}"#, "expected value at line 1"),
        ] {
            let error = from_slice::<Order>(json.as_bytes()).unwrap_err();
            assert!(
                error.starts_with(start) && !error.contains("secret") && !error.contains("4111"),
                "{json}: {error}"
            );
        }
    }
}
