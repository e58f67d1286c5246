//! What a derived `Event::key` calls.

use crate::Event;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a key",
    label = "needs `Display`",
    note = "implement `Display` for it, or mark another field with `#[event(key)]`"
)]
pub trait KeyPart {
    fn text(&self) -> String;
}

#[diagnostic::do_not_recommend]
impl<T: std::fmt::Display> KeyPart for T {
    fn text(&self) -> String {
        self.to_string()
    }
}

pub fn key<const PARTS: usize>(parts: [String; PARTS]) -> Option<String> {
    if PARTS < 2 {
        return parts.into_iter().next();
    }
    Some(parts.map(|part| part.replace('\\', "\\\\").replace(':', "\\:")).join(":"))
}

/// What an enum's variant wraps, where other variants have a key.
#[diagnostic::on_unimplemented(
    message = "other variants have a key, so the one that wraps `{Self}` would be out of order",
    label = "not an event",
    note = "mark the field with `#[event(key)]`, or wrap an event, whose key it then has"
)]
pub trait WrappedEvent {
    fn wrapped_key(&self) -> Option<String>;
}

#[diagnostic::do_not_recommend]
impl<E: Event> WrappedEvent for E {
    fn wrapped_key(&self) -> Option<String> {
        self.key()
    }
}

/// What a variant wraps, where that need not be an event. Called on a reference to it, `key` finds [`KeyOfEvent`] or
/// [`KeyOfBoxedEvent`] if one applies, since [`KeyOfAnything`] needs a further `&`.
pub struct Wrapped<'a, T>(pub &'a T);

pub trait KeyOfEvent {
    fn key(&self) -> Option<String>;
}

impl<E: Event> KeyOfEvent for Wrapped<'_, E> {
    fn key(&self) -> Option<String> {
        self.0.key()
    }
}

pub trait KeyOfBoxedEvent {
    fn key(&self) -> Option<String>;
}

impl<E: Event> KeyOfBoxedEvent for Wrapped<'_, Box<E>> {
    fn key(&self) -> Option<String> {
        E::key(self.0)
    }
}

pub trait KeyOfAnything {
    fn key(&self) -> Option<String> {
        None
    }
}

impl<T> KeyOfAnything for &Wrapped<'_, T> {}
