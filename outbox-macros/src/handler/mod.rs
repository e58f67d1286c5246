//! `#[handler]`: `model` reads and checks the function, `expand` writes its registration.

mod expand;
mod model;
mod sorted_failure;

use proc_macro2::TokenStream;
use quote::quote;

/// The function itself stays, also after an error, so that its callers report nothing.
pub fn attribute(options: TokenStream, item: TokenStream) -> TokenStream {
    let registration = syn::parse2(item.clone())
        .and_then(|item| model::Handler::parse(options, item))
        .map_or_else(syn::Error::into_compile_error, |handler| expand::registration(&handler));
    let Ok(mut function) = syn::parse2(item.clone()) else { return quote!(#item #registration) };
    sorted_failure::explain_in_anyhow_handler(&mut function);
    quote!(#function #registration)
}
