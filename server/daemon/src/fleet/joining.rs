//! Moving a single host's data into a fleet. It can be run again after a failure, and changes nothing that the
//! single host needs until all is there.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rewarm_api::{Code, Context};
use rewarm_fleet::{Catalog, Claim, Fleet, Standing};
use rewarm_images::Reporter;
use rewarm_records::{Listing, NameChange, Owned, Record, RecordId, Records, SavedVm};
use tokio_util::task::AbortOnDropHandle;

use super::entering;
use crate::settings::config::Config;
use crate::settings::vault::Vault;
use crate::{Error, Result, daemon};

/// What [`join`] moved into the fleet.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Joined {
    /// The host's new id.
    pub host: rewarm_api::HostId,
    /// Disks and images.
    pub names: usize,
    /// Snapshots.
    pub snapshots: usize,
    /// Leased VMs.
    pub vms: usize,
    /// Other rows of the database: sessions and their events, tokens, secrets and the rest.
    pub rows: u64,
    /// Rows that the fleet had its own of, which stay as they are there.
    pub rows_kept: u64,
}

/// Fails if [`join`] would refuse this host's settings.
pub fn check_join(data_dir: &Path, context: &Context) -> Result<()> {
    settings(data_dir, context).map(drop)
}

fn settings(data_dir: &Path, context: &Context) -> Result<Config> {
    if Standing::of(data_dir)? == Standing::Member {
        return Err(Error::new(Code::WrongState, "this host is a member already"));
    }
    let config = Config::load(data_dir, context.config.as_deref())?;
    entering::bucket(context, &config).map(|_| config)
}

/// Makes `data_dir`, which no daemon may be using, that of a member of the fleet that its settings name.
pub async fn join(data_dir: &Path, context: &Context, report: &Reporter) -> Result<Joined> {
    let _lock = daemon::take(data_dir)?
        .ok_or_else(|| Error::new(Code::Busy, "a daemon is using the data directory"))?;
    let config = settings(data_dir, context)?;
    let own = Records::of_host(data_dir).await?;
    let (membership, _) = entering::enter(data_dir, context, &config).await?;
    let alive = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&membership).keep_alive()));
    let fleet = Fleet::of_many(Arc::clone(&membership));
    let names = send_names(&own, &Catalog::open(Arc::clone(&fleet)).await?, report).await?;
    report.step("Sending snapshots and VMs");
    let snapshots = own.snapshots(&Listing::default()).await?;
    let snapshot_count = snapshots.len();
    for row in snapshots {
        fleet.add_snapshot(&row.record?).await?;
        copy_owner(&own, &fleet, Owned::Snapshot(row.id)).await?;
    }
    let (vms, _kept) = send_vms(&own, &fleet).await?;
    report.step("Copying the database");
    let copied = own.copy_rows_to(fleet.records()).await?;
    Vault::open_or_create(data_dir)?.hand_over(fleet.records()).await?;
    entering::share_keys(&membership, data_dir).await?;
    membership.mark_joined()?;
    drop(alive);
    // A claim that this leaves is released by the daemon.
    _ = membership.release_dropped().await;
    Ok(Joined {
        host: membership.host(),
        names,
        snapshots: snapshot_count,
        vms,
        rows: copied.added,
        rows_kept: copied.kept,
    })
}

/// Returns how many disks and images there are. Where the fleet has upkeep for a name, that stays.
async fn send_names(own: &Records, catalog: &Arc<Catalog>, report: &Reporter) -> Result<usize> {
    let mut records = Vec::new();
    let mut upkeeps = Vec::new();
    for change in own.names_since(0).await? {
        match change {
            NameChange::Record(revised) => {
                records.extend(revised.record.transpose().map_err(RecordId::Name(revised.name).unreadable())?)
            }
            NameChange::Upkeep(revised) => upkeeps.push(*revised),
        }
    }
    // Nothing is sent if any name is taken.
    records.iter().try_for_each(|record| is_to_be_sent(catalog, record).map(drop))?;
    for record in &records {
        report.step(format!("Sending {}", record.name()));
        let lock = catalog.lock(record.name(), || {}).await?;
        if is_to_be_sent(catalog, record)? {
            catalog.publish(record.clone(), &lock).await?;
        }
    }
    let known: Vec<_> = catalog.upkeeps().into_iter().map(|(name, _)| name).collect();
    for revised in upkeeps.into_iter().filter(|revised| !known.contains(&revised.name)) {
        if let Some(upkeep) =
            revised.record.transpose().map_err(RecordId::Upkeep(revised.name.clone()).unreadable())?
        {
            catalog.change_upkeep(&revised.name, |theirs| *theirs = upkeep).await?;
        }
    }
    Ok(records.len())
}

/// False if the fleet has this very record. It fails if the fleet has another under that name.
fn is_to_be_sent(catalog: &Catalog, record: &Record) -> Result<bool> {
    let name = record.name();
    match catalog.find(name) {
        Ok(None) => Ok(true),
        Ok(Some(theirs)) if theirs.to_json() == record.to_json() => Ok(false),
        _ => Err(Error::new(
            Code::NameTaken,
            format!("the fleet has another `{name}`; remove it there or here, and join again"),
        )),
    }
}

/// Returns how many there are, and the claims on those that are not paused, which only this host can go on with.
async fn send_vms(own: &Records, fleet: &Fleet) -> Result<(usize, Vec<Claim>)> {
    let rows = own.vms(&Listing::default()).await?;
    let count = rows.len();
    let mut kept = Vec::new();
    for row in rows {
        let record = row.record?;
        let is_stopped = record.paused.is_none();
        // One that an earlier attempt sent may have gone on elsewhere since.
        if is_stopped || fleet.records().vm(row.id).await?.is_none() {
            let claim = fleet.claim(&row.unit).await?;
            let vm = SavedVm {
                record: &record,
                lease: row.lease,
                unit: &row.unit,
                is_stopped,
                time: SystemTime::now(),
            };
            fleet.save_vm(row.id, vm, &claim).await?;
            kept.extend(is_stopped.then_some(claim));
        }
        copy_owner(own, fleet, Owned::Vm(row.id)).await?;
    }
    Ok((count, kept))
}

async fn copy_owner(own: &Records, fleet: &Fleet, object: Owned) -> Result<()> {
    if let Some(owner) = own.owner(object).await? {
        fleet.records().set_owner(object, &owner).await?;
    }
    Ok(())
}
