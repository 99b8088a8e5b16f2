//! The headers that the host adds to a guest's requests.

use std::path::PathBuf;

use hyper::header::{self, HeaderName, HeaderValue};
use rewarm_types::HostName;
use serde::{Deserialize, Serialize};

use crate::secret::{self, Form};
use crate::{HostPattern, SettingError};

/// These say where a request goes and where it ends.
const RESERVED_HEADERS: [HeaderName; 5] =
    [header::HOST, header::CONNECTION, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::UPGRADE];

/// A VM's credentials, and what it takes to add them inside TLS.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Injection {
    /// Of two for the same host and header, the later is sent.
    pub credentials: Vec<Credential>,
    /// Where the [`Authority`](crate::Authority) is kept.
    pub authority_file: PathBuf,
    /// The authorities that vouch for servers, in place of the system's.
    pub ca_bundle: Option<PathBuf>,
}

/// A header for every request to one host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    /// One name. Its port is 443 unless it says otherwise, or 80 with `plain_http`.
    pub host: HostPattern,
    /// The header's name, if not `Authorization`.
    pub header: Option<String>,
    /// A word to put before the secret, such as `Bearer`.
    pub scheme: Option<String>,
    /// Sends the secret as this user's password, in the Basic scheme.
    pub user: Option<String>,
    /// The file that holds the secret.
    pub secret_file: PathBuf,
    /// The only authorities that may vouch for this host.
    pub ca_file: Option<PathBuf>,
    /// The host speaks HTTP without TLS, and gets the secret all the same.
    #[serde(default)]
    pub plain_http: bool,
}

impl Credential {
    /// Checks all but the files.
    pub fn validate(&self) -> Result<(), SettingError> {
        if self.host.name().is_none() {
            return Err(self.refuse("`host` must be one name, not a wildcard or an address"));
        }
        if self.plain_http && self.ca_file.is_some() {
            return Err(self.refuse("`ca_file` has no use with `plain_http`"));
        }
        self.header_name().and(self.form()).map(drop)
    }

    /// Checks that the secret can be read and sent.
    pub fn check_secret(&self) -> Result<(), SettingError> {
        self.read_header().map(drop)
    }

    pub(crate) fn is_for(&self, name: &HostName, port: u16, plain_http: bool) -> bool {
        self.host.name() == Some(name) && self.port() == port && self.plain_http == plain_http
    }

    pub(super) fn port(&self) -> u16 {
        self.host.port().unwrap_or(if self.plain_http { 80 } else { 443 })
    }

    /// Blocks to read the secret.
    pub(crate) fn read_header(&self) -> Result<(HeaderName, HeaderValue), SettingError> {
        Ok((self.header_name()?, secret::header_value(&self.secret_file, self.form()?)?))
    }

    pub(crate) fn header_name(&self) -> Result<HeaderName, SettingError> {
        match self.header.as_deref().map_or(Ok(header::AUTHORIZATION), str::parse) {
            Ok(name) if RESERVED_HEADERS.contains(&name) => Err(self.refuse("`header` cannot hold a secret")),
            Ok(name) => Ok(name),
            Err(_) => Err(self.refuse("`header` must be a header's name alone, such as \"X-Api-Key\"")),
        }
    }

    fn form(&self) -> Result<Form<'_>, SettingError> {
        match (self.scheme.as_deref().map(str::trim), &self.user) {
            (None, None) => Ok(Form::Bare),
            (Some(scheme), None) if scheme.parse::<HeaderName>().is_ok() => Ok(Form::After(scheme)),
            (Some(_), None) => Err(self.refuse("`scheme` must be one word, such as \"Bearer\"")),
            (None, Some(user)) if user.contains(':') => Err(self.refuse("`user` cannot hold a colon")),
            (None, Some(user)) => Ok(Form::Basic(user)),
            (Some(_), Some(_)) => Err(self.refuse("`user` means the Basic scheme, so leave out `scheme`")),
        }
    }

    fn refuse(&self, problem: &'static str) -> SettingError {
        SettingError::Credential { host: self.host.clone(), problem }
    }
}
