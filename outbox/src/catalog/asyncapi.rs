use serde_json::{Value, json};

use super::{Catalog, EventEntry};

impl Catalog {
    /// An AsyncAPI 3 document. Each topic is a channel, and each domain event one without an address. Each handler is
    /// a `receive` operation and each integration event a `send`.
    pub fn asyncapi(&self, title: &str, version: &str) -> Value {
        let mut document = json!({ "asyncapi": "3.0.0", "info": { "title": title, "version": version } });
        for event in &self.events {
            let (name, channel) = (&event.name, channel(event));
            document["channels"][&channel]["address"] = json!(event.topic);
            document["channels"][&channel]["messages"][name] =
                json!({ "$ref": format!("#/components/messages/{name}") });
            let mut message = json!({ "name": name, "contentType": event.content_type, "x-key": event.key });
            if let Some(shape) = &event.shape {
                let (mut schema, place) = (shape.writes.clone(), format!("#/components/schemas/{name}"));
                rebase(&mut schema, &place);
                if let Some(description) = schema.get("description") {
                    message["description"] = description.clone();
                }
                (message["payload"], document["components"]["schemas"][name]) = (json!({ "$ref": place }), schema);
            }
            document["components"]["messages"][name] = message;
            if event.topic.is_some() {
                document["operations"][format!("send.{name}")] = operation("send", event);
            }
        }
        for handler in &self.handlers {
            for event in self.events.iter().filter(|event| handler.takes.contains(&event.name)) {
                let mut operation = operation("receive", event);
                (operation["title"], operation["tags"]) =
                    (json!(handler.name), json!([{ "name": handler.subscriber }]));
                operation["x-returns"] = json!(handler.returns);
                document["operations"][format!("{}.{}.{}", handler.subscriber, handler.name, event.name)] = operation;
            }
        }
        document
    }
}

/// A topic may have `/` and `:`, which a reference would have to escape.
fn channel(event: &EventEntry) -> String {
    event
        .topic
        .as_ref()
        .map_or_else(|| event.name.clone(), |topic| topic.replace('/', "_slash_").replace(':', "_colon_"))
}

fn operation(action: &str, event: &EventEntry) -> Value {
    let channel = format!("#/channels/{}", channel(event));
    json!({ "action": action, "channel": { "$ref": channel }, "messages": [{ "$ref": format!("{channel}/messages/{}", event.name) }] })
}

/// Points a schema's references at its place in the document.
fn rebase(schema: &mut Value, place: &str) {
    match schema {
        Value::Object(fields) => {
            if let Some(Value::String(target)) = fields.get_mut("$ref") {
                *target = target.replacen('#', place, 1);
            }
            fields.values_mut().for_each(|value| rebase(value, place));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rebase(item, place)),
        _ => {}
    }
}
