//! `rewarm store ...`.

use anyhow::Result;
use rewarm_api::{
    Affected, Collect, CollectRemote, Health, OwnerUsage, Pull, PullTerms, Push, RemoteSweep, StoreStats,
    Swept, Transfer, Verify, routes,
};

use crate::arguments::StoreCommand;
use crate::daemon::Connection;
use crate::output::{Printer, bytes, fields, listing};
use crate::progress::say;

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: StoreCommand) -> Result<u8> {
    let credentials = connection.context.credentials.clone();
    match command {
        StoreCommand::Stats => {
            printer.print(&connection.get(&routes::GET_STORE_STATS).await?, describe_stats)?
        }
        StoreCommand::Verify { rebuild_index } => {
            let health: Health = connection.follow(&routes::VERIFY, &Verify { rebuild_index }).await?;
            printer.print(&health, describe_health)?;
            if !health.damaged.is_empty() {
                say("the store is damaged; importing, building or pulling the same data again repairs it");
                return Ok(1);
            }
        }
        StoreCommand::Gc { url: Some(url), grace, .. } => {
            let grace = grace.unwrap_or_else(CollectRemote::default_grace);
            let request = CollectRemote { url, grace, credentials };
            let swept: RemoteSweep = connection.follow(&routes::COLLECT_REMOTE, &request).await?;
            printer.print(&swept, describe_remote_sweep)?;
            if swept.waiting_bytes > 0 && !grace.is_zero() {
                say(&format!(
                    "what waits is freed by later runs, {} apart; `--grace 0` frees it now, though other hosts' lazy \
                     disks may still read it",
                    humantime::format_duration(grace)
                ));
            }
        }
        StoreCommand::Gc { url: None, cache_size, .. } => {
            let request = Collect {
                config: connection.context.config.clone(),
                cache_bytes: cache_size.map(|size| size.0),
            };
            let swept: Swept = connection.follow(&routes::COLLECT, &request).await?;
            printer.print(&swept, describe_sweep)?;
            if swept.store.lacked_space {
                say(
                    "the file system was too full to repack, so the cache was emptied; another run may free more",
                );
            }
        }
        StoreCommand::Push { name, url, force } => {
            let transfer = connection.follow(&routes::PUSH, &Push { name, url, force, credentials }).await?;
            print_transfer(printer, "Sent", &transfer)?;
        }
        StoreCommand::Pull { name, url, lazy, force } => {
            let request = Pull { name, url, terms: PullTerms { force, lazy }, credentials };
            let transfer: Transfer = connection.follow(&routes::PULL, &request).await?;
            if lazy {
                say(
                    "the disk needs its remote until it is pulled again without --lazy; do that before its name there is replaced",
                );
            }
            print_transfer(printer, "Fetched", &transfer)?;
        }
    }
    Ok(0)
}

fn print_transfer(printer: Printer, verb: &str, transfer: &Transfer) -> Result<()> {
    say(&format!(
        "{verb} {} in {} requests",
        bytes(transfer.transferred.bytes),
        transfer.transferred.requests
    ));
    printer.print(transfer, |transfer| transfer.what.name.clone())
}

fn describe_stats(StoreStats { total, names }: &StoreStats) -> String {
    let head = fields([
        ("blocks", total.blocks.to_string()),
        ("unique data", bytes(total.unique_bytes)),
        ("stored", format!("{} in {} packs", bytes(total.stored_bytes), total.packs)),
        ("index", bytes(total.index_bytes)),
        ("cache", bytes(total.cache_bytes)),
    ]);
    let row = |OwnerUsage { owner, usage, error }: &OwnerUsage| {
        let remote = (usage.remote_bytes > 0).then(|| format!("{} at its remote", bytes(usage.remote_bytes)));
        let [logical, unique, stored, exclusive] =
            [usage.logical_bytes, usage.unique_bytes, usage.stored_bytes, usage.exclusive_bytes].map(bytes);
        let note = error.clone().or(remote).unwrap_or_default();
        [owner.name.clone(), owner.kind.to_string(), logical, unique, stored, exclusive, note]
    };
    let headings = ["NAME", "KIND", "LOGICAL", "UNIQUE", "STORED", "EXCLUSIVE", ""];
    if names.is_empty() { head } else { format!("{head}\n{}", listing(headings, names.iter().map(row))) }
}

fn describe_health(health: &Health) -> String {
    let row = |Affected { owner, lost_bytes, cause }: &Affected| {
        let lost = if *lost_bytes == 0 { "unknown".to_owned() } else { bytes(*lost_bytes) };
        [owner.name.clone(), owner.kind.to_string(), lost, cause.clone()]
    };
    if !health.damaged.is_empty() {
        return listing(["NAME", "KIND", "UNREADABLE", "CAUSE"], health.damaged.iter().map(row));
    }
    let remote = (health.remote_bytes > 0)
        .then(|| format!("; {} at remotes was not read", bytes(health.remote_bytes)));
    format!("{} verified, and all is intact{}", bytes(health.checked_bytes), remote.unwrap_or_default())
}

fn describe_remote_sweep(swept: &RemoteSweep) -> String {
    fields([
        ("freed", format!("{} in {} packs", bytes(swept.freed_bytes), swept.deleted_packs)),
        ("waiting", bytes(swept.waiting_bytes)),
        (
            "in use",
            format!("{}, of which {} in sparse packs", bytes(swept.live_bytes), bytes(swept.sparse_bytes)),
        ),
    ])
}

fn describe_sweep(Swept { store, trimmed_cache_bytes, bucket }: &Swept) -> String {
    let of_bucket = bucket.map(|bucket| {
        let [freed, waiting, live] = [bucket.freed_bytes, bucket.waiting_bytes, bucket.live_bytes].map(bytes);
        format!("\nIn the fleet's bucket {freed} was freed, {waiting} waits to be, and {live} is in use")
    });
    fields([
        ("freed", bytes(store.freed_bytes)),
        ("packs", format!("{} deleted, {} written", store.deleted_packs, store.written_packs)),
        ("still in use", bytes(store.deferred_bytes)),
        ("trimmed from the cache", bytes(*trimmed_cache_bytes)),
    ]) + &of_bucket.unwrap_or_default()
}
