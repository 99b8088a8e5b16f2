//! Pages of a list. A cursor stands for the key of the last item, so items that come and go shift no others.

use std::fmt::Display;
use std::time::SystemTime;

use rewarm_api::{Code, MAX_PAGE_ITEMS, Page, Paging, User};
use rewarm_records::{Listing, Order, unix_ms};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result, to_json};

/// Serving the page that a client asked for.
pub trait Paged {
    /// How many items the page may have.
    fn limit(&self) -> Result<u16>;

    /// The key of the last item of the page before.
    fn after<Key: DeserializeOwned>(&self) -> Result<Option<Key>>;

    /// Which rows to read for it: one more than the page has, which shows whether there is a next.
    fn listing(&self, owner: Option<&User>, order: Order) -> Result<Listing> {
        Ok(Listing { owner: owner.cloned(), order, after: self.after()?, limit: Some(self.limit()? + 1) })
    }

    /// Makes the page of the `rows` that were read after its cursor, each with its key.
    fn page_of<Key: Serialize, T>(&self, rows: impl IntoIterator<Item = (Key, T)>) -> Result<Page<T>> {
        let limit = usize::from(self.limit()?);
        let (keys, mut items): (Vec<_>, Vec<_>) = rows.into_iter().take(limit + 1).unzip();
        // A key may hold anything, and a cursor goes into a URL.
        let next = (items.len() > limit).then(|| hex::encode(to_json(&keys[limit - 1])));
        items.truncate(limit);
        Ok(Page::new(items, next))
    }

    /// Takes the page out of a list that is in memory. Items are ordered by their keys, which must differ.
    fn page<T>(&self, items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> String) -> Result<Page<T>> {
        let after: Option<String> = self.after()?;
        let mut rows: Vec<_> = items.into_iter().map(|item| (key(&item), item)).collect();
        rows.retain(|(key, _)| after.as_ref().is_none_or(|after| key > after));
        rows.sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
        self.page_of(rows)
    }
}

impl Paged for Paging {
    fn limit(&self) -> Result<u16> {
        let limit = Some(self.limit.unwrap_or(100)).filter(|limit| (1..=MAX_PAGE_ITEMS).contains(limit));
        limit.ok_or_else(|| Error::new(Code::BadRequest, format!("`limit` is from 1 to {MAX_PAGE_ITEMS}")))
    }

    fn after<Key: DeserializeOwned>(&self) -> Result<Option<Key>> {
        let read = |cursor: &str| {
            let key = hex::decode(cursor).ok().and_then(|json| serde_json::from_slice(&json).ok());
            key.ok_or_else(|| Error::malformed("the cursor is not the `next` of a page of this list"))
        };
        self.cursor.as_deref().filter(|cursor| !cursor.is_empty()).map(read).transpose()
    }
}

/// A key that puts the oldest first.
pub fn by_time(time: SystemTime, id: impl Display) -> String {
    format!("{:015}{id}", unix_ms(time))
}
