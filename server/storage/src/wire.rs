//! Conversions between the store's own values and the API's.

use rewarm_blockstore::{self as store, remote};
use rewarm_diskfile as file;

/// The caller's keys, without the variables that have no bearing on S3.
pub fn credentials(credentials: &rewarm_api::Credentials) -> remote::Credentials {
    credentials.0.iter().collect()
}

/// A disk's record.
pub fn disk(disk: rewarm_records::Disk) -> rewarm_api::Disk {
    let rewarm_records::Disk { name, manifest, size_bytes, created, added_bytes } = disk;
    rewarm_api::Disk { name, manifest: manifest.to_string(), size_bytes, created, added_bytes }
}

/// What a collection did.
pub fn collected(collected: store::Collected) -> rewarm_api::Collected {
    let store::Collected { freed_bytes, deleted_packs, written_packs, deferred_bytes, lacked_space, .. } =
        collected;
    rewarm_api::Collected { freed_bytes, deleted_packs, written_packs, deferred_bytes, lacked_space }
}

/// What a collection of a remote did.
pub fn remote_sweep(swept: remote::Swept) -> rewarm_api::RemoteSweep {
    let remote::Swept { deleted_packs, freed_bytes, waiting_bytes, live_bytes, sparse_bytes, .. } = swept;
    rewarm_api::RemoteSweep { deleted_packs, freed_bytes, waiting_bytes, live_bytes, sparse_bytes }
}

/// The size of the store.
pub fn stats(stats: store::Stats) -> rewarm_api::Stats {
    let store::Stats { packs, blocks, unique_bytes, stored_bytes, index_bytes, cache_bytes } = stats;
    rewarm_api::Stats { packs, blocks, unique_bytes, stored_bytes, index_bytes, cache_bytes }
}

pub(crate) fn usage(usage: store::Usage) -> rewarm_api::StoreUsage {
    let store::Usage { logical_bytes, unique_bytes, stored_bytes, exclusive_bytes, remote_bytes, .. } = usage;
    rewarm_api::StoreUsage { logical_bytes, unique_bytes, stored_bytes, exclusive_bytes, remote_bytes }
}

pub(crate) fn transferred(transferred: remote::Transferred) -> rewarm_api::Transferred {
    let remote::Transferred { bytes, packs, requests, .. } = transferred;
    rewarm_api::Transferred { bytes, packs, requests }
}

pub(crate) fn diffed(diffed: file::Diffed) -> rewarm_api::Diffed {
    let file::Diffed { changed_bytes, zeroed_bytes, file_bytes } = diffed;
    rewarm_api::Diffed { changed_bytes, zeroed_bytes, file_bytes }
}

pub(crate) fn diff_format(format: rewarm_api::DiffFormat) -> file::DiffFormat {
    match format {
        rewarm_api::DiffFormat::Rewarm => file::DiffFormat::Rewarm,
        rewarm_api::DiffFormat::Bdiff => file::DiffFormat::Bdiff,
    }
}

pub(crate) fn import_options(options: rewarm_api::ImportOptions) -> file::ImportOptions {
    let format = options.format.map(|format| match format {
        rewarm_api::DiskFormat::Raw => file::DiskFormat::Raw,
        rewarm_api::DiskFormat::Qcow2 => file::DiskFormat::Qcow2,
    });
    file::ImportOptions { format, allow_backing_outside: options.allow_backing_outside }
}
