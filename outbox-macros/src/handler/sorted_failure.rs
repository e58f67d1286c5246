//! `.permanent()?` gives a `Failure`, which no `anyhow::Error` can hold. The compiler's own message for that says only that
//! `Failure` is not an error. So in such a handler the conversion is made by a function whose bound has a better one. It
//! converts as `?` would, so another type's method of that name works as ever.

use quote::ToTokens;
use syn::{Expr, ExprTry, ItemFn, ReturnType, Type, parse_quote_spanned, visit_mut::VisitMut};

/// It has the handler's return type, and passes over each `?` that returns from something else.
struct Explain<'a>(&'a Type);

impl VisitMut for Explain<'_> {
    fn visit_expr_try_mut(&mut self, tried: &mut ExprTry) {
        syn::visit_mut::visit_expr_try_mut(self, tried);
        if let Expr::MethodCall(call) = &*tried.expr
            && call.args.is_empty()
            && (call.method == "permanent" || call.method == "unavailable")
        {
            let output = self.0;
            *tried.expr =
                parse_quote_spanned!(call.method.span()=> ::outbox::__private::convert::<#output, _, _>(#call));
        }
    }

    fn visit_expr_closure_mut(&mut self, _: &mut syn::ExprClosure) {}
    fn visit_expr_async_mut(&mut self, _: &mut syn::ExprAsync) {}
    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
}

pub fn explain_in_anyhow_handler(function: &mut ItemFn) {
    if let ReturnType::Type(_, output) = &function.sig.output
        && output.to_token_stream().to_string().contains("anyhow ::")
    {
        Explain(output).visit_block_mut(&mut function.block);
    }
}
