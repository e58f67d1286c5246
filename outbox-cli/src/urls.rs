//! Refusing the parameters of a URL that a client would silently ignore. Other tools spell them differently, and one that
//! is ignored can mean a connection without TLS, or tables in the wrong schema.

use anyhow::{Result, bail};
use sha2::{Digest, Sha256};

/// The parameters that a client heeds.
struct Vocabulary {
    known: &'static [&'static str],
    /// How to ask it for TLS.
    tls: &'static str,
}

const POSTGRES: Vocabulary = Vocabulary {
    known: &[
        "sslmode",
        "ssl-mode",
        "sslrootcert",
        "ssl-root-cert",
        "ssl-ca",
        "sslcert",
        "ssl-cert",
        "sslkey",
        "ssl-key",
        "statement-cache-capacity",
        "host",
        "hostaddr",
        "port",
        "dbname",
        "user",
        "password",
        "application_name",
        "options",
    ],
    tls: "`sslmode=verify-full`, or `sslmode=require` to skip checking the certificate",
};
const MYSQL: Vocabulary = Vocabulary {
    known: &[
        "sslmode",
        "ssl-mode",
        "sslca",
        "ssl-ca",
        "sslcert",
        "ssl-cert",
        "sslkey",
        "ssl-key",
        "tls-sni-servername",
        "charset",
        "collation",
        "statement-cache-capacity",
        "socket",
        "timezone",
        "time-zone",
    ],
    tls: "`ssl-mode=verify_identity`, or `ssl-mode=required` to skip checking the certificate",
};
const SQLITE: Vocabulary =
    Vocabulary { known: &["mode", "cache", "immutable", "vfs"], tls: "nothing, since SQLite is a file" };
const NATS: Vocabulary = Vocabulary { known: &[], tls: "the scheme `tls://`" };
const REDIS: Vocabulary = Vocabulary { known: &["protocol"], tls: "the scheme `rediss://`" };
const AMQP: Vocabulary = Vocabulary {
    known: &["frame_max", "channel_max", "heartbeat", "connection_timeout", "auth_mechanism"],
    tls: "the scheme `amqps://`",
};

fn parameters(url: &str) -> url::form_urlencoded::Parse<'_> {
    let query = url.split('#').next().and_then(|url| url.split_once('?')).map_or("", |(_, query)| query);
    // An `@` after the `?` means that the `?` is part of a password. The client will then refuse the URL.
    let is_in_login = query.split('=').next().is_some_and(|name| name.contains('@'));
    url::form_urlencoded::parse(if is_in_login { "" } else { query }.as_bytes())
}

pub fn check_database(url: &str) -> Result<()> {
    let vocabulary = match url.split(':').next().unwrap_or_default() {
        "postgres" | "postgresql" => &POSTGRES,
        "mysql" | "mariadb" => &MYSQL,
        "sqlite" => &SQLITE,
        _ => return Ok(()),
    };
    for (name, value) in parameters(url) {
        let is_setting = url.starts_with("postgres") && name.starts_with("options[") && name.ends_with(']');
        if !is_setting {
            vocabulary.check("the database's URL", &name)?;
        }
        if matches!(&*name, "charset" | "collation") && !value.to_lowercase().starts_with("utf8mb4") {
            bail!(
                "the database's URL has a `{name}` that lacks some characters: write `charset=utf8mb4`, or leave it out"
            );
        }
    }
    Ok(())
}

/// Kafka's client refuses what it does not know, and a webhook's parameters are the receiver's.
pub fn check_broker(url: &str) -> Result<()> {
    let vocabulary = match url.split(':').next().unwrap_or_default() {
        "nats" | "tls" => &NATS,
        "redis" | "rediss" => &REDIS,
        "amqp" | "amqps" => &AMQP,
        _ => return Ok(()),
    };
    parameters(url).try_for_each(|(name, _)| vocabulary.check("--to", &name))
}

impl Vocabulary {
    /// The error names the parameter and not its value, which may be a secret.
    fn check(&self, what: &str, name: &str) -> Result<()> {
        if self.known.contains(&name) {
            return Ok(());
        }
        let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
        let ours = plain(name);
        let has = |words: &[&str]| words.iter().any(|word| ours.contains(word));
        let advice = match self.known.iter().find(|known| plain(known) == ours) {
            Some(known) => format!("write `{known}`"),
            None if has(&["ssl", "tls", "encrypt", "secur"]) => format!("for TLS, write {}", self.tls),
            None if has(&["schema", "searchpath"]) => "give the schema as --schema or OUTBOX_SCHEMA".into(),
            None if self.known.is_empty() => "leave it out".into(),
            None => format!("leave it out, or use one of {}", self.known.join(", ")),
        };
        bail!("{what} has the parameter `{name}`, which would be ignored: {advice}")
    }
}

/// Names a broker without giving away how to use it. A webhook's path or query may be a secret, so those are hashed.
pub fn without_secrets(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or((url, ""));
    let is_webhook = scheme.starts_with("http");
    let address = |server: &str| {
        let server = server.rsplit_once("://").map_or(server, |(_, server)| server);
        let (authority, path) = server.split_at(server.find(['/', '?']).unwrap_or(server.len()));
        let host = authority.rsplit('@').next().unwrap_or_default().trim().to_lowercase();
        let path = if is_webhook { path } else { path.split('?').next().unwrap_or_default() }.trim_end_matches('/');
        let digest: String = Sha256::digest(path).iter().take(4).map(|byte| format!("{byte:02x}")).collect();
        if path.is_empty() { host } else { format!("{host}/[{digest}]") }
    };
    // A comma separates servers only after the login, which may have one too.
    let is_list_of_urls = rest.contains("://");
    let rest = if is_webhook || is_list_of_urls { rest } else { rest.rsplit('@').next().unwrap_or_default() };
    let mut servers: Vec<_> = if is_webhook { vec![address(rest)] } else { rest.split(',').map(address).collect() };
    servers.sort();
    format!("{scheme}://{}", servers.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_that_would_be_ignored_is_refused_with_the_spelling_that_works() {
        for (url, advice) in [
            ("postgres://h/d?ssl=true", "sslmode=verify-full"),
            ("postgres://h/d?sslMode=require", "write `sslmode`"),
            ("postgres://h/d?sslmode=require&schema=shop", "--schema"),
            ("postgresql://h/d?currentSchema=shop", "--schema"),
            ("postgres://h/d?search_path=shop", "--schema"),
            ("postgres://h/d?ApplicationName=x", "write `application_name`"),
            ("postgres://h/d?pgbouncer=true", "leave it out"),
            ("mysql://h/d?sslMode=REQUIRED", "write `sslmode`"),
            ("mysql://h/d?useSSL=true", "ssl-mode=verify_identity"),
            ("mariadb://h/d?tls=true", "ssl-mode=verify_identity"),
            ("mysql://h/d?charset=utf8", "charset=utf8mb4"),
            ("mysql://h/d?collation=latin1_bin", "charset=utf8mb4"),
            ("nats://h?tls=true", "tls://"),
            ("redis://h?ssl=true", "rediss://"),
            ("amqp://h?ssl=true", "amqps://"),
        ] {
            let error = check_database(url).and(check_broker(url)).unwrap_err().to_string();
            assert!(error.contains(advice), "{url}: {error}");
        }
        assert!(!check_database("postgres://h/d?passwd=s3cret").unwrap_err().to_string().contains("s3cret"));
    }

    #[test]
    fn parameters_that_are_heeded_pass() {
        for url in [
            "postgres://u:p@h/d?sslmode=require&options[search_path]=shop&options=-c%20a%3Db",
            "mysql://h/d?ssl-mode=REQUIRED&charset=UTF8MB4",
            "sqlite:file.db?mode=rwc",
            "amqp://h/%2f?heartbeat=10",
            "https://h/hook?anything=1",
        ] {
            assert!(check_database(url).and(check_broker(url)).is_ok(), "{url}");
        }
    }

    #[test]
    fn a_destination_has_no_secret_and_survives_a_new_password() {
        assert_eq!(without_secrets("nats://u:s3cret@B:4222,nats://u:s3cret@a:4222/"), "nats://a:4222,b:4222");
        assert_eq!(without_secrets("kafka://u:s3,cret@b:1,a:1?sasl.password=s3cret"), "kafka://a:1,b:1");
        let [one, other] = ["https://h/hook/s3cret", "https://h/hook/other"].map(without_secrets);
        assert!(one != other && one.starts_with("https://h/[") && !one.contains("s3cret"), "{one}");
    }
}
