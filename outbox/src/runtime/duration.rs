//! Durations as people write them.

use std::time::Duration;

/// Reads a duration as [`Settings`](super::Settings) and the command do. The error says what to write.
///
/// ```
/// assert_eq!(outbox::runtime::parse_duration("1 hour, 30 min"), Ok(std::time::Duration::from_secs(5400)));
/// assert!(outbox::runtime::parse_duration("30").unwrap_err().contains("no unit"));
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, String> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_many_spellings() {
        for text in ["36h", " 36 H ", "1d 12h", "1 Day, 12 Hours", "P1DT12H", "2160min", "36:00:00", "35.5h"] {
            let expected = if text == "35.5h" { 35 * 3600 + 1800 } else { 36 * 3600 };
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(expected)), "{text}");
        }
        for (text, cause) in
            [("6M", "minutes or months"), ("30", "no unit"), ("1 month", "vary"), ("-1s", "negative"), ("", "write")]
        {
            assert!(parse_duration(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
