//! Keeps other sites' pages from reading the dashboard or acting through it.

use std::net::IpAddr;

use axum::{
    extract::Request,
    http::{HeaderValue, StatusCode, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; form-action 'self'; \
         base-uri 'self'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

fn host(request: &Request) -> Option<&str> {
    header(request, "host").or(request.uri().authority().map(Authority::as_str))
}

pub async fn same_origin(request: Request, next: Next) -> Response {
    let is_ours = match (header(&request, "sec-fetch-site"), header(&request, "origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, theirs)| Some(theirs) == host(&request)),
        // Not a browser.
        (None, None) => true,
    };
    // A link from an alert may open a page. A script may not fetch one, whatever CORS the application allows.
    let is_visit = request.method().is_safe() && header(&request, "origin").is_none();
    if !is_ours && !is_visit {
        return (StatusCode::FORBIDDEN, "this request came from another site").into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub async fn loopback_host(request: Request, next: Next) -> Response {
    let is_loopback = |authority: Authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    };
    match host(&request).and_then(|host| host.parse().ok()).is_some_and(is_loopback) {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, "without a login, the dashboard answers only to localhost").into_response(),
    }
}
