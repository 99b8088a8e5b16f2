//! The routes with which an admin gives sessions a model: a provider's key, the models to offer, and a trial.

use rewarm_api::{
    Code, ModelSetup, Nothing, OfferModels, Provider, ProviderInfo, SetProviderKey, TriedModel, TryModel,
    routes,
};

use crate::access::Call;
use crate::http::Api;
use crate::settings::stored::{ProviderKey, provider_id};
use crate::{Error, Result, to_json};

const MAX_MODELS: usize = 100;
const MAX_MODEL_NAME_BYTES: usize = 256;
const MAX_KEY_BYTES: usize = 8 << 10;

/// Sent to a server that wants no key, since a provider's protocol always has one.
const NO_KEY: &str = "no-key-is-set";

pub(super) fn add(api: &mut Api) {
    api.get(routes::GET_MODEL_SETUP, show);
    api.post(routes::SET_PROVIDER_KEY, set_key);
    api.post(routes::OFFER_MODELS, offer);
    api.post(routes::TRY_MODEL, try_model);
}

async fn show(call: Call, _: Nothing) -> Result<ModelSetup> {
    let stored = call.stored();
    let provider = |provider| {
        let entry = stored.entry(&provider_id(provider));
        let key = stored.provider_key(provider);
        ProviderInfo {
            provider,
            stored: entry.map(|entry| entry.updated),
            is_unreadable: entry.is_some() && key.is_none(),
            url: key.and_then(|key| key.url),
            is_in_environment: call.options.keys.has(provider),
        }
    };
    let configured = call.config().unwrap_or_default().for_sessions();
    let self_contained = configured.models.iter().filter(|(_, traits)| traits.is_self_contained());
    Ok(ModelSetup {
        providers: Provider::ALL.map(provider).into(),
        offered: stored.models.clone(),
        self_contained: self_contained.map(|(name, _)| name.clone()).collect(),
        configured: configured.models.into_keys().collect(),
        configured_default: configured.sessions.model,
    })
}

async fn set_key(call: Call, SetProviderKey { provider, key, url }: SetProviderKey) -> Result<ModelSetup> {
    let id = provider_id(provider);
    match key {
        Some(key) => _ = call.store(id, &to_json(&checked(key.trim(), url)?)).await?,
        None => call.remove_stored(&id).await?,
    }
    show(call, Nothing {}).await
}

fn checked(key: &str, url: Option<String>) -> Result<ProviderKey> {
    let is_usable = |url: &String| {
        url::Url::parse(url).is_ok_and(|url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        })
    };
    let problem = if !url.iter().all(is_usable) {
        "a server's address starts with https:// or http://, and holds no user or password"
    } else if key.len() > MAX_KEY_BYTES || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        "a key is one word of ASCII, of at most 8 KiB"
    } else if key.is_empty() && url.is_none() {
        "the provider's own server needs a key"
    } else {
        return Ok(ProviderKey { key: if key.is_empty() { NO_KEY } else { key }.to_owned(), url });
    };
    Err(Error::new(Code::BadRequest, problem))
}

async fn offer(call: Call, OfferModels { models }: OfferModels) -> Result<ModelSetup> {
    let is_word = |name: &str| {
        name.len() <= MAX_MODEL_NAME_BYTES && !name.contains(|c: char| c.is_whitespace() || c.is_control())
    };
    if models.len() > MAX_MODELS {
        return Err(Error::new(Code::BadRequest, format!("at most {MAX_MODELS} models can be offered")));
    } else if !models.iter().all(|model| is_word(&model.name)) {
        let problem = "a model's name is the one word that its provider's API knows it by";
        return Err(Error::new(Code::BadRequest, problem));
    }
    call.records.offer_models(&models).await?;
    call.load_stored().await?;
    show(call, Nothing {}).await
}

async fn try_model(call: Call, TryModel { model }: TryModel) -> Result<TriedModel> {
    let options = call.session_options(&*call.config()?);
    let keys = call.model_keys();
    let trial = async {
        let tried = rewarm_sessions::try_model(&model, &options, &keys).await;
        tried.map_err(|problem| Error::new(Code::BadModel, problem))
    };
    let trial = call.attend(trial).await?;
    Ok(TriedModel { server: trial.server, time_ms: trial.time.as_millis().try_into().unwrap_or(u64::MAX) })
}
