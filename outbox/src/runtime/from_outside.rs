//! The settings that need no code, in a form that a file or the environment can fill.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Deserializer, de::Error};

use super::{Config, Start, SubscriberConfig, parse_duration};

/// Declares a struct of optional fields, each named after a setter of `$target`, with those that both structs have.
macro_rules! optional_setters {
    ($(#[$doc:meta])* $name:ident for $target:ident { $($own:tt)* } $($rest:tt)*) => {
        optional_setters! {
            @all $(#[$doc])* $name for $target {
                concurrency: usize,
                max_slow: usize,
                batch_size: usize,
                handler_timeout: Duration = "optional_duration",
                max_attempts: u32,
                retry_backoff: Duration = "optional_duration",
                max_retry_backoff: Duration = "optional_duration",
                retry_jitter: f64,
                $($own)*
            }
            $($rest)*
        }
    };
    (@all $(#[$doc:meta])* $name:ident for $target:ident { $($field:ident: $ty:ty $(= $read:literal)?,)* } $($rest:tt)*) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            $(
                #[doc = concat!("See [`", stringify!($target), "::", stringify!($field), "`].")]
                $(#[serde(deserialize_with = $read)])?
                pub $field: Option<$ty>,
            )*
            $($rest)*
        }

        impl $name {
            fn call_setters(&self, mut target: $target) -> $target {
                $(target = self.$field.clone().into_iter().fold(target, $target::$field);)*
                target
            }
        }
    };
}

optional_setters! {
    /// A relay's settings as data, for [`Config::settings`]. It deserializes from any format, with durations as people write
    /// them. An unknown name is an error, and so is a duration without a unit.
    ///
    /// ```
    /// use outbox::runtime::{Config, Settings};
    ///
    /// let settings: Settings = serde_json::from_str(
    ///     r#"{ "retention": "30 days", "subscribers": { "email": { "rate_limit": { "messages": 10, "per": "1s" } } } }"#,
    /// )?;
    /// let config = Config::default().settings(&settings);
    /// # Ok::<_, serde_json::Error>(())
    /// ```
    Settings for Config {
        poll_interval: Duration = "optional_duration",
        lease: Duration = "optional_duration",
        shutdown_grace: Duration = "optional_duration",
        retention: Duration = "optional_duration",
        max_causation_depth: u32,
        only: Vec<String>,
        ignore: Vec<String>,
    }
    /// See [`Config::subscriber`].
    pub subscribers: BTreeMap<String, SubscriberSettings>,
}

optional_setters! {
    /// One subscriber's part of [`Settings`].
    SubscriberSettings for SubscriberConfig {
        topics: Vec<String>,
        hold_on_dead_letter: bool,
        start_from: Start = "optional_start",
        fair_by: String,
    }
    /// See [`SubscriberConfig::rate_limit`].
    pub rate_limit: Option<RateLimit>,
}

/// A rate limit in [`Settings`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RateLimit {
    /// How many messages may start in each period.
    pub messages: u32,
    /// The period.
    #[serde(deserialize_with = "duration")]
    pub per: Duration,
}

/// A format with numbers gives `30` as one, and the answer should be the same as for the text.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a duration such as \"30s\"")]
enum Written {
    Text(String),
    Number(f64),
}

impl Written {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
        }
    }

    fn read<E: Error>(self) -> Result<Duration, E> {
        let text = self.into_text();
        parse_duration(&text).map_err(|remedy| E::custom(format!("{text:?} is not a duration: {remedy}")))
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    Written::deserialize(deserializer)?.read()
}

fn optional_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    Option::<Written>::deserialize(deserializer)?.map(Written::read).transpose()
}

fn optional_start<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Start>, D::Error> {
    let read =
        |text: String| text.parse().map_err(|remedy| Error::custom(format!("{text:?} is not a start: {remedy}")));
    Option::<Written>::deserialize(deserializer)?.map(Written::into_text).map(read).transpose()
}

impl Config {
    /// Calls the setter of each setting that is given. So they win over earlier calls, and later calls win over them.
    pub fn settings(self, settings: &Settings) -> Self {
        settings.subscribers.iter().fold(settings.call_setters(self), |config, (name, own)| {
            config.subscriber(name.trim(), |subscriber| match own.rate_limit {
                Some(RateLimit { messages, per }) => own.call_setters(subscriber).rate_limit(messages, per),
                None => own.call_setters(subscriber),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Result<Settings, String> {
        serde_json::from_str(json).map_err(|error| error.to_string())
    }

    #[test]
    fn what_is_given_wins_and_the_rest_stays() {
        let json = r#"{ "lease": " 2 Minutes", "retention": null, "max_attempts": 3, "ignore": ["a.v1"], "subscribers": {
            "email": { "handler_timeout": "PT9S", "hold_on_dead_letter": false, "rate_limit": { "messages": 4, "per": "1s" } } } }"#;
        let config = Config::default().concurrency(7).max_attempts(9).settings(&read(json).unwrap());
        let email = config.resolved("email");
        assert_eq!(
            (config.lease.as_secs(), config.retention, config.ignored.len()),
            (120, Config::default().retention, 1)
        );
        assert_eq!((email.bounds.concurrency, email.retry.max_attempts, email.handler_timeout.as_secs()), (7, 3, 9));
        assert_eq!(
            (email.spacing, config.subscribers["email"].lets_keys_go_on),
            (Some(Duration::from_millis(250)), true)
        );
    }

    #[test]
    fn a_start_is_a_word_or_a_duration() {
        let start = |text| {
            read(&format!(r#"{{ "subscribers": {{ "a": {{ "start_from": "{text}" }} }} }}"#)).unwrap().subscribers["a"]
                .start_from
        };
        assert_eq!(
            ["now", " Retained", "2 min"].map(start),
            [Start::Now, Start::Retained, Start::Ago(Duration::from_secs(120))].map(Some)
        );
    }

    #[test]
    fn a_mistake_is_named() {
        for (json, cause) in [
            (r#"{ "lease": 30 }"#, "no unit"),
            (r#"{ "lease": "6M" }"#, "minutes or months"),
            (r#"{ "lease": true }"#, "expected a duration"),
            (r#"{ "subscribers": { "a": { "start_from": "earliest" } } }"#, "`now` or `retained`"),
            (r#"{ "leas": "30s" }"#, "unknown field `leas`"),
            (r#"{ "subscribers": { "email": { "lease": "30s" } } }"#, "unknown field `lease`"),
        ] {
            assert!(read(json).unwrap_err().contains(cause), "{json}");
        }
    }
}
