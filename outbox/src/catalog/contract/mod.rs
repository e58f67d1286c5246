//! Compares a program with what was committed of an earlier one.

mod compare;
mod samples;
mod schema;

use std::{collections::BTreeMap, path::Path};

use compare::{Mismatch, mismatches};
use serde_json::Value;

use super::{Catalog, EventEntry, HandlerEntry, Shape};
use crate::event::{JSON, family};

const UPDATE: &str = "OUTBOX_UPDATE_CONTRACT";

/// Fails if today's events and handlers break what the file at `path` records. With `OUTBOX_UPDATE_CONTRACT=1` in
/// the environment, it writes the file instead. Commit that file, and update it with each release.
///
/// ```no_run
/// #[test]
/// fn the_contract_holds() {
///     outbox::catalog::check_contract("events.json");
/// }
/// # fn main() {}
/// ```
///
/// # Panics
///
/// With each of [`Catalog::breaches`], or if the file cannot be read.
#[track_caller]
#[allow(clippy::test_attr_in_doctest, reason = "it shows a user's test")]
pub fn check_contract(path: impl AsRef<Path>) {
    Catalog::linked().check_contract(path);
}

impl Catalog {
    /// As [`check_contract`], for this catalog.
    #[track_caller]
    pub fn check_contract(&self, path: impl AsRef<Path>) {
        let (path, setting) = (path.as_ref(), std::env::var(UPDATE).unwrap_or_default().trim().to_lowercase());
        if let Err(problem) = self.check_file(path, !matches!(&*setting, "" | "0" | "false" | "no" | "off")) {
            panic!("the contract {} {problem}", path.display());
        }
    }

    fn check_file(&self, path: &Path, update: bool) -> Result<(), String> {
        if self.events.is_empty() {
            return Err("would cover no events: add `use your_crate as _;` to the test, so that they are linked".into());
        }
        let unchecked = self.events.iter().filter(|event| event.shape.is_none() && event.content_type == JSON);
        if let names @ [_, ..] = &*unchecked.map(|event| &*event.name).collect::<Vec<_>>() {
            return Err(format!("cannot cover {}: add `#[derive(schemars::JsonSchema)]`", names.join(", ")));
        }
        if update {
            let written = serde_json::to_string_pretty(self)
                .map_err(Into::into)
                .and_then(|text| std::fs::write(path, text + "\n"));
            return written.map_err(|error| format!("cannot be written: {error}"));
        }
        let text = std::fs::read_to_string(path)
            .map_err(|error| format!("cannot be read ({error}): create it with {UPDATE}=1"))?;
        let committed = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("is damaged: {error}"))?;
        match &*self.breaches(&committed) {
            [] => Ok(()),
            breaches => {
                Err(format!("is broken:\n- {}\nIf that is meant, accept it with {UPDATE}=1.", breaches.join("\n- ")))
            }
        }
    }

    /// How this program breaks the stored messages, the consumers or the handlers of an earlier one, with remedies.
    pub fn breaches(&self, earlier: &Self) -> Vec<String> {
        let mut breaches = Vec::new();
        for old in &earlier.events {
            let problems = match self.events.iter().find(|new| new.name == old.name) {
                Some(new) => event(old, new),
                None => vec![
                    "it is gone, though messages may still have its name: keep its type, and name it in `upcasts`"
                        .into(),
                ],
            };
            breaches.extend(problems.into_iter().map(|problem| format!("{}: {problem}", old.name)));
        }
        let is_heir = |new: &HandlerEntry, name: &String| new.full_name() == *name || new.was.contains(name);
        let family = |handler: &HandlerEntry| handler.takes.first().and_then(|name| family(name)).map(String::from);
        for old in &earlier.handlers {
            let name = old.full_name();
            if let Some(new) = self.handlers.iter().find(|new| is_heir(new, &name)) {
                let dropped = old.takes.iter().filter(|taken| !new.takes.contains(taken));
                breaches.extend(
                    dropped.map(|taken| {
                        format!("{name}: it no longer takes {taken}, which it may still owe: add `upcasts`")
                    }),
                );
                continue;
            }
            let mut newcomers =
                self.handlers.iter().filter(|new| !earlier.handlers.iter().any(|any| is_heir(new, &any.full_name())));
            breaches.extend(newcomers.find(|new| family(new) == family(old)).map(|new| {
                format!("{name}: it seems to have become {}: add `#[handler(was = \"{name}\")]` there", new.full_name())
            }));
        }
        breaches
    }
}

fn event(old: &EventEntry, new: &EventEntry) -> Vec<String> {
    const NEW_VERSION: &str = "undo that, or make it a new version that `upcasts` this one";
    let mut problems = Vec::new();
    if let Some(topic) = old.topic.as_ref().filter(|_| old.topic != new.topic) {
        problems.push(format!("it left the topic {topic}, where its consumers listen: {NEW_VERSION}"));
    }
    let (old_keys, new_keys) = (keys(old), keys(new));
    if old_keys.is_empty() != new_keys.is_empty()
        || old_keys.iter().any(|(variant, ours)| new_keys.get(variant).is_some_and(|theirs| theirs != ours))
    {
        problems.push(format!(
            "its key changed from {:?} to {:?}, which breaks its order: {NEW_VERSION}",
            old.key, new.key
        ));
    }
    if old.content_type != new.content_type {
        problems.push(format!("its codec changed from {} to {}: {NEW_VERSION}", old.content_type, new.content_type));
    }
    let (Some(was), Some(is)) = (&old.shape, &new.shape) else { return problems };
    for Mismatch { path, problem, is_missing, .. } in unreadable(was, is, new) {
        let remedy =
            if is_missing { "give it `#[serde(default)]` or an `alias`, or make it an `Option`" } else { NEW_VERSION };
        problems.push(format!("stored messages could not be read, since {path} {problem}: {remedy}"));
    }
    for Mismatch { path, problem, .. } in mismatches(&is.writes, &was.reads).into_iter().filter(|_| old.topic.is_some())
    {
        problems.push(format!("its consumers could not read new messages, since {path} {problem}: {NEW_VERSION}"));
    }
    problems
}

fn keys(event: &EventEntry) -> BTreeMap<&str, Vec<&str>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for part in &event.key {
        // A prefix may have dots of its own.
        let (variant, field) = part.split_once('.').filter(|_| !part.starts_with('\'')).unwrap_or(("", part));
        keys.entry(variant).or_default().push(field);
    }
    keys
}

/// A schema does not show an `alias` or a lenient `Deserialize`, so the real decoder has the last word.
fn unreadable(was: &Shape, is: &Shape, new: &EventEntry) -> Vec<Mismatch> {
    let (mut found, samples) = (mismatches(&was.writes, &is.reads), samples::of(&was.writes));
    let recode = |sample: &Value| ((new.info?.details)().recode)(sample.to_string().as_bytes()).ok();
    if !samples.is_empty() && samples.iter().all(|sample| recode(sample).is_some()) {
        let is_lost =
            |field: &String| samples.iter().all(|sample| recode(sample) == recode(&samples::without(sample, field)));
        found.retain(|mismatch| mismatch.ignored_field.as_ref().is_some_and(is_lost));
    }
    found
}

impl HandlerEntry {
    fn full_name(&self) -> String {
        format!("{}/{}", self.subscriber, self.name)
    }
}
