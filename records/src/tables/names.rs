//! Disks, images and their upkeep. Each write has a revision, so a host reads only what is new to it.

use rewarm_types::Name;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::formats::VERSION;
use crate::sql::sql;
use crate::{Record, RecordId, Records, Result, Transaction, Upkeep, versioned};

/// A record as it was at one revision.
#[derive(Clone, Debug)]
pub struct Revised<T> {
    /// Whose it is.
    pub name: Name,
    /// `None` once it is removed.
    pub record: Option<Result<T, versioned::Error>>,
    /// Later writes have higher ones.
    pub revision: i64,
}

/// A write to either table.
#[derive(Clone, Debug)]
pub enum NameChange {
    /// To a disk or an image.
    Record(Revised<Record>),
    /// To an image's upkeep.
    Upkeep(Box<Revised<Upkeep>>),
}

impl NameChange {
    /// Its revision.
    pub fn revision(&self) -> i64 {
        match self {
            Self::Record(revised) => revised.revision,
            Self::Upkeep(revised) => revised.revision,
        }
    }

    fn of((is_upkeep, name, text, revision): (bool, Name, Option<String>, i64)) -> Self {
        fn decode<T: DeserializeOwned>(text: String) -> Result<T, versioned::Error> {
            versioned::decode(VERSION, text.as_bytes())
        }
        if is_upkeep {
            Self::Upkeep(Box::new(Revised { name, record: text.map(decode), revision }))
        } else {
            Self::Record(Revised { name, record: text.map(decode), revision })
        }
    }
}

const BOTH_TABLES: &str = "SELECT * FROM (
    SELECT 0 AS is_upkeep, name, record, revision FROM names UNION ALL SELECT 1, name, record, revision FROM upkeep
) AS changes";

impl Records {
    /// What has been written after `revision`, in order.
    pub async fn names_since(&self, revision: i64) -> Result<Vec<NameChange>> {
        let rows = sql!(format!("{BOTH_TABLES} WHERE revision > $1 ORDER BY revision"), revision);
        Ok(rows.all(self.pool()?).await?.into_iter().map(NameChange::of).collect())
    }

    /// The latest writes to one name.
    pub async fn latest_of(&self, name: &Name) -> Result<Vec<NameChange>> {
        let rows = sql!(format!("{BOTH_TABLES} WHERE name = $1"), name);
        Ok(rows.all(self.pool()?).await?.into_iter().map(NameChange::of).collect())
    }
}

impl Transaction {
    /// Replaces or removes what a name stands for.
    pub async fn put_name(&mut self, name: &Name, record: Option<Record>) -> Result<NameChange> {
        let revision = self.next_revision().await?;
        Ok(NameChange::Record(self.put("names", name, record, revision).await?))
    }

    /// Changes an image's upkeep, which is empty at first.
    pub async fn change_upkeep(
        &mut self,
        name: &Name,
        change: impl FnOnce(&mut Upkeep),
    ) -> Result<NameChange> {
        let revision = self.next_revision().await?;
        let text = sql!("SELECT record FROM upkeep WHERE name = $1 AND record IS NOT NULL", name);
        let mut record = match text.find::<String>(self.connection()).await? {
            Some(text) => versioned::decode(VERSION, text.as_bytes())
                .map_err(RecordId::Upkeep(name.clone()).unreadable())?,
            None => Upkeep::default(),
        };
        change(&mut record);
        Ok(NameChange::Upkeep(Box::new(self.put("upkeep", name, Some(record), revision).await?)))
    }

    /// Removes an image's upkeep, even a damaged one.
    pub async fn remove_upkeep(&mut self, name: &Name) -> Result<NameChange> {
        let revision = self.next_revision().await?;
        Ok(NameChange::Upkeep(Box::new(self.put("upkeep", name, None, revision).await?)))
    }

    /// No other transaction can change either table from here on.
    async fn next_revision(&mut self) -> Result<i64> {
        sql!("UPDATE revisions SET latest = latest + 1 RETURNING latest").one(self.connection()).await
    }

    async fn put<T: Serialize>(
        &mut self,
        table: &str,
        name: &Name,
        record: Option<T>,
        revision: i64,
    ) -> Result<Revised<T>> {
        let text = format!(
            "INSERT INTO {table} (name, record, revision) VALUES ($1, $2, $3)
             ON CONFLICT (name) DO UPDATE SET record = $2, revision = $3"
        );
        let encoded = record.as_ref().map(|record| versioned::encode(VERSION, record));
        sql!(text, name, encoded, revision).run(self.connection()).await?;
        Ok(Revised { name: name.clone(), record: record.map(Ok), revision })
    }
}
