//! Records that cannot be read. Each is named where it would have been listed, and affects nothing else.

use std::fmt::Display;
use std::path::Path;

use rewarm_api::{Code, Name, Nothing, Page, VmId};
use rewarm_records::DatabaseFiles;

use crate::access::Call;
use crate::{Error, Result};

impl Call {
    /// Leaves out the items that cannot be read, and tells an admin of them.
    pub(crate) fn readable<T>(&self, page: Page<Result<T, impl Display>>) -> Page<T> {
        let problems = page.items.iter().filter_map(|item| Some(item.as_ref().err()?.to_string()));
        let unreadable = problems.filter(|_| self.who.is_admin).collect();
        Page { items: page.items.into_iter().flatten().collect(), next: page.next, unreadable }
    }

    /// Adds the unreadable names to the last page of an admin's list of disks or of images, since each may be either.
    pub(crate) fn with_unreadable_names<T>(&self, mut page: Page<T>) -> Page<T> {
        if self.who.is_admin && page.next.is_none() {
            let records = self.runtime.catalog().list().into_iter();
            page.unreadable = records.filter_map(|(_, record)| Some(record.err()?.to_string())).collect();
        }
        page
    }
}

/// A record from a newer rewarm is not damaged, and stays.
pub(crate) async fn remove(call: Call, _: Nothing) -> Result<()> {
    let record = call.path_part("record");
    if let Ok(id) = record.parse::<VmId>()
        && call.runtime.locate(id).await.is_err_and(|error| error.is_damaged_record())
    {
        return Ok(call.runtime.remove_unreadable(id).await?);
    }
    let name: Name = record.parse()?;
    let lock = call.runtime.catalog().lock(&name, || {}).await?;
    if !call.runtime.catalog().find(&name).is_err_and(|error| error.is_damaged_record()) {
        return Err(Error::new(Code::NotFound, format!("`{record}` has no damaged record")));
    }
    Ok(call.runtime.images().remove_locked(&name, lock.into()).await?)
}

/// Reads a single host's database and every record in it, and says what is wrong with each. It needs no daemon.
pub async fn check_data(data_dir: &Path) -> Vec<String> {
    if rewarm_fleet::Standing::of(data_dir).is_ok_and(|standing| standing == rewarm_fleet::Standing::Member) {
        return Vec::new();
    }
    let problems = DatabaseFiles::of(data_dir).check().await.unwrap_or_else(|error| vec![error]);
    problems.iter().map(ToString::to_string).collect()
}
