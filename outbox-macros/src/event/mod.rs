//! The two derives: `model` reads and checks the input, `expand` writes the code.

mod expand;
mod model;

use proc_macro2::TokenStream;
use syn::DeriveInput;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Domain,
    Integration,
}

pub fn derive(input: &DeriveInput, kind: Kind) -> TokenStream {
    match model::Event::parse(input, kind) {
        Ok(event) => expand::event(&event),
        Err(error) => expand::stub(input, &error),
    }
}
