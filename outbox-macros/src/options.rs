//! Reading `option = value` lists.

use syn::{Expr, ExprLit, Lit, LitStr, Result, Token, meta::ParseNestedMeta, parse::ParseStream};

/// Reads the `=`, and gives what follows. `example` is the whole option, written correctly.
fn value<'a>(meta: &ParseNestedMeta<'a>, example: &str) -> Result<ParseStream<'a>> {
    if !meta.input.peek(Token![=]) {
        return Err(meta.error(format!("this option needs a value: write `{example}`")));
    }
    meta.value()
}

/// Reads `= "text"`.
pub fn string(meta: &ParseNestedMeta, example: &str) -> Result<LitStr> {
    match value(meta, example)?.parse()? {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Ok(text),
        // A `macro_rules!` fragment arrives in an invisible group.
        Expr::Group(group) => syn::parse2(quote::ToTokens::into_token_stream(group.expr)),
        other => Err(syn::Error::new_spanned(other, format!("expected a string literal: write `{example}`"))),
    }
}

/// Reads `= 123`.
pub fn integer(meta: &ParseNestedMeta, example: &str) -> Result<syn::LitInt> {
    let written: Expr = value(meta, example)?.parse()?;
    syn::parse2(quote::ToTokens::to_token_stream(&written))
        .map_err(|_| syn::Error::new_spanned(written, format!("expected a number: write `{example}`")))
}

/// Reads `= Type`.
pub fn path(meta: &ParseNestedMeta, example: &str) -> Result<syn::Path> {
    let value = value(meta, example)?;
    if value.peek(LitStr) {
        return Err(value.error(format!("expected a type, without quotes: write `{example}`")));
    }
    value.parse()
}

/// Reads an option that has no value.
pub fn flag(meta: &ParseNestedMeta, slot: &mut Option<()>) -> Result<()> {
    if meta.input.peek(Token![=]) {
        return Err(meta.error(format!("write `{}` with no value", quote::ToTokens::to_token_stream(&meta.path))));
    }
    once(meta, slot, ())
}

/// Fills `slot`, which must be empty.
pub fn once<T>(meta: &ParseNestedMeta, slot: &mut Option<T>, value: T) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(syn::Error::new_spanned(&meta.path, "this option is given twice: remove one")),
    }
}
