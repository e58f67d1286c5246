//! `.permanent()?` gives a `Failure`, which no `anyhow::Error` can hold. The compiler's own message for that says only that
//! `Failure` is not an error.

use quote::ToTokens;
use syn::{Error, Expr, ExprTry, ItemFn, ReturnType, visit::Visit};

/// Finds the first such call whose `?` returns from the function itself.
struct Search(Option<Error>);

impl Visit<'_> for Search {
    fn visit_expr_try(&mut self, tried: &ExprTry) {
        if let Expr::MethodCall(call) = &*tried.expr
            && call.args.is_empty()
            && (call.method == "permanent" || call.method == "unavailable")
        {
            let message = format!(
                "an `anyhow::Error` cannot say that it is {}: return `Result<_, outbox::Failure>`, where `?` takes any error too",
                call.method
            );
            self.0.get_or_insert(Error::new(call.method.span(), message));
        }
        syn::visit::visit_expr_try(self, tried);
    }

    fn visit_expr_closure(&mut self, _: &syn::ExprClosure) {}
    fn visit_expr_async(&mut self, _: &syn::ExprAsync) {}
    fn visit_item(&mut self, _: &syn::Item) {}
}

pub fn in_anyhow_handler(function: &ItemFn) -> Option<Error> {
    let ReturnType::Type(_, output) = &function.sig.output else { return None };
    let written = output.to_token_stream().to_string().replace(' ', "");
    let mut search = Search(None);
    // `anyhow::Result` can be given another error.
    if (written.starts_with("anyhow::Result<") || written.ends_with("anyhow::Error>")) && !written.ends_with("Failure>")
    {
        search.visit_block(&function.block);
    }
    search.0
}
