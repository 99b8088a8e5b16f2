//! The credentials that admins have stored for the host's own use, and the models that they offer. The caller encrypts.

use std::time::SystemTime;

use rewarm_types::Topic;
use rewarm_types::model::ModelName;

use crate::sql::{sql, unreadable};
use crate::{Records, Result};

/// Names one credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CredentialId {
    /// What it is for.
    pub kind: String,
    /// A provider, or a repository's identity.
    pub subject: String,
    /// Empty, unless the subject can have several of this kind.
    pub name: String,
}

/// A credential as it is stored.
pub struct CredentialRow {
    /// Which it is.
    pub id: CredentialId,
    /// Its encrypted value.
    pub sealed: Vec<u8>,
    /// When it was set.
    pub updated: SystemTime,
}

impl Records {
    /// Every credential.
    pub async fn credentials(&self) -> Result<Vec<CredentialRow>> {
        let rows = sql!("SELECT kind, subject, name, sealed, updated_ms FROM credentials");
        let row = |(kind, subject, name, sealed, updated)| CredentialRow {
            id: CredentialId { kind, subject, name },
            sealed,
            updated,
        };
        Ok(rows.all(self.pool()?).await?.into_iter().map(row).collect())
    }

    /// Adds or replaces a credential.
    pub async fn save_credential(&self, CredentialRow { id, sealed, updated }: &CredentialRow) -> Result<()> {
        let text =
            "INSERT INTO credentials (kind, subject, name, sealed, updated_ms) VALUES ($1, $2, $3, $4, $5)
                    ON CONFLICT (kind, subject, name) DO UPDATE SET sealed = $4, updated_ms = $5";
        self.write(sql!(text, id.kind, id.subject, id.name, sealed, updated)).await?;
        self.publish(Topic::Secrets);
        Ok(())
    }

    /// Returns whether there was one.
    pub async fn remove_credential(&self, id: &CredentialId) -> Result<bool> {
        let text = "DELETE FROM credentials WHERE kind = $1 AND subject = $2 AND name = $3";
        let removed = self.write(sql!(text, id.kind, id.subject, id.name)).await?;
        self.publish(Topic::Secrets);
        Ok(removed > 0)
    }

    /// The models that admins offer, the default first.
    pub async fn offered_models(&self) -> Result<Vec<ModelName>> {
        let names = sql!("SELECT name FROM offered_models ORDER BY place, name").all(self.pool()?).await?;
        names.iter().map(|name: &String| name.parse().map_err(unreadable)).collect()
    }

    /// Replaces what [`Self::offered_models`] returns. A model that is there twice keeps its first place.
    pub async fn offer_models(&self, models: &[ModelName]) -> Result<()> {
        let mut transaction = self.begin(None).await?;
        sql!("DELETE FROM offered_models").run(transaction.connection()).await?;
        for (place, model) in models.iter().enumerate() {
            let text = "INSERT INTO offered_models (name, place) VALUES ($1, $2) ON CONFLICT DO NOTHING";
            sql!(text, model.to_string(), place).run(transaction.connection()).await?;
        }
        transaction.commit().await?;
        self.publish(Topic::Secrets);
        self.sync().await
    }
}
