//! Values as people type them.

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use outbox::Uuid;
pub use outbox::runtime::parse_duration as duration;

pub fn trimmed<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error: T::Err| error.to_string())
}

pub fn count(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().ok().filter(|&count| count > 0).ok_or("write a whole number from 1 up")
}

pub fn id(text: &str) -> Result<Uuid, &'static str> {
    Uuid::try_parse(text.trim()).map_err(|_| "a message's id is a whole UUID; for a key, use --key")
}

/// `HOST:PORT`, or a port on loopback.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_lowercase().replace("localhost", "127.0.0.1");
    let on_loopback = text.parse().map(|port| ([127, 0, 0, 1], port).into());
    on_loopback.or_else(|_| text.parse()).map_err(|_| "write a port, or an address such as 127.0.0.1:8080")
}

/// Without the spaces and quotes that an environment file may leave, and with its scheme in lower case.
pub fn url(text: &str) -> String {
    let text = text.trim().trim_matches(['"', '\'']);
    let (scheme, rest) = text.split_at(text.find(':').unwrap_or(text.len()));
    scheme.to_lowercase() + rest
}

/// A point in time, which may be relative to the database's clock.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Time {
    Ago(Duration),
    At(SystemTime),
}

pub fn time(text: &str) -> Result<Time, String> {
    let text = text.trim();
    if let Ok(time) =
        text.to_uppercase().replace(" UTC", "Z").replace(" +", "+").replace(" -", "-").parse::<jiff::Timestamp>()
    {
        return time.try_into().map(Time::At).map_err(|error: jiff::Error| error.to_string());
    }
    if let Ok(local) = text.parse::<jiff::civil::DateTime>() {
        return Err(format!("it has no time zone: write {local}Z for UTC, or add an offset such as +02:00"));
    }
    let length = text.len() - if text.to_ascii_lowercase().ends_with(" ago") { " ago".len() } else { 0 };
    duration(&text[..length])
        .map(Time::Ago)
        .map_err(|remedy| format!("{remedy}, or a time such as 2030-01-31T12:00:00Z"))
}

#[derive(Debug, Clone)]
pub struct Header {
    pub name: String,
    pub value: String,
}

/// `NAME=VALUE`, or `NAME: VALUE` as HTTP has it.
pub fn header(text: &str) -> Result<Header, &'static str> {
    let (name, value) =
        text.split_once(['=', ':']).filter(|(name, _)| !name.trim().is_empty()).ok_or("write NAME=VALUE")?;
    Ok(Header { name: name.into(), value: value.trim().into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_many_spellings() {
        let noon = Time::At(SystemTime::UNIX_EPOCH + Duration::from_secs(1_896_091_200));
        for text in [
            "2030-01-31T12:00:00Z",
            " 2030-01-31 12:00z",
            "2030-01-31 14:00:00 +02:00",
            "2030-01-31 12:00 utc",
            "2030-01-31T07:00-05",
        ] {
            assert_eq!(time(text), Ok(noon), "{text}");
        }
        assert_eq!(["1d", "24 Hours AGO"].map(time), [(); 2].map(|()| Ok(Time::Ago(Duration::from_secs(86_400)))));
        for (text, cause) in [
            ("2030-01-31", "no time zone"),
            ("2030-01-31 12:00", "no time zone"),
            ("1", "no unit"),
            ("yesterday", "such as"),
        ] {
            assert!(time(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
