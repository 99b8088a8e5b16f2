//! The settings of an upstream proxy.

use std::num::NonZeroU16;
use std::path::PathBuf;

use hyper::Uri;
use hyper::header::HeaderValue;
use serde::{Deserialize, Serialize};

use crate::secret::{self, Form};
use crate::{HostPattern, SettingError};

/// An HTTP proxy that opens a guest's connections with `CONNECT`, once the policy has allowed them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proxy {
    /// Where it listens.
    pub url: ProxyUrl,
    /// Who to sign in as, with the Basic scheme.
    pub user: Option<String>,
    /// The file that holds that user's password.
    pub password_file: Option<PathBuf>,
    /// What is dialled directly. An entry without a port means every port.
    #[serde(default)]
    pub no_proxy: Vec<HostPattern>,
    /// Asks for the name, not for the address that the policy checked. The proxy then looks the name up again,
    /// and so must itself refuse what is private.
    #[serde(default)]
    pub by_name: bool,
}

impl Proxy {
    /// Checks all but the file.
    pub fn validate(&self) -> Result<(), SettingError> {
        match (&self.user, &self.password_file) {
            (Some(user), Some(_)) if user.contains(':') => {
                Err(SettingError::Proxy("`user` cannot hold a colon"))
            }
            (Some(_), Some(_)) | (None, None) => Ok(()),
            _ => Err(SettingError::Proxy("`user` and `password_file` go together")),
        }
    }

    /// Checks that the password, if there is one, can be read and sent.
    pub fn check_secret(&self) -> Result<(), SettingError> {
        self.read_authorization().map(drop)
    }

    /// Blocks to read the password.
    pub(crate) fn read_authorization(&self) -> Result<Option<HeaderValue>, SettingError> {
        let login = self.user.as_ref().zip(self.password_file.as_ref());
        login.map(|(user, path)| secret::header_value(path, Form::Basic(user))).transpose()
    }
}

/// `http://HOST:PORT`, with no credentials in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ProxyUrl {
    /// An IPv6 address keeps its brackets.
    host: String,
    port: u16,
}

impl ProxyUrl {
    pub(crate) fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.host == "localhost"
            || self.host().parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
    }
}

impl TryFrom<String> for ProxyUrl {
    type Error = SettingError;

    fn try_from(text: String) -> Result<Self, SettingError> {
        if text.contains('@') {
            return Err(SettingError::Proxy(
                "take the login out of `url`, and set `user` and `password_file`",
            ));
        }
        let parse = || {
            let uri: Uri = text.parse().ok()?;
            let (authority, host) = (uri.authority()?.as_str(), uri.host()?);
            let port = match authority.strip_prefix(host)? {
                "" => 80,
                rest => rest.strip_prefix(':')?.parse::<NonZeroU16>().ok()?.get(),
            };
            let is_plain = uri.scheme_str() == Some("http") && uri.path() == "/" && uri.query().is_none();
            (is_plain && !host.is_empty()).then(|| Self { host: host.to_ascii_lowercase(), port })
        };
        parse().ok_or(SettingError::Proxy(
            "`url` must be \"http://HOST:PORT\"; HTTPS and SOCKS are not supported",
        ))
    }
}

impl std::fmt::Display for ProxyUrl {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "http://{}:{}", self.host, self.port)
    }
}

impl From<ProxyUrl> for String {
    fn from(url: ProxyUrl) -> Self {
        url.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_http_with_a_host_and_at_most_a_port() {
        let parse = |text: &str| ProxyUrl::try_from(text.to_owned()).map(String::from).ok();
        assert_eq!(parse("http://Proxy.test/").unwrap(), "http://proxy.test:80");
        assert_eq!(parse("http://[::1]:3128").unwrap(), "http://[::1]:3128");
        let mistakes = "p.test:1 https://p.test socks5://p.test http://p.test/a.pac http://p.test:0 \
                        http://p.test:65536 http://:1 http://user:password@p.test";
        for text in mistakes.split(' ') {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
