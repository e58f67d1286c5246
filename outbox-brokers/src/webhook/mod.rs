//! HTTP, signed as Standard Webhooks. The signature covers the id, the time and the body but no other header, so use
//! HTTPS beyond your own network.
//!
//! | answer | means |
//! |---|---|
//! | 2xx | delivered |
//! | 429 or 503 with `Retry-After` | retried then, within an hour, at no cost |
//! | 401, 408, 429, 502, 503, 504, or none | an outage |
//! | 400, 413, 415, 422, 431 | a dead letter |
//! | any other, redirects too | retried |
//!
//! ```
//! use outbox_brokers::webhook::{Receiver, Webhook};
//! # let secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
//!
//! let sender = outbox::runtime::Config::default().publisher("billing", Webhook::new("https://billing.example/events", secret)?);
//!
//! let receiver = Receiver::new(secret)?;
//! let app: axum::Router = axum::Router::new().route("/events", receiver.route());
//! let config = outbox::runtime::Config::default().consumer("webhooks", receiver);
//! # Ok::<_, outbox::Error>(())
//! ```

mod receive;
mod signature;

use std::time::{Duration, SystemTime};

use outbox::{Error, Failure, Message, Publisher};
pub use receive::Receiver;
pub use reqwest;
use reqwest::{Client, ClientBuilder, Response, Url, header::RETRY_AFTER, redirect::Policy};
use signature::Secret;

use crate::{
    cloudevent::Binding,
    sending::{Sending, publisher, within},
};

/// Posts each message to one URL. See the [module](self).
#[derive(Clone)]
pub struct Webhook {
    client: Client,
    url: Url,
    secret: Secret,
    sending: Sending,
}

publisher!(Webhook);

impl Webhook {
    /// From an `https://` or `http://` URL, with any `user:password@`, and a secret of the form `whsec_…`.
    pub fn new(url: &str, secret: &str) -> Result<Self, Error> {
        Self::with_client(url, secret, Client::builder())
    }

    /// With your own client's settings. It follows no redirects, whatever they say.
    pub fn with_client(url: &str, secret: &str, client: ClientBuilder) -> Result<Self, Error> {
        crate::choose_tls_provider();
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let client = client.redirect(Policy::none()).build();
        Ok(Self {
            url: url.ok_or_else(|| crate::bad_url("https://host/path"))?,
            client: client
                .map_err(|error| Error::Invalid(format!("cannot make an HTTP client: {}", Failure::from(error))))?,
            secret: Secret::parse(secret)?,
            sending: Sending::default(),
        })
    }

    async fn send(&self, message: &Message) -> Result<(), Failure> {
        let (id, timestamp) = (message.id().to_string(), signature::now().to_string());
        let mut request = (self.client.post(self.url.clone()).body(message.payload().to_vec()))
            .header(signature::SIGNATURE, self.secret.sign(&id, &timestamp, message.payload()))
            .header(signature::ID, id)
            .header(signature::TIMESTAMP, timestamp);
        for (name, value) in Binding::HTTP.encode(message, &self.sending.source) {
            request = request.header(name, value);
        }
        // The URL may hold a token.
        match request.send().await.map_err(reqwest::Error::without_url) {
            Ok(response) => judge(&response),
            Err(error) if error.is_builder() => Err(Failure::permanent(error)),
            Err(error) => Err(Failure::unavailable(error)),
        }
    }
}

impl Publisher for Webhook {
    async fn publish(&self, message: &Message) -> Result<(), Failure> {
        within(self.sending.timeout, self.send(message)).await
    }
}

fn judge(response: &Response) -> Result<(), Failure> {
    let error = format!("the endpoint answered {}", response.status());
    Err(match (response.status().as_u16(), retry_after(response)) {
        (200..300, _) => return Ok(()),
        (429 | 503, Some(delay)) => Failure::retry_after(delay, error),
        (401 | 408 | 429 | 502..=504, _) => Failure::unavailable(error),
        (400 | 413 | 415 | 422 | 431, _) => Failure::permanent(error),
        (300..400, _) => format!("{error}, and redirects are not followed").into(),
        _ => error.into(),
    })
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    Some(
        text.parse()
            .map(Duration::from_secs)
            .ok()
            .or_else(until)?
            .clamp(Duration::from_secs(1), Duration::from_secs(3600)),
    )
}
