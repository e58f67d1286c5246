//! What is round every page.

use axum::{
    extract::{FromRequestParts, OriginalUri, Query},
    http::{StatusCode, request::Parts},
    response::{Html, IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, html};
use outbox::Error;

use crate::{buttons::Action, widgets::number};

const PAGES: [(&str, &str); 5] = [
    ("overview", "Overview"),
    ("lanes", "Lanes"),
    ("dead-letters", "Dead letters"),
    ("waiting", "Waiting"),
    ("relays", "Relays"),
];

pub struct Layout {
    /// What links are relative to, so that they work under any path and behind any proxy.
    base: String,
    done: Option<Done>,
}

/// What the last action did.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Done {
    pub did: Action,
    pub count: u64,
}

impl<S: Sync> FromRequestParts<S> for Layout {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let original = parts.extensions.get().map_or(&parts.uri, |OriginalUri(uri)| uri).path();
        let base = match original.rsplit('/').next() {
            Some(mount) if parts.uri.path() == "/" && !mount.is_empty() => format!("./{mount}/"),
            _ => "./".into(),
        };
        Ok(Self { base, done: Query::try_from_uri(&parts.uri).ok().map(|Query(done)| done) })
    }
}

impl Layout {
    pub async fn page(self, title: &str, content: impl Future<Output = Result<Markup, Error>>) -> Response {
        let (status, content) = content.await.map(|content| (StatusCode::OK, content)).unwrap_or_else(|error| {
            let status = match error {
                Error::NotFound(_) => StatusCode::NOT_FOUND,
                Error::Invalid(_) => StatusCode::BAD_REQUEST,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            (status, html! { p.notice.bad role="alert" { (error) } })
        });
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    base href=(self.base);
                    title { (title) " · outbox" }
                    link rel="icon" href="data:,";
                    link rel="stylesheet" href="style.css";
                    @if title == "Overview" { script src="refresh.js" defer {} }
                }
                body {
                    header {
                        a.brand href="overview" { "outbox" }
                        nav { @for (path, name) in PAGES { a href=(path) aria-current=[(name == title).then_some("page")] { (name) } } }
                        form action="search" role="search" {
                            input type="search" name="q" placeholder="Message id or key" aria-label="Message id or key" required;
                        }
                    }
                    main {
                        h1 { (title) }
                        @if let Some(Done { did, count }) = self.done { p.notice role="status" { (did.words().past) ": " (number(count)) } }
                        (content)
                    }
                }
            }
        };
        (status, Html(page.into_string())).into_response()
    }
}
