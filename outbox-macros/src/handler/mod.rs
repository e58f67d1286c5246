//! `#[handler]`: `model` reads and checks the function, `expand` writes its registration.

mod expand;
mod model;
mod sorted_failure;

use proc_macro2::TokenStream;
use quote::quote;

/// The function itself stays as it is, also after an error, so that its callers report nothing.
pub fn attribute(options: TokenStream, item: TokenStream) -> TokenStream {
    if let Ok(function) = syn::parse2::<syn::ItemFn>(item.clone())
        && let Some(error) = sorted_failure::in_anyhow_handler(&function)
    {
        // Its body would add the compiler's message to ours.
        let (error, syn::ItemFn { vis, sig, .. }) = (error.into_compile_error(), function);
        return quote!(#[allow(unused_variables)] #vis #sig { #error });
    }
    let registration = syn::parse2(item.clone())
        .and_then(|item| model::Handler::parse(options, item))
        .map_or_else(syn::Error::into_compile_error, |handler| expand::registration(&handler));
    quote!(#item #registration)
}
