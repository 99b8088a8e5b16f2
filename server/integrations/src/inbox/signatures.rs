//! How each sender proves that it knows the secret.

use std::time::SystemTime;

use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use rewarm_api::Code;
use rewarm_daemon::http::header;
use rewarm_daemon::{Error, Result};
use ring::hmac;

const MAX_SKEW_SECONDS: u64 = 300;

#[derive(Clone, Copy)]
pub(super) enum Scheme {
    /// GitHub's, which Gitea sends too. It has no time.
    Forge,
    Slack,
    /// That of Standard Webhooks.
    Standard,
    /// Its time is not signed.
    Sentry,
    /// Datadog signs nothing.
    Bearer,
}

/// The key that a secret of Standard Webhooks stands for.
pub(crate) fn standard_key(secret: &str) -> Result<Vec<u8>> {
    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret));
    key.map_err(|_| Error::new(Code::BadConfig, "this webhook's secret is not in Base64"))
}

impl Scheme {
    pub(super) fn verify(self, secret: &str, headers: &HeaderMap, body: &[u8]) -> Result<()> {
        let get = |name| header(headers, name).unwrap_or_default();
        let hexadecimal =
            |name, prefix| get(name).strip_prefix(prefix).and_then(|text| hex::decode(text).ok());
        let signs = |key: &[u8], prefix: &str, tags: Vec<Vec<u8>>| {
            let key = hmac::Key::new(hmac::HMAC_SHA256, key);
            let signed = [prefix.as_bytes(), body].concat();
            tags.iter().take(4).any(|tag| hmac::verify(&key, &signed, tag).is_ok())
        };
        let signs_in = |name, label, prefix: &str| {
            signs(secret.as_bytes(), prefix, Vec::from_iter(hexadecimal(name, label)))
        };
        let (is_signed, time) = match self {
            Self::Forge => (signs_in("x-hub-signature-256", "sha256=", ""), None),
            Self::Sentry => (signs_in("sentry-hook-signature", "", ""), Some(get("sentry-hook-timestamp"))),
            Self::Slack => {
                let time = get("x-slack-request-timestamp");
                (signs_in("x-slack-signature", "v0=", &format!("v0:{time}:")), Some(time))
            }
            Self::Standard => {
                let key = standard_key(secret)?;
                let tags = get("webhook-signature")
                    .split(' ')
                    .filter_map(|each| BASE64_STANDARD.decode(each.strip_prefix("v1,")?).ok());
                let time = get("webhook-timestamp");
                (signs(&key, &format!("{}.{time}.", get("webhook-id")), tags.collect()), Some(time))
            }
            // Hashes are compared in constant time.
            Self::Bearer => (
                blake3::hash(get("authorization").as_bytes())
                    == blake3::hash(format!("Bearer {secret}").as_bytes()),
                None,
            ),
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let is_fresh = |time: &str| time.parse().is_ok_and(|time| now.abs_diff(time) <= MAX_SKEW_SECONDS);
        if !is_signed {
            Err(Error::new(Code::Unauthorized, "the signature is missing or wrong"))
        } else if !time.is_none_or(is_fresh) {
            Err(Error::new(Code::Unauthorized, "the timestamp is more than five minutes off"))
        } else {
            Ok(())
        }
    }
}
