//! Encrypting the credentials that admins store, with ChaCha20-Poly1305 and a key in a file beside the database.
//!
//! A sealed value is a random nonce, the ciphertext and its tag. The tag covers the credential's id too, so a value
//! cannot be moved to another repository or provider.

use std::io::ErrorKind;
use std::path::Path;

use rewarm_api::{Code, Hidden, Topic};
use rewarm_records::{CredentialId, CredentialRow, Records};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::access::secret;
use crate::{Error, Result, to_json};

/// The key, in the data directory.
pub(crate) const VAULT_KEY_FILE: &str = "state/credentials.key";

pub(crate) struct Vault {
    pub(crate) key: [u8; 32],
}

impl Vault {
    /// `None` if there is no file yet, or it is not a key's length and so can open nothing.
    pub(crate) fn open(data_dir: &Path) -> Result<Option<Self>> {
        let path = data_dir.join(VAULT_KEY_FILE);
        match std::fs::read(&path) {
            Ok(bytes) => Ok(bytes.try_into().ok().map(|key| Self { key })),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::new(Code::Internal, format!("{}: {error}", path.display()))),
        }
    }

    /// A new key is durable before anything is sealed with it.
    pub(crate) fn open_or_create(data_dir: &Path) -> Result<Self> {
        if let Some(vault) = Self::open(data_dir)? {
            return Ok(vault);
        }
        let key = secret::random_key();
        rewarm_blockstore::publish_file(&data_dir.join(VAULT_KEY_FILE), &key)?;
        Ok(Self { key })
    }

    pub(crate) fn seal(&self, id: &CredentialId, value: &str) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut bytes = value.as_bytes().to_vec();
        self.cipher()
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), label(id), &mut bytes)
            .expect("a credential is far below the cipher's limit");
        [&nonce[..], &bytes].concat()
    }

    /// `None` if it was sealed with another key, or has been changed.
    pub(crate) fn unseal(&self, id: &CredentialId, sealed: &[u8]) -> Option<Hidden> {
        let (nonce, bytes) = sealed.split_first_chunk::<NONCE_LEN>()?;
        let mut bytes = bytes.to_vec();
        let value =
            self.cipher().open_in_place(Nonce::assume_unique_for_key(*nonce), label(id), &mut bytes).ok()?;
        String::from_utf8(value.to_vec()).ok().map(Hidden)
    }

    /// Seals with the fleet's key those of its credentials that a joining host has brought, sealed with this one.
    pub(crate) async fn hand_over(&self, fleet: &Records) -> Result<()> {
        let key = fleet.settle_key(VAULT_KEY_FILE, self.key.into()).await?;
        let damaged = |_| Error::new(Code::Damaged, format!("the fleet's {VAULT_KEY_FILE} is not a key"));
        let theirs = Self { key: key.try_into().map_err(damaged)? };
        for row in fleet.credentials().await? {
            if let Some(value) = self.unseal(&row.id, &row.sealed) {
                fleet
                    .save_credential(&CredentialRow { sealed: theirs.seal(&row.id, &value.0), ..row })
                    .await?;
            }
        }
        // No daemon runs here to pass the news on.
        Ok(fleet.relay(Topic::Secrets).await?)
    }

    fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(
            UnboundKey::new(&CHACHA20_POLY1305, &self.key).expect("the key has the cipher's length"),
        )
    }
}

fn label(id: &CredentialId) -> Aad<String> {
    Aad::from(to_json(&[&id.kind, &id.subject, &id.name]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_key_under_its_id_and_unchanged() {
        let id =
            CredentialId { kind: "git".into(), subject: "https://git.test/a".into(), name: String::new() };
        let vault = Vault { key: [1; 32] };
        let mut sealed = vault.seal(&id, "s3cret");
        assert_eq!(vault.unseal(&id, &sealed), Some(Hidden("s3cret".into())));
        assert_ne!(sealed, vault.seal(&id, "s3cret"));

        let another = CredentialId { subject: "https://git.test/b".into(), ..id.clone() };
        assert_eq!(vault.unseal(&another, &sealed), None);
        assert_eq!(Vault { key: [2; 32] }.unseal(&id, &sealed), None);
        assert_eq!(vault.unseal(&id, &sealed[..5]), None);
        sealed[NONCE_LEN] ^= 1;
        assert_eq!(vault.unseal(&id, &sealed), None);
    }
}
