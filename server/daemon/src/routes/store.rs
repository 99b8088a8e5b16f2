//! The routes for disks and the store.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use rewarm_api::{
    Apply, Code, Collect, CollectRemote, Commit, Context, Credentials, Diff, Diffed, Disk, Export, Health,
    Import, MAX_INPUT_BYTES, Naming, Nothing, Page, Paging, Pull, Push, RemoteSweep, StoreStats, Swept,
    Transfer, Verify, routes,
};
use rewarm_blockstore::remote::{self, Remote};
use rewarm_blockstore::{Ingested, ManifestId, Meter};
use rewarm_fleet::NameLock;
use rewarm_images::Reporter;
use rewarm_storage::{Storage, wire};
use rewarm_types::Name;
use serde_json::Value;

use crate::access::Call;
use crate::http::metered::{self, Output};
use crate::http::stream::Peer;
use crate::http::{Api, Paged};
use crate::settings::own::Problem;
use crate::state::State;
use crate::{Error, Result, backup, unreadable};

pub(super) fn add(api: &mut Api) {
    api.get(routes::LIST_DISKS, list_disks);
    api.get(routes::GET_DISK, show_disk);
    api.delete(routes::REMOVE_DISK, remove_disk);
    api.delete(routes::REMOVE_UNREADABLE, unreadable::remove);
    api.get(routes::GET_STORE_STATS, stats);
    api.post(routes::RESOLVE_MANIFEST, resolve);
    api.post(routes::CHECK_NAME, check_name);
    api.stream(routes::IMPORT_DISK, import);
    api.stream(routes::EXPORT_DISK, export);
    api.stream(routes::APPLY_DIFF, apply);
    api.stream(routes::COMMIT_OVERLAY, commit);
    api.stream(routes::DIFF_DISKS, diff);
    api.long(routes::COLLECT, collect);
    api.long(routes::COLLECT_REMOTE, collect_remote);
    api.long(routes::VERIFY, verify);
    api.long(routes::PUSH, push);
    api.long(routes::PULL, pull);
    api.long(routes::BACK_UP, backup::back_up);
}

async fn on_storage<T: Send + 'static>(
    state: &State,
    work: impl FnOnce(&Storage) -> rewarm_storage::Result<T> + Send + 'static,
) -> Result<T> {
    let storage = Arc::clone(&state.storage);
    Ok(rewarm_machine::blocking(move || work(&storage)).await?)
}

async fn list_disks(call: Call, paging: Paging) -> Result<Page<Disk>> {
    let page = paging.page(call.storage.disks().into_iter().map(wire::disk), |disk| disk.name.to_string())?;
    Ok(call.with_unreadable_names(page))
}

async fn show_disk(call: Call, _: Nothing) -> Result<Disk> {
    Ok(wire::disk(call.runtime.catalog().contents(&call.path_part("disk").parse()?).await?))
}

async fn remove_disk(call: Call, _: Nothing) -> Result<Disk> {
    let name = call.path_part("disk").parse()?;
    let lock = call.runtime.catalog().lock(&name, || {}).await?;
    on_storage(&call, move |storage| storage.remove_disk(&name, &lock)).await.map(wire::disk)
}

async fn stats(call: Call, _: Nothing) -> Result<StoreStats> {
    let measure = |storage: &Storage| {
        Ok(StoreStats { names: storage.usage()?, total: wire::stats(storage.store().stats()?) })
    };
    on_storage(&call, measure).await
}

async fn resolve(call: Call, _: Nothing) -> Result<Value> {
    let manifest: ManifestId = call.path_part("manifest").parse()?;
    let resolve = move |storage: &Storage| {
        // The pin tells a running collection that the manifest has come into use.
        let pin = storage.store().pin(manifest)?;
        Ok(storage.store().resolve(pin.manifest())?)
    };
    Ok(serde_json::json!(on_storage(&call, resolve).await?))
}

async fn check_name(call: Call, naming: Naming) -> Result<()> {
    Ok(call.storage.check_name(&naming)?)
}

/// Over TCP, a request with none gets the daemon's own.
fn permitted_credentials(call: &Call, credentials: Credentials) -> Result<remote::Credentials> {
    let context = call.permitted_context(Context { credentials, ..Context::default() })?;
    Ok(wire::credentials(&context.credentials))
}

/// Also has the store use them for what was pulled lazily.
fn use_credentials(call: &Call, credentials: Credentials) -> Result<remote::Credentials> {
    let credentials = permitted_credentials(call, credentials)?;
    call.storage.store().use_credentials(&credentials);
    Ok(credentials)
}

async fn lock(state: &State, name: &Name, report: &Reporter) -> Result<NameLock> {
    Ok(state
        .runtime
        .catalog()
        .lock(name, || report.note(format!("waiting for other work on {name}")))
        .await?)
}

/// Refuses a name that is taken before any work is done. The disk is named only if its client is still there.
async fn make_disk(
    state: &State,
    naming: Naming,
    report: &Reporter,
    store: impl Future<Output = Result<Ingested>>,
) -> Result<Disk> {
    state.storage.check_name(&naming)?;
    let stored = store.await?;
    let lock = lock(state, &naming.name, report).await?;
    on_storage(state, move |storage| storage.name_disk(&naming, &stored, &lock)).await.map(wire::disk)
}

async fn import(call: Call, Import { file, naming, options }: Import, mut peer: Peer) -> Result<Disk> {
    let storage = Arc::clone(&call.storage);
    let report = peer.report.clone();
    let step = format!("Importing {}", naming.name);
    let store = metered::run_on_upload(&mut peer, file, step, move |input, meter| {
        storage.import(input, options, meter)
    });
    make_disk(&call, naming, &report, store).await
}

async fn export(call: Call, Export { name, credentials }: Export, peer: Peer) -> Result<Disk> {
    // A member reads its bucket with the daemon's keys, whatever the caller has.
    let credentials = Some(use_credentials(&call, credentials)?).filter(|_| call.peering.is_none());
    let storage = Arc::clone(&call.storage);
    let step = format!("Exporting {name}");
    let mut output = Output(peer.sender.clone());
    let send = move |meter: &Meter| {
        let disk = storage.contents(&name)?;
        let pin = storage.store().pin(disk.manifest)?;
        let reader = storage.store().reader(&pin)?.with_credentials(&credentials.unwrap_or_default());
        meter.expect(reader.len());
        let mut buffer = vec![0; MAX_INPUT_BYTES];
        for offset in (0..reader.len()).step_by(MAX_INPUT_BYTES) {
            let piece = &mut buffer
                [..usize::try_from(reader.len() - offset).unwrap_or(usize::MAX).min(MAX_INPUT_BYTES)];
            reader.read_at(piece, offset).and_then(|()| meter.advance(piece.len() as u64))?;
            output.write_all(piece).map_err(|cause| rewarm_diskfile::Error::Write { cause })?;
        }
        Ok(wire::disk(disk))
    };
    metered::run(&peer.sender, step, send).await
}

async fn apply(call: Call, Apply { file, naming, base, credentials }: Apply, mut peer: Peer) -> Result<Disk> {
    use_credentials(&call, credentials)?;
    let storage = Arc::clone(&call.storage);
    let report = peer.report.clone();
    let step = "Applying the diff".to_owned();
    let store = metered::run_on_upload(&mut peer, file, step, move |input, meter| {
        storage.apply(input, base.as_ref(), meter)
    });
    make_disk(&call, naming, &report, store).await
}

async fn commit(call: Call, Commit { overlay, naming }: Commit, peer: Peer) -> Result<Disk> {
    let storage = Arc::clone(&call.storage);
    let step = format!("Storing {}", naming.name);
    make_disk(
        &call,
        naming,
        &peer.report,
        metered::run(&peer.sender, step, move |_| storage.commit(&overlay)),
    )
    .await
}

async fn diff(call: Call, Diff { base, target, format, credentials }: Diff, peer: Peer) -> Result<Diffed> {
    use_credentials(&call, credentials)?;
    let storage = Arc::clone(&call.storage);
    let step = format!("Comparing {base} with {target}");
    let mut output = BufWriter::with_capacity(MAX_INPUT_BYTES, Output(peer.sender.clone()));
    let write = move |meter: &_| {
        let diffed = storage.diff(&[base, target], format, &mut output, meter)?;
        output.flush().map_err(|cause| rewarm_diskfile::Error::Write { cause })?;
        Ok(diffed)
    };
    metered::run(&peer.sender, step, write).await
}

async fn collect(call: Call, Collect { config, cache_bytes }: Collect, peer: Peer) -> Result<Swept> {
    // The edit that has the mistake may have been meant to keep more. A fleet's bucket always goes by the daemon's own file.
    if let Some(Problem::Mistake(failure)) =
        call.settings_problem(config.as_deref().filter(|_| call.peering.is_none()))
    {
        return Err(failure);
    }
    let budget = cache_bytes.unwrap_or(call.config_for(config.as_deref()).await?.cache.max_size.0);
    let storage = Arc::clone(&call.storage);
    let report = peer.report.clone();
    let sweep = move |meter: &_| {
        let trimmed_cache_bytes = storage.store().trim_cache(budget)?;
        let spared =
            |owner: &_, error: &_| report.note(format!("all that {owner} might need is kept: {error}"));
        Ok(Swept {
            store: wire::collected(storage.collect(meter, spared)?),
            trimmed_cache_bytes,
            bucket: None,
        })
    };
    let mut swept = metered::run(&peer.sender, "Collecting".to_owned(), sweep).await?;
    if let Some(membership) = call.runtime.fleet().membership() {
        let config = call.config()?;
        swept.store.freed_bytes += membership.trim(config.fleet.store_size.0).await?;
        // During a transfer that is left to the next collection.
        membership.unpin_unneeded().await?;
        swept.bucket = Some(membership.collect(config.fleet.keep_deleted).await?);
    }
    Ok(swept)
}

async fn collect_remote(call: Call, request: CollectRemote, peer: Peer) -> Result<RemoteSweep> {
    let CollectRemote { url, grace, credentials } = request;
    let credentials = permitted_credentials(&call, credentials)?;
    let storage = Arc::clone(&call.storage);
    let sweep = move |meter: &_| {
        Ok(storage.store().collect_remote(&Remote::open(&url, &credentials)?, grace, meter)?)
    };
    metered::run(&peer.sender, "Collecting the remote".to_owned(), sweep).await.map(wire::remote_sweep)
}

async fn verify(call: Call, Verify { rebuild_index }: Verify, peer: Peer) -> Result<Health> {
    if rebuild_index && call.peering.is_some() {
        let advice = "a member's store is a cache: drain the host, and start it with an empty data directory";
        return Err(Error::new(Code::WrongState, advice));
    } else if rebuild_index {
        let storage = Arc::clone(&call.storage);
        let rebuild = move |_: &_| Ok(storage.store().rebuild_index()?);
        metered::run(&peer.sender, "Rebuilding the index".to_owned(), rebuild).await?;
    }
    let storage = Arc::clone(&call.storage);
    metered::run(&peer.sender, "Verifying".to_owned(), move |meter| storage.verify(meter)).await
}

async fn push(call: Call, Push { name, url, force, credentials }: Push, peer: Peer) -> Result<Transfer> {
    let credentials = use_credentials(&call, credentials)?;
    let storage = Arc::clone(&call.storage);
    let step = format!("Pushing {name}");
    let push = move |meter: &_| storage.push(&name, &Remote::open(&url, &credentials)?, force, meter);
    metered::run(&peer.sender, step, push).await
}

async fn pull(call: Call, Pull { name, url, terms, credentials }: Pull, peer: Peer) -> Result<Transfer> {
    let credentials = permitted_credentials(&call, credentials)?;
    if terms.lazy && call.peering.is_some() {
        return Err(Error::new(
            Code::BadRequest,
            "a fleet keeps all that it names in its own bucket, so pull without --lazy",
        ));
    }
    let lock = lock(&call, &name, &peer.report).await?;
    let storage = Arc::clone(&call.storage);
    let step = format!("Pulling {name}");
    let pull = move |meter: &_| storage.pull(&name, &Remote::open(&url, &credentials)?, terms, &lock, meter);
    metered::run(&peer.sender, step, pull).await
}
