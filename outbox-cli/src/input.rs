//! Values as people type them.

use std::{net::SocketAddr, time::Duration};

use outbox::Uuid;

pub fn duration(text: &str) -> Result<Duration, String> {
    let (text, hint) = (text.trim(), "write a duration such as 500ms, 30s, 5m, 2h or 7d");
    let is_iso = text.starts_with(['P', 'p']);
    if !is_iso && text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("`M` could be minutes or months: {hint}"));
    }
    let span: jiff::Span = match text.parse::<f64>() {
        Ok(0.0) => return Ok(Duration::ZERO),
        Ok(_) => return Err(format!("it has no unit: {hint}")),
        Err(_) => text.to_lowercase().parse().map_err(|_| hint)?,
    };
    let length = span
        .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
        .map_err(|_| format!("months and years vary in length: {hint}"))?;
    length.try_into().map_err(|_| format!("it is negative: {hint}"))
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_many_spellings() {
        for text in ["36h", " 36 H ", "1d 12h", "1 Day, 12 Hours", "P1DT12H", "2160min", "36:00:00", "35.5h"] {
            let expected = if text == "35.5h" { 35 * 3600 + 1800 } else { 36 * 3600 };
            assert_eq!(duration(text), Ok(Duration::from_secs(expected)), "{text}");
        }
        for (text, cause) in
            [("6M", "minutes or months"), ("30", "no unit"), ("1 month", "vary"), ("-1s", "negative"), ("", "write")]
        {
            assert!(duration(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
