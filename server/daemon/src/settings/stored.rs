//! The settings that admins store through the API: providers' keys, models, tokens for git, and build secrets.
//!
//! Each host keeps them decrypted in memory, so that a restore asks no database, and reads them again when they change.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rewarm_api::{Code, Hidden, Keys, ModelName, Provider, SecretInfo, SecretScope, Source, Topic};
use rewarm_images::RepositorySettings;
use rewarm_machine::{blocking, lock};
use rewarm_records::{Change, CredentialId, CredentialRow};
use serde::{Deserialize, Serialize};

use super::config::Config;
use super::vault::Vault;
use crate::state::State;
use crate::{Error, Result};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The kind of a provider's key. The kind of a repository's secret is its scope.
const PROVIDER_KIND: &str = "provider";

/// All that is stored, at one moment.
#[derive(Default, PartialEq)]
pub(crate) struct Stored {
    entries: Vec<Entry>,
    /// The default is the first.
    pub(crate) models: Vec<ModelName>,
}

#[derive(PartialEq)]
pub(crate) struct Entry {
    id: CredentialId,
    /// `None` if it cannot be decrypted.
    value: Option<Hidden>,
    pub(crate) updated: SystemTime,
}

/// A key and its server are sealed together, so that a key is never sent to a server that it was not given for.
#[derive(Serialize, Deserialize)]
pub(crate) struct ProviderKey {
    pub(crate) key: String,
    pub(crate) url: Option<String>,
}

#[derive(Default)]
struct Cache {
    current: Mutex<Arc<Stored>>,
    /// Held while the database is read, so that an older reading cannot replace a newer, and while a key is made.
    loading: tokio::sync::Mutex<()>,
}

pub(crate) fn provider_id(provider: Provider) -> CredentialId {
    CredentialId { kind: PROVIDER_KIND.to_owned(), subject: provider.name().to_owned(), name: String::new() }
}

pub(crate) fn secret_id(scope: SecretScope, source: &Source, name: &str) -> CredentialId {
    CredentialId { kind: scope.name().to_owned(), subject: source.identity(), name: name.to_owned() }
}

impl Stored {
    pub(crate) fn entry(&self, id: &CredentialId) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.id == *id)
    }

    pub(crate) fn provider_key(&self, provider: Provider) -> Option<ProviderKey> {
        serde_json::from_str(&self.entry(&provider_id(provider))?.value.as_ref()?.0).ok()
    }

    /// The repositories' secrets, each with its value if that can be decrypted.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = (SecretInfo, Option<&Hidden>)> {
        self.entries.iter().filter_map(|Entry { id, value, updated }| {
            let scope =
                [SecretScope::Builds, SecretScope::Git].into_iter().find(|scope| scope.name() == id.kind)?;
            let info = SecretInfo {
                repository: id.subject.clone(),
                scope,
                name: id.name.clone(),
                is_unreadable: value.is_none(),
                updated: *updated,
            };
            Some((info, value.as_ref()))
        })
    }

    /// A key that cannot be decrypted leaves its provider with none, and is not passed over for another.
    fn put_key_into(&self, keys: &mut Keys, provider: Provider) {
        match self.provider_key(provider) {
            Some(ProviderKey { key, url }) => keys.use_stored(provider, Some(&key), url.as_deref()),
            None if self.entry(&provider_id(provider)).is_some() => keys.use_stored(provider, None, None),
            None => {}
        }
    }
}

impl State {
    pub(crate) fn stored(&self) -> Arc<Stored> {
        Arc::clone(&lock(&self.part::<Cache>().current))
    }

    /// What `config` says of sessions, with the models and the tokens that admins have stored.
    pub fn session_options(&self, config: &Config) -> rewarm_sessions::Options {
        let stored = self.stored();
        let mut options = config.for_sessions();
        options.sessions.model = options.sessions.model.or_else(|| stored.models.first().cloned());
        for model in &stored.models {
            options.models.entry(model.clone()).or_default();
        }
        for (secret, value) in stored.secrets().filter(|(secret, _)| secret.scope == SecretScope::Git) {
            options.git_tokens.extend(value.map(|token| (secret.repository, token.clone())));
        }
        options
    }

    /// What `config` says of single repositories, with their stored build secrets.
    pub(super) fn repository_settings(&self, config: &Config) -> BTreeMap<String, RepositorySettings> {
        let mut repositories = config.repositories.clone();
        for (secret, value) in
            self.stored().secrets().filter(|(secret, _)| secret.scope == SecretScope::Builds)
        {
            repositories
                .entry(secret.repository)
                .or_default()
                .stored_secrets
                .insert(secret.name, value.cloned());
        }
        repositories
    }

    /// The keys for a caller who brings none: for each provider the stored one, or else the daemon's variables.
    pub fn model_keys(&self) -> Keys {
        let stored = self.stored();
        let mut keys = self.options.keys.clone();
        Provider::ALL.into_iter().for_each(|provider| stored.put_key_into(&mut keys, provider));
        keys
    }

    /// A caller's own keys come first. The stored ones serve for the providers that they have none for.
    pub(super) fn keys_for(&self, brought: Option<Keys>) -> Keys {
        let Some(mut keys) = brought.filter(|keys| keys.secrets().next().is_some()) else {
            return self.model_keys();
        };
        let stored = self.stored();
        for provider in Provider::ALL {
            if !keys.has(provider) {
                stored.put_key_into(&mut keys, provider);
            }
        }
        keys
    }

    /// Encrypts and keeps a credential. Returns the time that it has.
    pub(crate) async fn store(&self, id: CredentialId, value: &str) -> Result<SystemTime> {
        let data_dir = self.options.data_dir.clone();
        let vault = {
            let cache = self.part::<Cache>();
            let _loading = cache.loading.lock().await;
            blocking(move || Vault::open_or_create(&data_dir)).await?
        };
        let updated = SystemTime::now();
        self.records.save_credential(&CredentialRow { sealed: vault.seal(&id, value), id, updated }).await?;
        self.load_stored().await.map(|()| updated)
    }

    pub(crate) async fn remove_stored(&self, id: &CredentialId) -> Result<()> {
        if !self.records.remove_credential(id).await? {
            return Err(Error::new(Code::NotFound, format!("there is no such secret for {}", id.subject)));
        }
        self.load_stored().await
    }

    /// Reads all that is stored.
    pub(crate) async fn load_stored(&self) -> Result<()> {
        let cache = self.part::<Cache>();
        let _loading = cache.loading.lock().await;
        let rows = self.records.credentials().await?;
        let data_dir = self.options.data_dir.clone();
        let vault = blocking(move || Vault::open(&data_dir)).await?;
        let entry = |CredentialRow { id, sealed, updated }| Entry {
            value: vault.as_ref().and_then(|vault| vault.unseal(&id, &sealed)),
            id,
            updated,
        };
        let entries = rows.into_iter().map(entry).collect();
        let stored = Stored { entries, models: self.records.offered_models().await? };
        if stored != *self.stored() {
            *lock(&cache.current) = Arc::new(stored);
            self.records.announce(Change::Settings);
        }
        Ok(())
    }
}

/// Takes up what is stored through other hosts, or by a request whose caller left before its end, for ever.
pub(crate) async fn keep_loaded(state: &State) {
    let mut changes = state.records.subscribe();
    loop {
        while state.load_stored().await.is_err() {
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        let is_of_secrets = |change: &Change| {
            matches!(change, Change::Published(Topic::Secrets) | Change::Relayed(Topic::Secrets))
        };
        changes.wait_for(is_of_secrets).await;
    }
}
