//! Whether a daemon starts as a member, and entering the fleet if so.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rewarm_blockstore::remote::Bucket;
use rewarm_fleet::{Entry, Fleet, Standing, blocking};
use rewarm_leases::Database;
use rewarm_network::Authority;

use super::{Member, Peers};
use crate::access::{GRANTS_KEY_FILE, secret};
use crate::api::Context;
use crate::config::Config;
use crate::own_settings::OwnSettings;
use crate::settings::AUTHORITY_FILE;
use crate::{Code, Failure, Options};

pub(crate) const UNJOINED: &str =
    "config.toml names a fleet, and this host's daemon or data is not in it yet; run `rewarm host join`";

/// `None` for a single host. One that a command starts on unjoined data is such, so that its VMs can be paused.
pub(crate) async fn member(options: &Options, settings: &OwnSettings) -> Result<Option<Member>, Failure> {
    let (data_dir, context) = (&options.data_dir, &options.context);
    let config = match (settings.as_they_hold(), Standing::of(data_dir)?) {
        (Ok(config), Standing::Member) if config.database_url.is_none() => {
            let message = format!(
                "{} is a fleet member's, so config.toml needs its `database_url` and `remote`",
                data_dir.display()
            );
            return Err(Failure::new(Code::BadConfig, message));
        }
        (config, Standing::Member) => config?,
        (Ok(config), _) if config.database_url.is_some() && !has_own_data(data_dir) => config,
        (Ok(config), _) if config.database_url.is_some() && !options.on_demand => {
            return Err(Failure::new(Code::BadConfig, UNJOINED));
        }
        _ => return Ok(None),
    };
    let fleet = enter(data_dir, context, &config).await?;
    if Standing::of(data_dir)? != Standing::Member {
        finish(&fleet, data_dir).await?;
    }
    let peers = Peers::bind(config.fleet.address, fleet.link().place()).await?;
    Ok(Some(Member::new(fleet, peers)))
}

fn has_own_data(data_dir: &Path) -> bool {
    let is_filled =
        |name: &&str| fs::read_dir(data_dir.join(name)).is_ok_and(|mut entries| entries.next().is_some());
    ["names", "snapshots", "upkeep", "vms", "memories"].iter().any(is_filled)
        || Database::new(data_dir, None).exists()
}

/// With its URL.
pub(super) fn bucket(context: &Context, config: &Config) -> Result<(Bucket, String), Failure> {
    let unnamed =
        || Failure::new(Code::BadConfig, "first put the fleet's `database_url` and `remote` in config.toml");
    let remote = config.remote.clone().ok_or_else(unnamed)?;
    Ok((Bucket::open(&remote, &context.credentials)?, remote))
}

pub(super) async fn enter(
    data_dir: &Path,
    context: &Context,
    config: &Config,
) -> Result<Arc<Fleet>, Failure> {
    let (bucket, timeout) = (bucket(context, config)?, config.fleet.host_timeout);
    let link = Database::link(config.database_url.as_deref().unwrap_or_default()).await?;
    Ok(Fleet::enter(Entry { data_dir: data_dir.to_owned(), link, bucket, timeout }).await?)
}

/// Links to a VM, and its trust in added credentials, must hold wherever it moves. The first host's keys are the fleet's.
pub(super) async fn finish(fleet: &Arc<Fleet>, data_dir: &Path) -> Result<(), Failure> {
    let (fleet, data_dir) = (Arc::clone(fleet), data_dir.to_owned());
    blocking(move || {
        let own = fs::read(data_dir.join(GRANTS_KEY_FILE)).ok().filter(|key| key.len() == 32);
        fleet.share_secret(GRANTS_KEY_FILE, own.unwrap_or_else(|| secret::random_key().into()))?;
        let path = data_dir.join(AUTHORITY_FILE);
        let own = Authority::open(&path)
            .and_then(|_| fs::read(&path))
            .map_err(rewarm_machine::Error::file(&path))?;
        fleet.share_secret(AUTHORITY_FILE, own)?;
        Ok(fleet.mark_joined()?)
    })
    .await
}
