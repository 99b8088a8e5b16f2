//! Pages of a list. A cursor is the key of the last item, so items that come and go shift no others.

use std::fmt::Display;
use std::time::SystemTime;

use rewarm_leases::unix_ms;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::api::Page;
use crate::{Code, Failure};

const MAX_ITEMS: u16 = 1000;

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Paging {
    /// The most items to return; by default 100.
    #[schemars(range(min = 1, max = MAX_ITEMS))]
    pub(crate) limit: Option<u16>,
    /// The `next` of the page before.
    pub(crate) cursor: Option<String>,
}

impl Paging {
    pub(crate) fn limit(&self) -> Result<u16, Failure> {
        let limit = Some(self.limit.unwrap_or(100)).filter(|limit| (1..=MAX_ITEMS).contains(limit));
        limit.ok_or_else(|| Failure::new(Code::BadRequest, format!("`limit` is from 1 to {MAX_ITEMS}")))
    }

    /// In the order of their keys, which must differ.
    pub(crate) fn page<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> String,
    ) -> Result<Page<T>, Failure> {
        let limit = usize::from(self.limit()?);
        // A key may hold anything, and a cursor goes into a URL.
        let hexadecimal = |item: &T| key(item).bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
        let mut keyed: Vec<_> = items.into_iter().map(|item| (hexadecimal(&item), item)).collect();
        keyed.retain(|(key, _)| self.cursor.as_ref().is_none_or(|cursor| key > cursor));
        keyed.sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
        let next = (keyed.len() > limit).then(|| keyed[limit - 1].0.clone());
        Ok(Page::new(keyed.into_iter().take(limit).map(|(_, item)| item).collect(), next))
    }
}

/// A key that puts the oldest first.
pub(crate) fn by_time(time: SystemTime, id: impl Display) -> String {
    format!("{:015}{id}", unix_ms(time))
}
