//! Messages as AMQP 1.0 carries them.

use fe2o3_amqp::types::{
    messaging::{self, ApplicationProperties, Body, Data, Header, MessageId, Properties},
    primitives::{Binary, SimpleValue, Symbol, Value},
};
use outbox::{Failure, Message, Uuid};

use crate::{
    Record,
    cloudevent::{Binding, CONTENT_TYPE},
    record,
    sending::{deduplication_id, group_of},
};

/// Service Bus's limits for one property, and for all together.
const LARGEST_PROPERTY: usize = 32 << 10;
const LARGEST_PROPERTIES: usize = 64 << 10;

pub fn encode(message: &Message, source: &str) -> Result<messaging::Message<Data>, Failure> {
    let mut headers = Binding::AMQP.encode(message, source);
    headers.retain(|(name, _)| name != CONTENT_TYPE);
    let sizes = || headers.iter().map(|(name, value)| name.len() + value.len());
    if sizes().any(|size| size > LARGEST_PROPERTY) || sizes().sum::<usize>() > LARGEST_PROPERTIES {
        return Err(Failure::permanent("its headers are over Service Bus's limits of 32 KiB each and 64 KiB in all"));
    }
    if !message.content_type().is_ascii() {
        return Err(Failure::permanent("its content type is not ASCII, as AMQP requires"));
    }
    let properties = Properties {
        message_id: Some(MessageId::String(deduplication_id(message, source))),
        subject: Some(message.name().into()),
        content_type: Some(Symbol::new(message.content_type())),
        group_id: Some(group_of(message)),
        ..Properties::default()
    };
    let headers = headers.into_iter().map(|(name, value)| (name, SimpleValue::String(value))).collect();
    Ok(messaging::Message::builder()
        .header(Header { durable: true, ..Header::default() })
        .properties(properties)
        .application_properties(ApplicationProperties(headers))
        .data(Binary::from(message.payload()))
        .build())
}

pub fn decode(entity: &str, message: messaging::Message<Body<Value>>) -> Record {
    let properties = message.properties.unwrap_or_default();
    let headers = message.application_properties.unwrap_or_default().0.into_iter();
    let headers = headers.filter_map(|(name, value)| Some((name, text(value)?)));
    let content_type = properties.content_type.map(|ty| (CONTENT_TYPE.to_owned(), ty.0.into_bytes()));
    let payload = match message.body {
        Body::Data(parts) => parts.into_iter().flat_map(|part| part.0.into_vec()).collect(),
        Body::Value(value) => match value.0 {
            Value::String(text) => text.into_bytes(),
            Value::Binary(bytes) => bytes.into_vec(),
            Value::Null => Vec::new(),
            other => format!("{other:?}").into_bytes(),
        },
        Body::Sequence(parts) => format!("{parts:?}").into_bytes(),
        Body::Empty => Vec::new(),
    };
    let id = match properties.message_id {
        Some(MessageId::String(id)) if !id.is_empty() => id,
        Some(MessageId::Uuid(id)) => Uuid::from_bytes(id.into_inner()).to_string(),
        Some(MessageId::Ulong(id)) => id.to_string(),
        Some(MessageId::Binary(id)) if !id.is_empty() => crate::sending::digest(id),
        _ => Uuid::now_v7().to_string(),
    };
    let mut record = Record::new(headers.chain(content_type), payload);
    // One of ours names its key, if it has one. Its session may be a hash of that, or its id.
    let is_ours = record.header("cloudevents_sequence").is_some();
    record.key = if is_ours { None } else { properties.group_id };
    Record { source: format!("service-bus:{entity}"), id, topic: entity.into(), ..record }
}

fn text(value: SimpleValue) -> Option<Vec<u8>> {
    Some(match value {
        SimpleValue::String(text) | SimpleValue::Symbol(Symbol(text)) => text.into(),
        SimpleValue::Binary(bytes) => bytes.into_vec(),
        SimpleValue::Bool(flag) => flag.to_string().into(),
        SimpleValue::Int(number) => number.to_string().into(),
        SimpleValue::Long(number) => number.to_string().into(),
        SimpleValue::Uint(number) => number.to_string().into(),
        SimpleValue::Ulong(number) => number.to_string().into(),
        SimpleValue::Uuid(id) => Uuid::from_bytes(id.into_inner()).to_string().into(),
        SimpleValue::Timestamp(time) => record::time(time.milliseconds().try_into().ok()?)?.into(),
        _ => return None,
    })
}
