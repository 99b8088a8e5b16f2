//! Whether a daemon starts as a member, and entering the fleet if so.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rewarm_api::{Code, Context};
use rewarm_blockstore::Store;
use rewarm_blockstore::remote::Bucket;
use rewarm_fleet::{Entry, Fleet, Membership, Standing};
use rewarm_network::Authority;
use rewarm_records::{DatabaseFiles, Records, parse_url};
use rewarm_storage::wire;

use super::{Peering, Peers};
use crate::access::{GRANTS_KEY_FILE, secret};
use crate::settings::AUTHORITY_FILE;
use crate::settings::config::Config;
use crate::settings::own::OwnSettings;
use crate::settings::vault::{VAULT_KEY_FILE, Vault};
use crate::{Error, Options, Result};

pub(crate) const UNJOINED: &str =
    "config.toml names a fleet, and this host's daemon or data is not in it yet; run `rewarm host join`";

/// The fleet that a daemon starts in, and its peering if that has other hosts. A daemon that a command starts on data that
/// has not joined yet stays alone, so that its VMs can be paused.
pub(crate) async fn enter_or_stay_alone(
    options: &Options,
    settings: &OwnSettings,
) -> Result<(Arc<Fleet>, Option<Peering>)> {
    let data_dir = &options.data_dir;
    let is_member = Standing::of(data_dir)? == Standing::Member;
    let config = match settings.as_they_hold() {
        Ok(config) if is_member && config.database_url.is_none() => {
            let message = format!(
                "{} is a fleet member's, so config.toml needs its `database_url` and `remote`",
                data_dir.display()
            );
            return Err(Error::new(Code::BadConfig, message));
        }
        config if is_member => config?,
        Ok(config) if config.database_url.is_some() && !has_own_records(data_dir).await? => config,
        Ok(config) if config.database_url.is_some() && !options.on_demand => {
            return Err(Error::new(Code::BadConfig, UNJOINED));
        }
        _ => {
            let records = Records::of_host(data_dir).await?;
            return Ok((Fleet::of_one(records, Arc::new(Store::open(data_dir)?)), None));
        }
    };
    let (membership, records) = enter(data_dir, &options.context, &config).await?;
    share_keys(&membership, data_dir).await?;
    records.retire_copies(data_dir).await?;
    if !is_member {
        membership.mark_joined()?;
    }
    let database = parse_url(config.database_url.as_deref().unwrap_or_default())?;
    let database = (
        database.host_str().filter(|host| !host.is_empty()).unwrap_or("localhost"),
        database.port().unwrap_or(5432),
    );
    let peers = Peers::bind(config.fleet.address, database).await?;
    Ok((Fleet::of_many(Arc::clone(&membership)), Some(Peering::new(membership, peers))))
}

async fn has_own_records(data_dir: &Path) -> Result<bool> {
    if !DatabaseFiles::of(data_dir).is_in_use() {
        return Ok(false);
    }
    let records = Records::of_host(data_dir).await?;
    let is_empty = records.is_empty().await?;
    records.close().await;
    Ok(!is_empty)
}

/// The fleet's bucket, with its URL.
pub(super) fn bucket(context: &Context, config: &Config) -> Result<(Bucket, String)> {
    let unnamed =
        || Error::new(Code::BadConfig, "first put the fleet's `database_url` and `remote` in config.toml");
    let remote = config.remote.clone().ok_or_else(unnamed)?;
    Ok((Bucket::open(&remote, &wire::credentials(&context.credentials))?, remote))
}

pub(super) async fn enter(
    data_dir: &Path,
    context: &Context,
    config: &Config,
) -> Result<(Arc<Membership>, Arc<Records>)> {
    let (bucket, remote) = bucket(context, config)?;
    let records = Records::of_fleet(config.database_url.as_deref().unwrap_or_default()).await?;
    let entry = Entry {
        data_dir: data_dir.to_owned(),
        records: Arc::clone(&records),
        bucket,
        remote,
        timeout: config.fleet.host_timeout,
    };
    Ok((Membership::enter(entry).await?, records))
}

/// Links to a VM, and its trust in added credentials, must hold wherever it moves. The first host's keys are the fleet's.
pub(super) async fn share_keys(membership: &Arc<Membership>, data_dir: &Path) -> Result<()> {
    let own = fs::read(data_dir.join(GRANTS_KEY_FILE)).ok().filter(|key| key.len() == 32);
    membership.share_key(GRANTS_KEY_FILE, own.unwrap_or_else(|| secret::random_key().into())).await?;
    membership.share_key(VAULT_KEY_FILE, Vault::open_or_create(data_dir)?.key.into()).await?;
    let path = data_dir.join(AUTHORITY_FILE);
    let own =
        Authority::open(&path).and_then(|_| fs::read(&path)).map_err(rewarm_machine::Error::file(&path))?;
    Ok(membership.share_key(AUTHORITY_FILE, own).await?)
}
