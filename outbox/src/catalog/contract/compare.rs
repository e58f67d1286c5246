//! Where what one schema writes does not fit what another reads.

use serde_json::Value;

use super::schema::{ANYTHING, alternatives, entries, fields, kind, range, requires};

pub struct Mismatch {
    pub path: String,
    pub problem: String,
    /// A required field is absent.
    pub is_missing: bool,
    /// Reading succeeds, but without this field, which seems to have been renamed.
    pub ignored_field: Option<String>,
}

pub fn mismatches(written: &Value, read: &Value) -> Vec<Mismatch> {
    Comparison { roots: (written, read), open: Vec::new() }.schemas(written, read, "")
}

struct Comparison<'a> {
    roots: (&'a Value, &'a Value),
    /// The pairs being compared, which a recursive type meets again.
    open: Vec<(Value, Value)>,
}

fn mismatch(path: &str, problem: String) -> Mismatch {
    let path = if path.is_empty() { "the payload".into() } else { format!("`{}`", path.trim_start_matches('.')) };
    Mismatch { path, problem, is_missing: false, ignored_field: None }
}

/// What tells an enum's variants apart: a constant, a constant field, or the one field.
fn variant(alternative: &Value) -> Option<String> {
    let constant =
        |schema: &Value| schema.get("const").or(schema["enum"].get(0)).map(|tag| tag.to_string().replace('"', ""));
    let wrapper = || {
        fields(alternative)
            .next()
            .filter(|_| fields(alternative).count() == 1 && alternative["additionalProperties"] == false)
    };
    constant(alternative)
        .or_else(|| fields(alternative).find_map(|(_, field)| field.get("const").and(constant(field))))
        .or_else(|| Some(wrapper()?.0.clone()))
}

fn describe(alternative: &Value) -> String {
    variant(alternative).map_or_else(
        || alternative["format"].as_str().filter(|_| kind(alternative) != "null").unwrap_or(kind(alternative)).into(),
        |name| format!("the variant `{name}`"),
    )
}

impl Comparison<'_> {
    fn schemas(&mut self, written: &Value, read: &Value, path: &str) -> Vec<Mismatch> {
        let pair = (written.clone(), read.clone());
        if self.open.contains(&pair) {
            return Vec::new();
        }
        self.open.push(pair);
        let (readers, mut found) = (alternatives(read, self.roots.1), Vec::new());
        for one in alternatives(written, self.roots.0) {
            let is_alike =
                |reader: &&Value| readers.len() == 1 || variant(reader).is_none() || variant(reader) == variant(&one);
            let closest = readers
                .iter()
                .filter(is_alike)
                .filter_map(|reader| self.alternative(&one, reader, path))
                .min_by_key(Vec::len);
            found.extend(closest.unwrap_or_else(|| {
                let expected: Vec<_> = readers.iter().map(describe).collect();
                vec![mismatch(path, format!("is written as {} and read as {}", describe(&one), expected.join(" or ")))]
            }));
        }
        self.open.pop();
        found
    }

    /// `None` if they are different things altogether.
    fn alternative(&mut self, written: &Value, read: &Value, path: &str) -> Option<Vec<Mismatch>> {
        let keeps = |word| read.get(word).is_none_or(|theirs| written.get(word) == Some(theirs));
        let fits = match (kind(written), kind(read)) {
            (_, "anything") | ("integer", "number") => true,
            _ if !keeps("const") => false,
            ("object", "object") => return Some(self.objects(written, read, path)),
            ("array", "array") if keeps("minItems") && keeps("maxItems") => {
                return Some(self.arrays(written, read, path));
            }
            ("integer", "integer") => range(read).0 <= range(written).0 && range(written).1 <= range(read).1,
            ("string", "string") => ["format", "pattern", "maxLength"].into_iter().all(keeps),
            (ours, theirs) => ours == theirs && ours != "array",
        };
        fits.then(Vec::new)
    }

    fn arrays(&mut self, written: &Value, read: &Value, path: &str) -> Vec<Mismatch> {
        fn item(array: &Value, index: usize) -> &Value {
            array.get("items").map_or(&ANYTHING, |items| items.get(index).unwrap_or(items))
        }
        let length = [written, read].iter().filter_map(|array| array["items"].as_array()).map(Vec::len).max();
        let place = |index| if length.is_some() { format!("{path}[{index}]") } else { format!("{path}[]") };
        (0..length.unwrap_or(1))
            .flat_map(|index| self.schemas(item(written, index), item(read, index), &place(index)))
            .collect()
    }

    fn objects(&mut self, written: &Value, read: &Value, path: &str) -> Vec<Mismatch> {
        let (mut found, at) = (Vec::new(), |field: &str| format!("{path}.{field}"));
        for (field, _) in fields(read).filter(|(field, _)| requires(read, field) && !requires(written, field)) {
            found.push(Mismatch { is_missing: true, ..mismatch(&at(field), "is required and may be absent".into()) });
        }
        for (field, ours) in fields(written) {
            if let Some(theirs) = read["properties"].get(field).or(entries(read)) {
                found.extend(self.schemas(ours, theirs, &at(field)));
            } else if read["additionalProperties"] == false {
                found.push(mismatch(&at(field), "is refused as unknown".into()));
            } else if let Some((other, _)) = fields(read).find(|(other, theirs)| {
                written["properties"].get(other).is_none()
                    && !requires(read, other)
                    && self.schemas(ours, theirs, "").is_empty()
            }) {
                let problem = format!("would be ignored where `{other}` is expected");
                found.push(Mismatch { ignored_field: Some(field.clone()), ..mismatch(&at(field), problem) });
            }
        }
        if let Some((ours, theirs)) = entries(written).zip(entries(read)) {
            found.extend(self.schemas(ours, theirs, &at("*")));
            let patterns = |map: &Value| {
                map["patternProperties"].as_object().map(|patterns| patterns.keys().cloned().collect::<Vec<_>>())
            };
            if patterns(read).is_some() && patterns(read) != patterns(written) {
                found.push(mismatch(path, "has keys of another type".into()));
            }
        }
        found
    }
}
