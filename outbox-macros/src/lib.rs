//! The macros of the `outbox` crate, which re-exports and documents them.

mod event;
mod handler;
mod names;
mod options;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Derives `Event` for something that only this service's handlers see.
#[proc_macro_derive(DomainEvent, attributes(event))]
pub fn domain_event(input: TokenStream) -> TokenStream {
    event::derive(&parse_macro_input!(input as DeriveInput), event::Kind::Domain).into()
}

/// Derives `Event` for something that publishers also carry to other services.
#[proc_macro_derive(IntegrationEvent, attributes(event))]
pub fn integration_event(input: TokenStream) -> TokenStream {
    event::derive(&parse_macro_input!(input as DeriveInput), event::Kind::Integration).into()
}

/// Registers an async function as a handler of the event that it takes.
#[proc_macro_attribute]
pub fn handler(options: TokenStream, item: TokenStream) -> TokenStream {
    handler::attribute(options.into(), item.into()).into()
}
