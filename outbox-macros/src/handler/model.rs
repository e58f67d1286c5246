use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{
    Error, FnArg, GenericArgument, GenericParam, Ident, Item, LitInt, LitStr, PathArguments, Result, ReturnType,
    Safety, Signature, Type, TypeArray, TypeSlice, ext::IdentExt, parse::Parser,
};

use crate::{names, options};

const DEFAULT_BATCH: usize = 1000;
/// The most messages that a relay can be set to hold.
const LARGEST_BATCH: usize = 100_000;

pub struct Handler {
    pub function: Ident,
    pub name: LitStr,
    pub subscriber: Option<LitStr>,
    pub was: Vec<LitStr>,
    pub event: Type,
    /// The patterns of the names that it takes, if it takes a `Message`.
    pub patterns: Vec<LitStr>,
    /// The most events in a call, if it takes a slice.
    pub batch: Option<usize>,
    pub arguments: Vec<Argument>,
    pub output: Type,
}

pub enum Argument {
    Event,
    Context(Type),
    State(Type),
    Transaction(Type),
}

impl Handler {
    pub fn parse(options: TokenStream, item: Item) -> Result<Self> {
        let (mut name, mut subscriber, mut was, mut batch) = (None, None, Vec::new(), None);
        let mut patterns = Vec::new();
        let parser = syn::meta::parser(|meta| {
            if meta.path.is_ident("name") {
                options::once(&meta, &mut name, options::string(&meta, "name = \"send_receipt\"")?)
            } else if meta.path.is_ident("subscriber") {
                options::once(&meta, &mut subscriber, options::string(&meta, "subscriber = \"email\"")?)
            } else if meta.path.is_ident("was") {
                was.push(options::string(&meta, "was = \"old_fn\"")?);
                Ok(())
            } else if meta.path.is_ident("events") {
                patterns.push(options::string(&meta, "events = \"billing.*\"")?);
                Ok(())
            } else if meta.path.is_ident("batch") {
                options::once(&meta, &mut batch, options::integer(&meta, "batch = 200")?)
            } else {
                Err(meta.error("unknown option: expected `name`, `subscriber`, `was`, `batch` or `events`"))
            }
        });
        parser.parse2(options)?;
        let Item::Fn(function) = item else {
            return Err(Error::new_spanned(item, "`#[handler]` goes on a free `async fn`"));
        };
        let signature = function.sig;
        let output = check(&signature)?;
        let name = name.unwrap_or_else(|| LitStr::new(&signature.ident.unraw().to_string(), signature.ident.span()));
        names::short(&name, "a handler's name")?;
        subscriber.iter().try_for_each(|name| names::short(name, "a subscriber's name"))?;
        was.iter().try_for_each(names::former)?;
        let (taken, arguments) = arguments(&signature)?;
        check_contexts(&taken, &arguments)?;
        let (event, batch) = match (taken, batch) {
            (Type::Slice(slice), most) => (*slice.elem, Some(most.as_ref().map_or(Ok(DEFAULT_BATCH), batch_size)?)),
            (event, None) => (event, None),
            (event, Some(_)) => {
                let message = format!("`batch` is for a handler that takes a slice: write `&[{}]`", spelled(&event));
                return Err(Error::new_spanned(event, message));
            }
        };
        patterns.iter().try_for_each(names::pattern)?;
        if !patterns.is_empty() && last_word(&event) != "Message" {
            let message =
                "with `events`, a handler takes messages undecoded: write `outbox::Message`, or remove `events`";
            return Err(Error::new_spanned(event, message));
        }
        Ok(Self { function: signature.ident, name, subscriber, was, patterns, event, batch, arguments, output })
    }
}

fn batch_size(written: &LitInt) -> Result<usize> {
    let size = written.base10_parse().ok().filter(|size| (1..=LARGEST_BATCH).contains(size));
    size.ok_or_else(|| Error::new(written.span(), format!("a batch has from 1 to {LARGEST_BATCH} events")))
}

/// A slice of events goes with a slice of contexts, and one event with one.
fn check_contexts(taken: &Type, arguments: &[Argument]) -> Result<()> {
    let is_batch = matches!(taken, Type::Slice(_));
    for argument in arguments {
        if let Argument::Context(ty @ Type::Reference(reference)) = argument
            && matches!(ungrouped(&reference.elem), Type::Slice(_)) != is_batch
        {
            let message = match is_batch {
                true => "a batch has a context for each event: write `&[Context]`",
                false => "one event has one context: write `&Context`, or take the events as a slice too",
            };
            return Err(Error::new_spanned(ty, message));
        }
    }
    Ok(())
}

fn spelled(ty: &Type) -> String {
    quote!(#ty).to_string().replace(' ', "")
}

/// What a slice, an array or a `Vec` holds.
fn element(ty: &Type) -> Option<&Type> {
    match ty {
        Type::Slice(TypeSlice { elem, .. }) | Type::Array(TypeArray { elem, .. }) => Some(ungrouped(elem)),
        Type::Path(path) if last_word(ty) == "Vec" => match &path.path.segments.last()?.arguments {
            PathArguments::AngleBracketed(list) => match list.args.first()? {
                GenericArgument::Type(element) => Some(ungrouped(element)),
                _ => None,
            },
            _ => None,
        },
        _ => None,
    }
}

/// The right way to take a list of events or contexts, if this is another.
fn as_slice(borrow: Option<bool>, target: &Type) -> Option<String> {
    let (element, is_borrowed) = match element(target)? {
        Type::Reference(reference) => (ungrouped(&reference.elem), true),
        element => (element, false),
    };
    let is_right = borrow == Some(false) && matches!(target, Type::Slice(_)) && !is_borrowed;
    (!is_right).then(|| format!("&[{}]", spelled(element)))
}

/// Checks all but the arguments, and gives the return type.
fn check(signature: &Signature) -> Result<Type> {
    let fail = |tokens: &dyn ToTokens, message| Err(Error::new_spanned(tokens, message));
    if signature.asyncness.is_none() {
        return fail(&signature.fn_token, "a handler is async: write `async fn`");
    }
    if let Safety::Unsafe(token) = &signature.safety {
        return fail(token, "the relay cannot call an unsafe function: remove `unsafe`");
    }
    if let Some(parameter) = signature.generics.params.iter().next() {
        return match parameter {
            GenericParam::Lifetime(_) => fail(parameter, "a handler names no lifetimes: remove this, and write `'_`"),
            _ => fail(parameter, "a handler cannot be generic: write one handler for each event"),
        };
    }
    match &signature.output {
        ReturnType::Default => fail(&signature.ident, "a handler returns a `Result`: add `-> Result<(), Failure>`"),
        ReturnType::Type(_, ty) if mentions_impl(ty.to_token_stream()) => {
            fail(ty, "a handler's return type cannot use `impl`: name the types, as in `Result<(), Failure>`")
        }
        ReturnType::Type(_, ty) => Ok((**ty).clone()),
    }
}

fn mentions_impl(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| matches!(token, proc_macro2::TokenTree::Ident(word) if word == "impl"))
}

fn arguments(signature: &Signature) -> Result<(Type, Vec<Argument>)> {
    let (mut event, mut arguments) = (None, Vec::new());
    for input in &signature.inputs {
        let FnArg::Typed(input) = input else {
            let message = "a handler is a free function: take what `self` holds as `State(x): State<X>`";
            return Err(Error::new_spanned(input, message));
        };
        let ty = ungrouped(&input.ty);
        let fail = |message: &str| Err(Error::new_spanned(ty, message));
        let (borrow, target) = match ty {
            Type::Reference(reference) => (Some(reference.mutability.is_some()), ungrouped(&reference.elem)),
            owned => (None, owned),
        };
        let (word, written) = (last_word(target), spelled(target));
        let is_contexts = element(target)
            .is_some_and(|element| spelled(element).trim_start_matches('&').rsplit("::").next() == Some("Context"));
        if (event.is_none() || is_contexts)
            && let Some(right) = as_slice(borrow, target)
        {
            return fail(&format!("a handler borrows a batch as a slice: write `{right}`"));
        }
        let is_transaction =
            matches!(&*word, "Transaction" | "PgTransaction" | "SqliteTransaction" | "MySqlTransaction");
        let is_other_database_type = ["Pg", "Sqlite", "MySql", ""]
            .iter()
            .any(|database| word.strip_prefix(database).is_some_and(|rest| matches!(rest, "Pool" | "Connection")));
        arguments.push(match borrow {
            _ if mentions_impl(quote!(#target)) => return fail("a handler cannot be generic: name the type"),
            Some(false) if word == "Context" || is_contexts => Argument::Context(ty.clone()),
            _ if word == "Context" => return fail("take the context as `&Context`"),
            None if word == "State" => Argument::State(ty.clone()),
            _ if word == "State" => return fail("take state by value: `State(x): State<X>`"),
            _ if is_other_database_type => {
                return fail("take `tx: &mut Transaction<'_, DB>`, or a pool as `State(pool): State<Pool<DB>>`");
            }
            Some(true) if event.is_none() && !is_transaction => {
                return fail(&format!("a handler only reads its event: write `&{written}`"));
            }
            Some(true) if arguments.iter().any(|argument| matches!(argument, Argument::Transaction(_))) => {
                return fail("a handler has one transaction: remove this argument");
            }
            Some(true) => Argument::Transaction(target.clone()),
            None if is_transaction => {
                return fail("the relay commits the transaction: write `&mut Transaction<'_, DB>`");
            }
            Some(false) if is_transaction && event.is_some() => return fail("write `&mut Transaction<'_, DB>`"),
            Some(false) if event.is_none() => {
                event = Some(target.clone());
                Argument::Event
            }
            None if event.is_none() => return fail(&format!("a handler borrows its event: write `&{written}`")),
            _ => {
                return fail(&format!(
                    "a handler takes one event: write another handler for a second, or take state as `State<{written}>`"
                ));
            }
        });
    }
    let missing = || Error::new(signature.paren_token.span.join(), "a handler takes an event: add `event: &MyEvent`");
    Ok((event.ok_or_else(missing)?, arguments))
}

fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        Type::Paren(paren) => ungrouped(&paren.elem),
        other => other,
    }
}

fn last_word(ty: &Type) -> String {
    let Type::Path(ty) = ty else { return String::new() };
    ty.path.segments.last().map(|segment| segment.ident.to_string()).unwrap_or_default()
}
