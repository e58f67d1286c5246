//! `#[handler]`: `model` reads and checks the function, `expand` writes its registration.

mod expand;
mod model;

use proc_macro2::TokenStream;
use quote::quote;

/// The function itself stays as it is, also after an error, so that its callers report nothing.
pub fn attribute(options: TokenStream, item: TokenStream) -> TokenStream {
    let registration = syn::parse2(item.clone())
        .and_then(|item| model::Handler::parse(options, item))
        .map_or_else(syn::Error::into_compile_error, |handler| expand::registration(&handler));
    quote!(#item #registration)
}
