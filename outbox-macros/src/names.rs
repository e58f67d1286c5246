//! The rules for names.

use syn::{Error, LitStr, Result};

/// An event's name, which ends in its version.
pub fn event(name: &LitStr) -> Result<()> {
    spelling(name, "an event's name", 255, "._-")?;
    let text = name.value();
    let version = text.rsplit_once(".v").filter(|(family, _)| !family.is_empty()).map(|(_, version)| version);
    match version.map(|version| (version, version.parse::<u32>())) {
        Some((version, Ok(number))) if number.to_string() == version => Ok(()),
        _ => {
            let attempt = |last: &str| last.trim_start_matches(['v', 'V']).bytes().all(|byte| byte.is_ascii_digit());
            let family = text.rsplit_once('.').filter(|(_, last)| attempt(last)).map_or(&*text, |(family, _)| family);
            let remedy = format!("write \"{family}.v1\", or add `unversioned` if another team chose the name");
            Err(Error::new(name.span(), format!("an event's name ends in its version: {remedy}")))
        }
    }
}

/// A name that another team chose, such as a CloudEvents type.
pub fn foreign_event(name: &LitStr) -> Result<()> {
    spelling(name, "an event's name", 255, "._-:/")
}

/// A name, or the start of names followed by `*`.
pub fn pattern(pattern: &LitStr) -> Result<()> {
    match pattern.value().strip_suffix('*') {
        Some("") => Ok(()),
        _ if pattern.value().trim_end_matches('*').contains('*') || pattern.value().ends_with("**") => {
            Err(Error::new(pattern.span(), "a pattern has one `*`, at its end: write `events` again for another"))
        }
        Some(start) => foreign_event(&LitStr::new(start, pattern.span())),
        None => foreign_event(pattern),
    }
}

/// A topic. Brokers have stricter rules of their own.
pub fn topic(name: &LitStr) -> Result<()> {
    spelling(name, "a topic", 255, "._-:/")
}

/// A handler's or a subscriber's name.
pub fn short(name: &LitStr, what: &str) -> Result<()> {
    spelling(name, what, 128, "._-")
}

/// `old_fn` or `old_subscriber/old_fn`.
pub fn former(name: &LitStr) -> Result<()> {
    let text = name.value();
    let valid = |part: &str| short(&LitStr::new(part, name.span()), "").is_ok();
    if text.splitn(2, '/').all(valid) {
        return Ok(());
    }
    Err(Error::new(name.span(), "write `was = \"old_fn\"` or `was = \"old_subscriber/old_fn\"`"))
}

fn spelling(name: &LitStr, what: &str, longest: usize, special: &str) -> Result<()> {
    let text = name.value();
    let problem = if text.is_empty() || text.len() > longest {
        format!("{what} has 1 to {longest} characters")
    } else if let Some(bad) = text.chars().find(|&c| !c.is_ascii_alphanumeric() && !special.contains(c)) {
        format!("{what} cannot contain {bad:?}: use ASCII letters, digits and any of `{special}`")
    } else {
        return Ok(());
    };
    Err(Error::new(name.span(), problem))
}
