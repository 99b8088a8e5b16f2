//! Where a model is, and what proves who is asking.

use std::collections::BTreeMap;
use std::path::PathBuf;

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use rewarm_types::model::{Keys, ModelName, Provider};

use crate::{Error, Result, Traits};

const ANTHROPIC_VERSION: &str = "2023-06-01";

/// A model's server, and the headers for it.
#[derive(Clone)]
pub struct Endpoint {
    pub(crate) base: Url,
    pub(crate) headers: HeaderMap,
    /// Where the address is set, for a message.
    pub(crate) url_setting: String,
    /// Where the key is set, likewise.
    pub(crate) key_setting: String,
}

impl Endpoint {
    /// `secrets` has the content of each of the [secret files](Traits::secret_files).
    pub fn new(
        model: &ModelName,
        traits: &Traits,
        keys: &Keys,
        secrets: &BTreeMap<PathBuf, String>,
    ) -> Result<Self> {
        let entry = format!("[models.\"{model}\"]");
        let mut endpoint = if traits.is_self_contained() {
            let url = traits.url.as_deref().unwrap_or(model.provider.address().default_url);
            let key_setting = match traits.secret_files().next() {
                Some(file) => file.display().to_string(),
                None => format!("a `token_file` under {entry}"),
            };
            Self::at(url, format!("`url` under {entry}"), key_setting)?
        } else {
            Self::of_environment(model, keys)?
        };
        let secret = |file| secrets.get(file).map_or("", String::as_str);
        let setting = format!("a header under {entry}");
        if let Some(file) = &traits.token_file {
            endpoint.set("authorization", &format!("Bearer {}", secret(file)), &setting)?;
        }
        if model.provider == Provider::Anthropic {
            endpoint.set("anthropic-version", ANTHROPIC_VERSION, &setting)?;
        }
        for (name, value) in &traits.headers {
            endpoint.set(name, value, &setting)?;
        }
        for (name, file) in &traits.secret_headers {
            endpoint.set(name, secret(file), &setting)?;
        }
        Ok(endpoint)
    }

    fn of_environment(model: &ModelName, keys: &Keys) -> Result<Self> {
        let address = model.provider.address();
        let token = address.token_variable.and_then(|variable| Some((variable, keys.get(variable)?)));
        let key = keys.get(address.key_variable).map(|key| (address.key_variable, key));
        let (variable, secret) = token
            .or(key)
            .ok_or_else(|| Error::NoKey { model: model.clone(), variable: address.key_variable })?;
        let url = keys.get(address.url_variable).unwrap_or(address.default_url);
        let mut endpoint = if keys.is_stored(model.provider) {
            let stored = |what| format!("the {what} for {} on the Secrets page", model.provider.name());
            Self::at(url, stored("address"), stored("entry"))?
        } else {
            Self::at(url, address.url_variable.to_owned(), variable.to_owned())?
        };
        if model.provider == Provider::Anthropic && token.is_none() {
            endpoint.set("x-api-key", secret, variable)?;
        } else {
            endpoint.set("authorization", &format!("Bearer {secret}"), variable)?;
        }
        let lines = keys.get(address.headers_variable).unwrap_or_default().lines();
        for line in lines.filter(|line| !line.trim().is_empty()) {
            let (name, value) = line.split_once(':').ok_or_else(|| Error::BadSetting {
                setting: address.headers_variable.to_owned(),
                what: "a `NAME: VALUE` on each line",
            })?;
            endpoint.set(name.trim(), value.trim(), address.headers_variable)?;
        }
        Ok(endpoint)
    }

    fn at(url: &str, url_setting: String, key_setting: String) -> Result<Self> {
        match Url::parse(url) {
            Ok(base) if matches!(base.scheme(), "http" | "https") => {
                Ok(Self { base, headers: HeaderMap::new(), url_setting, key_setting })
            }
            _ => Err(Error::BadSetting { setting: url_setting, what: "an http or https URL" }),
        }
    }

    fn set(&mut self, name: &str, value: &str, setting: &str) -> Result<()> {
        let bad = |what| Error::BadSetting { setting: setting.to_owned(), what };
        let name = HeaderName::try_from(name).map_err(|_| bad("named as a header can be"))?;
        let mut value = HeaderValue::try_from(value).map_err(|_| bad("one line of text"))?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }

    /// The URL of a route, with any query of the base.
    pub(crate) fn url(&self, route: &[&str]) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(route);
        url
    }

    /// The scheme, host and port.
    pub(crate) fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// The base URL without its credentials and its query.
    pub(crate) fn shown(&self) -> String {
        format!("{}{}", self.origin(), self.base.path().trim_end_matches('/'))
    }

    /// Whether it is OpenAI's own service, where current models take tools only in the Responses API.
    pub(crate) fn is_openai(&self) -> bool {
        let host = self.base.host_str().unwrap_or_default();
        host == "api.openai.com" || host.ends_with(".api.openai.com")
    }
}
