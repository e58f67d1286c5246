use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use super::model::{Argument, Handler};

/// Each use of a user's type is spelled and spanned alike, so that the compiler reports a wrong one once.
pub fn registration(handler: &Handler) -> TokenStream {
    let Handler { function, name, was, event, patterns, batch, output, .. } = handler;
    let [call, value, result] = ["__call", "__event", "__result"].map(|name| Ident::new(name, Span::mixed_site()));
    let private = quote!(::outbox::__private);
    let (mut values, mut states, mut transaction) = (Vec::new(), Vec::new(), quote!(::core::option::Option::None));
    for argument in &handler.arguments {
        values.push(match argument {
            Argument::Event => quote!(&#value),
            Argument::Context(ty) if batch.is_some() => quote_spanned!(ty.span()=> #call.contexts),
            Argument::Context(ty) => quote_spanned!(ty.span()=> #private::only(#call.contexts)?),
            Argument::State(ty) => {
                states.push(quote!(<#ty as #private::FromState>::TAG));
                quote!(<#ty as #private::FromState>::get(#call.states)?)
            }
            Argument::Transaction(ty) => {
                transaction = quote!(::core::option::Option::Some(#private::TypeTag::of::<#ty>));
                quote!(#private::transaction::<#ty>(#call.transaction)?)
            }
        });
    }
    let subscriber = match &handler.subscriber {
        Some(subscriber) => quote!(::core::option::Option::Some(#subscriber)),
        None => quote!(::core::option::Option::None),
    };
    let definition = quote!(<#event as ::outbox::Event>::DEFINITION);
    let takes = if patterns.is_empty() { quote!(Event(&#definition.info)) } else { quote!(Names(&[#(#patterns),*])) };
    let read = match (patterns.is_empty(), batch.is_some()) {
        (true, true) => quote!(#definition.rehydrate_all(#call.contexts)?),
        (true, false) => quote!(#definition.rehydrate(#private::only(#call.contexts)?)?),
        (false, true) => quote!(#private::messages(#call.contexts)),
        (false, false) => quote!(#private::only(#call.contexts)?.message()),
    };
    let batch = match batch {
        Some(most) => quote!(::core::option::Option::Some(#most)),
        None => quote!(::core::option::Option::None),
    };
    let future = quote_spanned! {function.span()=>
        ::std::boxed::Box::pin(async move {
            let #value = #read;
            let #result = #function(#(#values),*).await;
            <#output as #private::Outcome>::finish(#result)
        })
    };
    quote! {
        #private::inventory::submit! {
            #private::HandlerInfo {
                name: #name,
                subscriber: #subscriber,
                was: &[#(#was),*],
                module: ::core::module_path!(),
                takes: #private::Taken::#takes,
                states: &[#(#states),*],
                transaction: #transaction,
                batch: #batch,
                returns: <#output as #private::Outcome>::describe,
                call: |#call| #future,
            }
        }
    }
}
