use std::net::SocketAddr;

use anyhow::{Result, ensure};
use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use crate::{database, input, output, serve};

#[derive(clap::Args)]
pub struct Dashboard {
    /// Where to listen. An address other than loopback needs --password
    #[arg(long, alias = "bind", env = "OUTBOX_DASHBOARD_LISTEN", default_value = "127.0.0.1:8087", value_parser = input::address, value_name = "ADDRESS")]
    listen: SocketAddr,
    /// Ask for this password, with any user name. It travels unencrypted unless a proxy adds TLS
    #[arg(long, env = "OUTBOX_DASHBOARD_PASSWORD", hide_env_values = true)]
    password: Option<String>,
}

impl Dashboard {
    pub async fn run(self, database: &database::Options) -> Result<()> {
        let password = self.password.map(|password| password.trim().to_owned()).filter(|password| !password.is_empty());
        ensure!(
            password.is_some() || self.listen.ip().is_loopback(),
            "anyone who reaches {} could read and discard messages: set OUTBOX_DASHBOARD_PASSWORD, or listen on 127.0.0.1",
            self.listen
        );
        let (pages, terminated) = (outbox_dashboard::router(database.admin().await?), serve::termination()?);
        let app = match password {
            Some(password) => pages.layer(from_fn_with_state(password, log_in)),
            None => outbox_dashboard::loopback_only(pages),
        };
        let listener = serve::listen(self.listen).await?;
        output::print(format_args!("The dashboard is at http://{}/", listener.local_addr()?))?;
        tokio::select! {
            ended = axum::serve(listener, app) => Ok(ended?),
            () = terminated => Ok(()),
        }
    }
}

async fn log_in(State(password): State<String>, request: Request, next: Next) -> Response {
    let login = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let login = login.and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded).ok()).unwrap_or_default();
    match login.splitn(2, |&byte| byte == b':').nth(1).is_some_and(|given| given.ct_eq(password.as_bytes()).into()) {
        true => next.run(request).await,
        false => (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"outbox\", charset=\"UTF-8\"")])
            .into_response(),
    }
}
