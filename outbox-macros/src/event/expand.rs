use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{DeriveInput, spanned::Spanned};

use super::model::{Event, Shape};

pub fn event(event: &Event) -> TokenStream {
    let Event { ident, name, optional, .. } = event;
    let topic = match &event.topic {
        Some(topic) => quote!(::core::option::Option::Some(#topic)),
        None => quote!(::core::option::Option::None),
    };
    let marker = if event.topic.is_some() { quote!(IntegrationEvent) } else { quote!(DomainEvent) };
    let codec = match &event.codec {
        Some(codec) => quote_spanned!(codec.span()=> ::outbox::__private::Coding::of::<#codec>()),
        None => quote_spanned!(ident.span()=> <#ident as ::outbox::__private::JsonEvent>::CODING),
    };
    let (older, check) = match &event.upcasts {
        None => (quote!(::core::option::Option::None), quote!()),
        Some(older) => (
            quote_spanned!(older.span()=> ::core::option::Option::Some(<#ident as ::outbox::__private::Upcast<#older>>::OLDER)),
            quote_spanned!(older.span()=> const _: () = ::outbox::__private::check_upcast(<#older as ::outbox::Event>::NAME, #name);),
        ),
    };
    let arms = event.shapes.iter().map(|shape| key_arm(event, shape));
    let key_fields = event.shapes.iter().flat_map(|shape| {
        let variant = shape.variant.map(|variant| format!("{variant}.")).unwrap_or_default();
        let prefix = event.key_prefix.iter().take(shape.key.len()).map(|prefix| format!("'{}'", prefix.value()));
        let fields = shape.key.iter().map(|field| quote::ToTokens::to_token_stream(&field.member).to_string());
        prefix.chain(fields).map(move |part| format!("{variant}{part}"))
    });
    let type_name = ident.to_string();
    quote! {
        #[automatically_derived]
        impl ::outbox::Event for #ident {
            const NAME: &'static str = #name;
            const TOPIC: ::core::option::Option<&'static str> = #topic;
            const DEFINITION: &'static ::outbox::__private::Definition<Self> = &::outbox::__private::Definition {
                info: ::outbox::__private::EventInfo {
                    name: #name,
                    topic: #topic,
                    optional: #optional,
                    key_fields: &[#(#key_fields),*],
                    module: ::core::module_path!(),
                    type_name: #type_name,
                    shape: ::outbox::__shape!(#ident),
                    details: ::outbox::__private::details::<Self>,
                },
                coding: #codec,
                older: #older,
            };

            fn key(&self) -> ::core::option::Option<::std::string::String> {
                match *self { #(#arms)* }
            }
        }
        #[automatically_derived]
        impl ::outbox::#marker for #ident {}
        #[automatically_derived]
        impl ::outbox::Emit for #ident {
            fn emit(&self, events: &mut ::outbox::Events) {
                ::outbox::__private::emit(self, events)
            }
            fn describe(events: &mut ::std::vec::Vec<&'static ::outbox::__private::EventInfo>) {
                events.push(&<Self as ::outbox::Event>::DEFINITION.info)
            }
        }
        #check
        ::outbox::__private::inventory::submit! {
            ::outbox::__private::Declared(&<#ident as ::outbox::Event>::DEFINITION.info)
        }
    }
}

fn key_arm(event: &Event, shape: &Shape) -> TokenStream {
    let path = shape.variant.map_or_else(|| quote!(Self), |variant| quote!(Self::#variant));
    if let Some(ty) = shape.wrapped {
        // Beside variants with a key it must be an event. Otherwise it may be anything, and then has no key.
        let key = match event.shapes.iter().any(|other| !other.key.is_empty()) {
            true => quote_spanned!(ty.span()=> <#ty as ::outbox::__private::WrappedEvent>::wrapped_key(wrapped)),
            false => quote!({
                #[allow(unused_imports)]
                use ::outbox::__private::{KeyOfAnything as _, KeyOfBoxedEvent as _, KeyOfEvent as _};
                (&::outbox::__private::Wrapped::<#ty>(wrapped)).key()
            }),
        };
        return quote!(#path(ref wrapped) => #key,);
    }
    let mut bindings = Vec::new();
    let mut parts = Vec::from_iter(event.key_prefix.iter().map(|prefix| quote!(::std::string::String::from(#prefix))));
    for (index, field) in shape.key.iter().enumerate() {
        let (member, ty, part) = (&field.member, field.ty, format_ident!("part{index}"));
        bindings.push(quote!(#member: ref #part));
        parts.push(quote_spanned!(ty.span()=> <#ty as ::outbox::__private::KeyPart>::text(#part)));
    }
    quote!(#path { #(#bindings,)* .. } => ::outbox::__private::key([#(#parts),*]),)
}

/// The error, and impls that keep every use of the type from reporting another.
pub fn stub(input: &DeriveInput, error: &syn::Error) -> TokenStream {
    let (ident, error) = (&input.ident, error.to_compile_error());
    let (parameters, arguments, _) = input.generics.split_for_impl();
    let bounds = input.generics.where_clause.iter().flat_map(|clause| &clause.predicates).collect::<Vec<_>>();
    quote! {
        #error
        impl #parameters ::outbox::Event for #ident #arguments
        where Self: ::core::marker::Send + ::core::marker::Sync + 'static, #(#bounds),* {
            const NAME: &'static str = "";
            const TOPIC: ::core::option::Option<&'static str> = ::core::option::Option::None;
            const DEFINITION: &'static ::outbox::__private::Definition<Self> = &::outbox::__private::Definition::REJECTED;
            fn key(&self) -> ::core::option::Option<::std::string::String> { ::core::option::Option::None }
        }
        impl #parameters ::outbox::Emit for #ident #arguments where #(#bounds),* {
            fn emit(&self, _: &mut ::outbox::Events) {}
        }
    }
}
