//! Payloads that a schema could have written: each variant, each extreme, and each optional field left out.

use serde_json::{Map, Value, json};

use super::schema::{ANYTHING, alternatives, entries, fields, kind, range, requires};

pub fn of(root: &Value) -> Vec<Value> {
    samples(root, root, &[])
}

/// The sample with no field of this name, at any depth.
pub fn without(sample: &Value, field: &str) -> Value {
    match sample {
        Value::Object(all) => {
            all.iter().filter(|(name, _)| *name != field).map(|(name, value)| (name, without(value, field))).collect()
        }
        Value::Array(items) => items.iter().map(|item| without(item, field)).collect(),
        other => other.clone(),
    }
}

/// None where a recursive type meets itself.
fn samples(schema: &Value, root: &Value, open: &[&Value]) -> Vec<Value> {
    if open.contains(&schema) {
        return Vec::new();
    }
    let open = [open, &[schema]].concat();
    let inner = |schema: &Value| samples(schema, root, &open);
    let of_one = |one: &Value| match (one.get("const"), kind(one)) {
        (Some(constant), _) => vec![constant.clone()],
        (_, "null") => vec![Value::Null],
        (_, "boolean") => vec![json!(true), json!(false)],
        (_, "number") => vec![json!(-0.5)],
        // What does not fit 64 bits is tried as a float, which no narrower integer reads either.
        (_, "integer") => {
            <[i128; 2]>::from(range(one)).map(|bound| bound.to_string().parse().unwrap_or_default()).into()
        }
        (_, "string") => vec![text(one).into()],
        (_, "array") => match one["items"].as_array() {
            Some(items) => varied(&items.iter().map(inner).collect::<Vec<_>>()).into_iter().map(Value::from).collect(),
            None => {
                let (least, most) =
                    (one["minItems"].as_u64().unwrap_or(0) as usize, one["maxItems"].as_u64().unwrap_or(3) as usize);
                let full = inner(one.get("items").unwrap_or(&ANYTHING))
                    .into_iter()
                    .map(|item| vec![item; most.min(64).max(least)].into());
                full.chain((least == 0).then(|| json!([]))).collect()
            }
        },
        (_, "object") => objects(one, &inner),
        _ => vec![json!({ "any": [1] }), json!("any"), Value::Null],
    };
    alternatives(schema, root).iter().flat_map(of_one).collect()
}

fn text(string: &Value) -> &str {
    match string["format"].as_str() {
        Some("uuid") => "01890a5d-ac96-774b-bcce-b302099a8057",
        Some("date-time") => "2024-02-29T12:30:00Z",
        Some("date") => "2024-02-29",
        Some("uri") => "https://example.com/",
        _ if string["maxLength"] == 1 => "t",
        _ => string["examples"][0].as_str().unwrap_or("some text"),
    }
}

fn objects(object: &Value, inner: &dyn Fn(&Value) -> Vec<Value>) -> Vec<Value> {
    let key = if object.get("patternProperties").is_some() { "7" } else { "some key" };
    let members: Vec<_> = fields(object)
        .map(|(name, schema)| (&**name, schema))
        .chain(entries(object).map(|schema| (key, schema)))
        .collect();
    let choices = |(name, schema): &(&str, &Value)| {
        inner(schema).into_iter().map(Some).chain((!requires(object, name)).then_some(None)).collect()
    };
    let build = |values: Vec<Option<Value>>| {
        members
            .iter()
            .zip(values)
            .filter_map(|((name, _), value)| Some((name.to_string(), value?)))
            .collect::<Map<_, _>>()
    };
    varied(&members.iter().map(choices).collect::<Vec<_>>()).into_iter().map(|values| build(values).into()).collect()
}

/// The first choice for every part, and then each other choice in turn.
fn varied<T: Clone>(parts: &[Vec<T>]) -> Vec<Vec<T>> {
    let Some(first) = parts.iter().map(|choices| choices.first().cloned()).collect::<Option<Vec<_>>>() else {
        return Vec::new();
    };
    let mut all = vec![first.clone()];
    for (index, choices) in parts.iter().enumerate() {
        all.extend(
            choices
                .iter()
                .skip(1)
                .map(|choice| [&first[..index], std::slice::from_ref(choice), &first[index + 1..]].concat()),
        );
    }
    all
}
