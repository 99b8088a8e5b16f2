//! Records that cannot be read. Each is named where it would have been listed, and affects nothing else.

use std::path::Path;

use rewarm_leases::Database;
use rewarm_records::{Catalog, VmRecord, versioned};

use crate::access::Call;
use crate::api::{Name, Page, VmId};
use crate::http::Nothing;
use crate::{Code, Failure};

/// Says what is wrong with each record of one kind in a data directory.
type Survey = fn(&Catalog, &Path) -> Result<Vec<String>, Failure>;

pub(crate) fn names(catalog: &Catalog, _: &Path) -> Result<Vec<String>, Failure> {
    Ok(catalog.list()?.into_iter().filter_map(|(_, record)| Some(record.err()?.to_string())).collect())
}

pub(crate) fn snapshots(catalog: &Catalog, _: &Path) -> Result<Vec<String>, Failure> {
    Ok(catalog.snapshots()?.into_iter().filter_map(|(_, record)| Some(record.err()?.to_string())).collect())
}

pub(crate) fn vms(_: &Catalog, data_dir: &Path) -> Result<Vec<String>, Failure> {
    let folders = std::fs::read_dir(data_dir.join("vms")).into_iter().flatten().flatten();
    let folders = folders.map(|entry| entry.path()).filter(|path| path.is_dir());
    Ok(folders.filter_map(|folder| Some(VmRecord::read(&folder).err()?.to_string())).collect())
}

fn upkeep(catalog: &Catalog, _: &Path) -> Result<Vec<String>, Failure> {
    Ok(catalog.upkeeps()?.into_iter().filter_map(|(_, record)| Some(record.err()?.to_string())).collect())
}

impl Call {
    /// Adds what `survey` finds to the last page of an admin's list.
    pub(crate) fn naming_unreadable<T>(&self, survey: Survey, mut page: Page<T>) -> Result<Page<T>, Failure> {
        if self.who.is_admin && page.next.is_none() {
            page.unreadable = survey(self.runtime.catalog(), &self.options.data_dir)?;
        }
        Ok(page)
    }
}

/// A record from a newer rewarm is not damaged, and stays.
pub(crate) async fn remove(call: Call, _: Nothing) -> Result<(), Failure> {
    let is_damaged =
        |error| matches!(error, rewarm_records::Error::Record { cause: versioned::Error::Damaged(_), .. });
    let record = call.part("record");
    if let Ok(id) = record.parse::<VmId>()
        && VmRecord::read(&call.runtime.host().directory(id)).is_err_and(is_damaged)
    {
        call.runtime.remove_unreadable(id).await?;
        call.forget(record).await;
        return Ok(());
    }
    let (name, catalog): (Name, _) = (record.parse()?, call.runtime.catalog());
    let lock = catalog.lock(&name, || {}).await?;
    if !catalog.find(&name).is_err_and(is_damaged) {
        return Err(Failure::new(Code::NotFound, format!("`{record}` has no damaged record")));
    }
    catalog.remove_upkeep(&name)?;
    Ok(catalog.remove(&name, &lock)?)
}

/// Reads the database and every record in `data_dir`, and says what is wrong with each. It needs no daemon.
pub async fn check_data(data_dir: &Path) -> Vec<String> {
    let mut problems =
        Vec::from_iter(Database::new(data_dir, None).check().await.err().map(|error| error.to_string()));
    if data_dir.join("names").exists() {
        let survey_all = || {
            let catalog = Catalog::open(data_dir)?;
            let found = [names, snapshots, vms, upkeep].map(|survey: Survey| survey(&catalog, data_dir));
            Ok(found.into_iter().collect::<Result<Vec<_>, Failure>>()?.concat())
        };
        problems.extend(survey_all().unwrap_or_else(|failure: Failure| vec![failure.message]));
    }
    problems
}
