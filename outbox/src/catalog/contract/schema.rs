//! A JSON Schema as a plain list of alternatives, however it was spelled.

use serde_json::{Value, json};

pub static ANYTHING: Value = Value::Bool(true);

/// Each has a `const` or one `type`, or else allows anything. `root` is what references point into.
pub fn alternatives(schema: &Value, root: &Value) -> Vec<Value> {
    expand(schema, root, 0)
}

fn expand(schema: &Value, root: &Value, depth: usize) -> Vec<Value> {
    let Some(mut rest) = schema.as_object().cloned().filter(|_| depth < 32) else {
        return Vec::from_iter((*schema == true).then(|| json!({})));
    };
    let list = |value: Option<Value>| value.and_then(|value| value.as_array().cloned());
    let target = rest.remove("$ref").and_then(|to| root.pointer(to.as_str()?.strip_prefix('#')?).cloned());
    // All of the outer lists must hold, and any of an inner one.
    let mut demands: Vec<_> =
        target.into_iter().chain(list(rest.remove("allOf")).unwrap_or_default()).map(|one| vec![one]).collect();
    demands.extend(["anyOf", "oneOf"].into_iter().filter_map(|word| list(rest.remove(word))));
    if let Some(values) = list(rest.remove("enum")) {
        rest.remove("type");
        demands.push(values.into_iter().map(|value| json!({ "const": value })).collect());
    } else if let Some(types) = list(rest.get("type").cloned()) {
        demands.push(types.into_iter().map(|one| json!({ "type": one })).collect());
    }
    rest.remove("definitions");
    demands.into_iter().fold(vec![rest.into()], |so_far, choices| {
        let choices: Vec<_> = choices.iter().flat_map(|choice| expand(choice, root, depth + 1)).collect();
        so_far.iter().flat_map(|base| choices.iter().map(|choice| merged(base, choice))).collect()
    })
}

fn merged(base: &Value, more: &Value) -> Value {
    let mut merged = base.clone();
    for (word, value) in more.as_object().into_iter().flatten() {
        match (&mut merged[word], value) {
            (Value::Object(ours), Value::Object(theirs)) if word == "properties" => ours.extend(theirs.clone()),
            (Value::Array(ours), Value::Array(theirs)) if word == "required" => ours.extend(theirs.clone()),
            (ours, _) => *ours = value.clone(),
        }
    }
    merged
}

pub fn kind(alternative: &Value) -> &str {
    match alternative.get("const") {
        Some(Value::Null) => "null",
        Some(Value::String(_)) => "string",
        Some(Value::Bool(_)) => "boolean",
        Some(_) => "integer",
        None => alternative["type"].as_str().unwrap_or("anything"),
    }
}

pub fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object["properties"].as_object().into_iter().flatten()
}

pub fn requires(object: &Value, field: &str) -> bool {
    object["required"].as_array().is_some_and(|names| names.iter().any(|name| name == field))
}

/// The schema of a map's values.
pub fn entries(object: &Value) -> Option<&Value> {
    let by_pattern = object["patternProperties"].as_object().and_then(|patterns| patterns.values().next());
    by_pattern.or(object.get("additionalProperties")).filter(|schema| **schema != false)
}

/// The least and the greatest integer, as far as JSON numbers here go.
pub fn range(integer: &Value) -> (i128, i128) {
    let format = integer["format"].as_str().unwrap_or("int128");
    let (is_unsigned, bits) = (
        format.starts_with('u'),
        format.trim_start_matches(char::is_alphabetic).parse().unwrap_or(64_u32).clamp(1, 100),
    );
    let (least, most) = if is_unsigned { (0, (1 << bits) - 1) } else { (-(1 << (bits - 1)), (1 << (bits - 1)) - 1) };
    let bound = |word| {
        integer.get("const").or(integer.get(word)).and_then(Value::as_number).and_then(|number| number.as_i128())
    };
    (bound("minimum").unwrap_or(least), bound("maximum").unwrap_or(most))
}
