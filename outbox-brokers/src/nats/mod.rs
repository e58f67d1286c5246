//! NATS JetStream. A message's topic is its subject, which one of your streams must capture.
//!
//! ```
//! use outbox_brokers::nats::Nats;
//!
//! let nats = Nats::new("nats://user:password@localhost:4222")?.source("billing");
//! let config = outbox::runtime::Config::default()
//!     .consumer("orders", nats.consumer("ORDERS", "billing"))
//!     .publisher("nats", nats);
//! # Ok::<_, outbox::Error>(())
//! ```

mod consume;

use std::{error::Error as _, sync::Arc};

pub use async_nats;
use async_nats::{
    Client, ConnectOptions, HeaderMap, HeaderName, HeaderValue, ServerAddr,
    connection::State,
    jetstream::{
        self, Context, ErrorCode,
        context::{GetStreamByNameErrorKind, PublishError, PublishErrorKind},
    },
};
pub use consume::NatsConsumer;
use outbox::{Error, Failure, Message, Publisher, ResultExt};

use crate::{
    cloudevent::Binding,
    link::Link,
    plain,
    sending::{Sending, publisher},
};

/// Publishes to JetStream. See the [module](self).
#[derive(Clone)]
pub struct Nats {
    link: Arc<Link<Client>>,
    sending: Sending,
}

publisher!(Nats);

impl Nats {
    /// From `nats://` or `tls://`, with `user:password@` or `token@`. Separate a cluster's URLs by commas.
    pub fn new(url: &str) -> Result<Self, Error> {
        crate::choose_tls_provider();
        let servers: Result<Vec<ServerAddr>, _> = url.split(',').map(|one| one.trim().parse()).collect();
        let servers = servers.map_err(|_| crate::bad_url("nats://user:password@host:4222"))?;
        let login = servers.first().and_then(|first| Some((plain(first.username()?), first.password().map(plain))));
        // The client logs its addresses.
        let without_login = |server: ServerAddr| {
            let mut url = server.into_inner();
            let _ = (url.set_password(None), url.set_username(""));
            ServerAddr::from_url(url).ok()
        };
        let servers: Vec<_> = servers.into_iter().filter_map(without_login).collect();
        let link = Link::new(move || {
            let options = match login.clone() {
                Some((user, Some(password))) => ConnectOptions::with_user_and_password(user, password),
                Some((token, None)) => ConnectOptions::with_token(token),
                None => ConnectOptions::new(),
            };
            let servers = servers.clone();
            async move { Ok(options.connect(servers).await?) }
        });
        Ok(Self { link, sending: Sending::default() })
    }

    /// From your own client. Give it `retry_on_initial_connect` to start while NATS is down.
    pub fn from_client(client: Client) -> Self {
        Self { link: Link::new(move || std::future::ready(Ok(client.clone()))), sending: Sending::default() }
    }

    async fn send(&self, client: &Client, message: &Message, headers: HeaderMap) -> Result<(), Failure> {
        if client.connection_state() != State::Connected {
            return Err(Failure::unavailable("not connected to NATS"));
        }
        let (mut jetstream, subject) = (jetstream::new(client.clone()), message.topic());
        jetstream.set_timeout(self.sending.timeout);
        let sent = async {
            jetstream.publish_with_headers(subject.to_owned(), headers, message.payload().to_vec().into()).await?.await
        };
        match sent.await {
            Ok(_) => Ok(()),
            Err(error) => Err(sort(&jetstream, subject, error).await),
        }
    }
}

impl Publisher for Nats {
    async fn publish(&self, message: &Message) -> Result<(), Failure> {
        let (subject, source) = (message.topic(), &self.sending.source);
        let is_token = |token: &str| {
            !token.is_empty() && !token.contains(|c: char| c.is_whitespace() || c.is_control() || "*>".contains(c))
        };
        // A subject that starts with `$` is a command to the server.
        if !subject.split('.').all(is_token) || subject.starts_with('$') || subject.starts_with("_INBOX") {
            return Err(Failure::permanent(format!(
                "the topic {subject:?} is not a NATS subject that events can be sent to"
            )));
        }
        let mut headers = HeaderMap::new();
        // The server drops copies across a whole stream, so this tells one publisher's from another's.
        let copy_id = ("Nats-Msg-Id".into(), format!("{} {subject} {}", message.id(), source.escape_default()));
        for (name, value) in Binding::NATS.encode(message, source).into_iter().chain([copy_id]) {
            headers.insert(name.parse::<HeaderName>().permanent()?, value.parse::<HeaderValue>().permanent()?);
        }
        self.link.send(self.sending.timeout, async |client| self.send(&client, message, headers).await).await
    }
}

async fn sort(jetstream: &Context, subject: &str, error: PublishError) -> Failure {
    let answer = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
    let too_large = [ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM, ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM];
    match (error.kind(), answer) {
        (PublishErrorKind::MaxPayloadExceeded, _) => Failure::permanent(error),
        // Nobody answers for a stream that is starting, either.
        (PublishErrorKind::StreamNotFound, _) => {
            match jetstream.stream_by_subject(subject).await.map_err(|error| error.kind()) {
                Err(GetStreamByNameErrorKind::NotFound) => Failure::permanent(format!(
                    "no JetStream stream captures the subject {subject}: create one, then replay"
                )),
                _ => Failure::unavailable(error),
            }
        }
        (_, Some(answer)) if too_large.contains(&answer.error_code()) => Failure::permanent(error),
        (_, Some(answer))
            if !matches!(answer.code(), 429 | 503) && answer.error_code() != ErrorCode::ACCOUNT_RESOURCES_EXCEEDED =>
        {
            error.into()
        }
        _ => Failure::unavailable(error),
    }
}
