//! CloudEvents 1.0: binary mode out, binary and structured mode in.
//!
//! | attribute | holds |
//! |---|---|
//! | `id`, `type`, `time` | the message's id, its versioned name, and when it was enqueued |
//! | `source` | the publisher's `source` |
//! | `partitionkey` | the key |
//! | `sequence` | the position, padded to 20 digits |
//! | a header's name | that header, if it is a valid extension: `traceparent`, `causationid`, `tenant` |
//! | `outboxheaders` | the other headers, as a JSON object |
//!
//! ```
//! use outbox::Message;
//! use outbox_brokers::{Record, cloudevent::Binding};
//!
//! let message = Message::new("orders.placed.v1", "{}").with_key("order 7");
//! let headers = Binding::HTTP.encode(&message, "orders");
//! assert!(headers.contains(&("ce-partitionkey".into(), "order%207".into())));
//!
//! let incoming = Binding::HTTP.decode(&Record::new(headers, message.payload()))?.expect("it is a CloudEvent");
//! assert_eq!((incoming.id, incoming.key), (message.id().to_string(), Some("order 7".into())));
//! # Ok::<_, outbox::BoxError>(())
//! ```

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use outbox::{BoxError, Headers, Incoming, Message};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::value::RawValue;

use crate::Record;

pub(crate) const CONTENT_TYPE: &str = "content-type";
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
/// Attributes that are not headers.
const OURS: [&str; 10] = [
    "specversion",
    "id",
    "source",
    "type",
    "time",
    "datacontenttype",
    "data",
    "partitionkey",
    "sequence",
    "outboxheaders",
];
/// Also sent without a prefix, where tracing tools look for them.
const TRACE: [&str; 2] = ["traceparent", "tracestate"];

/// How a protocol spells the attributes as headers.
#[derive(Debug, Clone, Copy)]
pub struct Binding {
    prefix: &'static str,
    percent_encodes: bool,
    /// Whether the protocol has a `content-type` of its own.
    has_content_type: bool,
}

impl Binding {
    /// `ce-`, percent-encoded.
    pub const HTTP: Self = Self { prefix: "ce-", percent_encodes: true, has_content_type: true };
    /// As HTTP, with the content type in `ce-datacontenttype`.
    pub const NATS: Self = Self { has_content_type: false, ..Self::HTTP };
    /// `ce_`. Redis Streams, which have no binding of their own, use it too.
    pub const KAFKA: Self = Self { prefix: "ce_", percent_encodes: false, has_content_type: true };
    /// `cloudEvents_`.
    pub const AMQP: Self = Self { prefix: "cloudEvents_", ..Self::KAFKA };

    /// The headers to send with the message's payload.
    pub fn encode(self, message: &Message, source: &str) -> Vec<(String, String)> {
        let is_extension = |(name, value): &(&str, &str)| {
            let is_name =
                name.len() <= 20 && name.bytes().all(|byte| byte.is_ascii_alphanumeric()) && !OURS.contains(name);
            is_name && !name.is_empty() && !value.is_empty() && !value.contains(char::is_control)
        };
        let (extensions, others): (Vec<_>, Vec<_>) = message.headers().iter().partition(is_extension);
        let attributes = [
            ("specversion", Some("1.0".into())),
            ("id", Some(message.id().to_string())),
            ("source", Some(source.into())),
            ("type", Some(message.name().into())),
            ("time", Some(humantime::format_rfc3339_micros(message.created_at()).to_string())),
            ("datacontenttype", (!self.has_content_type).then(|| message.content_type().into())),
            ("partitionkey", message.key().map(String::from)),
            ("sequence", Some(format!("{:020}", message.position()))),
            ("outboxheaders", (!others.is_empty()).then(|| serde_json::Value::from_iter(others).to_string())),
        ];
        let header = |name: &str, value: &str| {
            let value =
                if self.percent_encodes { utf8_percent_encode(value, ESCAPED).to_string() } else { value.into() };
            (format!("{}{name}", self.prefix), value)
        };
        let trace = extensions.iter().filter(|(name, value)| TRACE.contains(name) && value.is_ascii()).copied();
        let plain = trace.chain(self.has_content_type.then(|| (CONTENT_TYPE, message.content_type())));
        (attributes.iter().filter_map(|(name, value)| Some(header(name, value.as_ref()?))))
            .chain(extensions.iter().map(|(name, value)| header(name, value)))
            .chain(plain.map(|(name, value)| (name.into(), value.into())))
            .collect()
    }

    /// Reads a record. `None` if it does not claim to be a CloudEvent; an error if it does, and is none.
    pub fn decode(self, record: &Record) -> Result<Option<Incoming>, BoxError> {
        let (mut attributes, content_type) = (self.attributes(record), record.header(CONTENT_TYPE));
        let says_structured =
            content_type.is_some_and(|ty| ty.to_ascii_lowercase().starts_with("application/cloudevents"));
        let payload = if attributes.contains_key("specversion") && !says_structured {
            attributes.extend(content_type.map(|ty| ("datacontenttype".into(), ty.into())));
            record.payload.clone()
        } else {
            // On NATS, structured mode needs no header.
            match serde_json::from_slice::<BTreeMap<String, &RawValue>>(&record.payload) {
                Ok(fields) if says_structured || fields.contains_key("specversion") => {
                    structured(fields, &mut attributes)?
                }
                Err(error) if says_structured => {
                    return Err(format!("it is not one CloudEvent in JSON: {error}").into());
                }
                _ => return Ok(None),
            }
        };
        incoming(attributes, record, payload).map(Some)
    }

    /// A record's headers that may be stored. Any other header of a request could be a login.
    pub(crate) fn without_credentials(self, record: &Record) -> impl Iterator<Item = (&str, &[u8])> {
        let is_request = self.percent_encodes && self.has_content_type;
        record.headers().filter(move |(name, _)| !is_request || name.starts_with(self.prefix) || *name == CONTENT_TYPE)
    }

    fn attributes(self, record: &Record) -> BTreeMap<String, String> {
        let prefix = self.prefix.to_ascii_lowercase();
        let attribute = |(name, value): (&str, &[u8])| {
            let name = name.strip_prefix(&prefix).or_else(|| name.strip_prefix("cloudevents:"))?;
            let value = String::from_utf8_lossy(value);
            Some((name.to_owned(), if self.percent_encodes { crate::plain(&value) } else { value.into() }))
        };
        record.headers().filter_map(attribute).collect()
    }
}

/// Takes the attributes out of a JSON envelope, and gives its data byte for byte.
fn structured(
    mut fields: BTreeMap<String, &RawValue>,
    attributes: &mut BTreeMap<String, String>,
) -> Result<Vec<u8>, BoxError> {
    let text = |value: &RawValue| serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
    let data = fields.remove("data");
    fields.retain(|_, value| value.get() != "null");
    *attributes = fields.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), text(value))).collect();
    let is_json = attributes.get("datacontenttype").is_none_or(|ty| ty.to_ascii_lowercase().contains("json"));
    Ok(match (attributes.remove("data_base64"), data) {
        (Some(encoded), _) => {
            BASE64_STANDARD.decode(encoded).map_err(|error| format!("its data_base64 is invalid: {error}"))?
        }
        (None, Some(data)) if is_json => data.get().into(),
        (None, data) => data.map(text).unwrap_or_default().into(),
    })
}

fn incoming(mut attributes: BTreeMap<String, String>, record: &Record, payload: Vec<u8>) -> Result<Incoming, BoxError> {
    let mut required =
        |name| attributes.remove(name).filter(|value| !value.is_empty()).ok_or_else(|| format!("it has no `{name}`"));
    let version = required("specversion")?;
    if version != "1.0" {
        return Err(format!("it is a CloudEvent of version {version:?}, not 1.0").into());
    }
    let mut incoming = Incoming::new(required("source")?, required("id")?, required("type")?, payload);
    incoming.key = attributes.remove("partitionkey").or_else(|| record.key.clone());
    if let Some(content_type) = attributes.remove("datacontenttype").filter(|ty| !ty.is_empty()) {
        incoming.content_type = content_type;
    }
    if let Some(json) = attributes.get("outboxheaders").filter(|json| !json.is_empty()) {
        incoming.headers = Headers::from_json(json.as_bytes())?;
    }
    let extensions =
        attributes.iter().map(|(name, value)| (&**name, &**value)).filter(|(name, _)| !OURS.contains(name));
    let trace = TRACE.into_iter().filter_map(|name| Some((name, record.header(name)?)));
    incoming.headers.inherit(&trace.chain(extensions).collect());
    Ok(incoming)
}
