//! The routes for disks and the store.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use rewarm_blockstore::remote::Remote;
use rewarm_blockstore::{Ingested, ManifestId, Meter, Resolved};
use rewarm_images::Reporter;
use rewarm_records::{Name, NameLock};
use rewarm_storage::Storage;

use crate::access::Call;
use crate::api::{
    Apply, Collect, Commit, Context, Credentials, Diff, Diffed, Disk, Export, Health, Import,
    MAX_INPUT_BYTES, Naming, Page, Pull, Push, StoreStats, Swept, Transfer, Verify,
};
use crate::http::{Api, Nothing, Paging, admin};
use crate::metered::{self, Output};
use crate::own_settings::Problem;
use crate::state::State;
use crate::stream::Peer;
use crate::{Code, Failure, unreadable};

pub(super) fn add(api: &mut Api) {
    api.get(admin("/v1/disks", "listDisks", "List disks"), list_disks);
    api.get(admin("/v1/disks/{disk}", "getDisk", "Show a disk, or an image's"), show_disk);
    api.delete(admin("/v1/disks/{disk}", "removeDisk", "Remove a disk"), remove_disk);
    api.delete(
        admin(
            "/v1/store/unreadable/{record}",
            "removeUnreadable",
            "Remove a VM, an image or a disk whose record is damaged",
        ),
        unreadable::remove,
    );
    api.get(admin("/v1/store/stats", "getStoreStats", "Measure the store"), stats);
    let route = admin(
        "/v1/store/manifests/{manifest}/resolve",
        "resolveManifest",
        "Let a process on the host read a disk",
    );
    api.post(route, resolve);
    api.post(
        admin("/v1/store/check-name", "checkName", "Fail if a new disk could not have this name"),
        check_name,
    );
    api.stream(admin("/v1/store/import", "importDisk", "Store a raw or qcow2 image"), import);
    api.stream(admin("/v1/store/export", "exportDisk", "Send a disk as a raw image"), export);
    api.stream(admin("/v1/store/apply", "applyDiff", "Make a disk from a diff"), apply);
    api.stream(admin("/v1/store/commit", "commitOverlay", "Store a served overlay"), commit);
    api.stream(admin("/v1/store/diff", "diffDisks", "Send the diff between two disks"), diff);
    api.long(admin("/v1/store/gc", "collect", "Free what nothing needs"), collect);
    api.long(admin("/v1/store/verify", "verify", "Read everything, and name what is damaged"), verify);
    api.long(admin("/v1/store/push", "push", "Send a disk or an image to a remote"), push);
    api.long(admin("/v1/store/pull", "pull", "Fetch a disk or an image from a remote"), pull);
}

async fn on_storage<T: Send + 'static>(
    state: &State,
    work: impl FnOnce(&Storage) -> rewarm_storage::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let storage = Arc::clone(&state.storage);
    Ok(rewarm_machine::blocking(move || work(&storage)).await?)
}

async fn list_disks(call: Call, paging: Paging) -> Result<Page<Disk>, Failure> {
    let page = paging.page(on_storage(&call, Storage::disks).await?, |disk| disk.name.to_string())?;
    call.naming_unreadable(unreadable::names, page)
}

async fn show_disk(call: Call, _: Nothing) -> Result<Disk, Failure> {
    Ok(call.storage.catalog().contents(&call.part("disk").parse()?)?)
}

async fn remove_disk(call: Call, _: Nothing) -> Result<Disk, Failure> {
    let name = call.part("disk").parse()?;
    let lock = call.runtime.catalog().lock(&name, || {}).await?;
    on_storage(&call, move |storage| storage.remove_disk(&name, &lock)).await
}

async fn stats(call: Call, _: Nothing) -> Result<StoreStats, Failure> {
    let measure =
        |storage: &Storage| Ok(StoreStats { names: storage.usage()?, total: storage.store().stats()? });
    on_storage(&call, measure).await
}

async fn resolve(call: Call, _: Nothing) -> Result<Resolved, Failure> {
    let manifest: ManifestId = call.part("manifest").parse()?;
    let resolve = move |storage: &Storage| {
        // The pin tells a running collection that the manifest has come into use.
        let pin = storage.store().pin(manifest)?;
        Ok(storage.store().resolve(pin.manifest())?)
    };
    on_storage(&call, resolve).await
}

async fn check_name(call: Call, naming: Naming) -> Result<(), Failure> {
    Ok(call.storage.check_name(&naming)?)
}

/// Over TCP, a request with none gets the daemon's own.
fn use_credentials(call: &Call, credentials: Credentials) -> Result<Credentials, Failure> {
    let credentials = call.permitted_context(Context { credentials, ..Context::default() })?.credentials;
    call.storage.store().use_credentials(&credentials);
    Ok(credentials)
}

async fn lock(state: &State, name: &Name, report: &Reporter) -> Result<NameLock, Failure> {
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
    store: impl Future<Output = Result<Ingested, Failure>>,
) -> Result<Disk, Failure> {
    state.storage.check_name(&naming)?;
    let stored = store.await?;
    let lock = lock(state, &naming.name, report).await?;
    on_storage(state, move |storage| storage.name_disk(&naming, &stored, &lock)).await
}

async fn import(
    call: Call,
    Import { file, naming, options }: Import,
    mut peer: Peer,
) -> Result<Disk, Failure> {
    let (storage, report, step) =
        (Arc::clone(&call.storage), peer.report.clone(), format!("Importing {}", naming.name));
    let store = metered::run_on_upload(&mut peer, file, step, move |input, meter| {
        storage.import(input, options, meter)
    });
    make_disk(&call, naming, &report, store).await
}

async fn export(call: Call, Export { name, credentials }: Export, peer: Peer) -> Result<Disk, Failure> {
    // A member reads its bucket with the daemon's keys, whatever the caller has.
    let credentials = Some(use_credentials(&call, credentials)?).filter(|_| call.member.is_none());
    let (storage, step, mut output) =
        (Arc::clone(&call.storage), format!("Exporting {name}"), Output(peer.sender.clone()));
    let send = move |meter: &Meter| {
        let disk = storage.catalog().contents(&name)?;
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
        Ok(disk)
    };
    metered::run(&peer.sender, step, send).await
}

async fn apply(
    call: Call,
    Apply { file, naming, base, credentials }: Apply,
    mut peer: Peer,
) -> Result<Disk, Failure> {
    use_credentials(&call, credentials)?;
    let (storage, report, step) =
        (Arc::clone(&call.storage), peer.report.clone(), "Applying the diff".to_owned());
    let store = metered::run_on_upload(&mut peer, file, step, move |input, meter| {
        storage.apply(input, base.as_ref(), meter)
    });
    make_disk(&call, naming, &report, store).await
}

async fn commit(call: Call, Commit { overlay, naming }: Commit, peer: Peer) -> Result<Disk, Failure> {
    let (storage, step) = (Arc::clone(&call.storage), format!("Storing {}", naming.name));
    make_disk(
        &call,
        naming,
        &peer.report,
        metered::run(&peer.sender, step, move |_| storage.commit(&overlay)),
    )
    .await
}

async fn diff(
    call: Call,
    Diff { base, target, format, credentials }: Diff,
    peer: Peer,
) -> Result<Diffed, Failure> {
    use_credentials(&call, credentials)?;
    let (storage, step) = (Arc::clone(&call.storage), format!("Comparing {base} with {target}"));
    let mut output = BufWriter::with_capacity(MAX_INPUT_BYTES, Output(peer.sender.clone()));
    let write = move |meter: &_| {
        let diffed = storage.diff(&[base, target], format, &mut output, meter)?;
        output.flush().map_err(|cause| rewarm_diskfile::Error::Write { cause })?;
        Ok(diffed)
    };
    metered::run(&peer.sender, step, write).await
}

async fn collect(call: Call, Collect { config, cache_bytes }: Collect, peer: Peer) -> Result<Swept, Failure> {
    // The edit that has the mistake may have been meant to keep more. A fleet's bucket always goes by the daemon's own file.
    if let Some(Problem::Mistake(failure)) =
        call.settings_problem(config.as_deref().filter(|_| call.member.is_none()))
    {
        return Err(failure);
    }
    let budget = cache_bytes.unwrap_or(call.config(config.as_deref())?.cache.max_size.0);
    let storage = Arc::clone(&call.storage);
    let sweep = move |meter: &_| {
        let trimmed_cache_bytes = storage.store().trim_cache(budget)?;
        Ok(Swept { store: storage.collect(meter)?, trimmed_cache_bytes, bucket: None })
    };
    let mut swept = metered::run(&peer.sender, "Collecting".to_owned(), sweep).await?;
    for (owner, error) in on_storage(&call, Storage::unreadable).await? {
        peer.report.note(format!("all that {owner} might need is kept: {error}"));
    }
    if let Some(member) = &call.member {
        let (fleet, rules) = (&member.fleet, call.config(None)?.fleet);
        swept.store.freed_bytes += fleet.trim(rules.store_size.0).await?;
        // During a transfer that is left to the next collection.
        fleet.release_objects().await?;
        swept.bucket = Some(fleet.collect(rules.keep_deleted).await?);
    }
    Ok(swept)
}

async fn verify(call: Call, Verify { rebuild_index }: Verify, peer: Peer) -> Result<Health, Failure> {
    if rebuild_index && call.member.is_some() {
        let advice = "a member's store is a cache: drain the host, and start it with an empty data directory";
        return Err(Failure::new(Code::WrongState, advice));
    } else if rebuild_index {
        let storage = Arc::clone(&call.storage);
        let rebuild = move |_: &_| Ok(storage.store().rebuild_index()?);
        metered::run(&peer.sender, "Rebuilding the index".to_owned(), rebuild).await?;
    }
    let storage = Arc::clone(&call.storage);
    metered::run(&peer.sender, "Verifying".to_owned(), move |meter| storage.verify(meter)).await
}

async fn push(
    call: Call,
    Push { name, url, force, credentials }: Push,
    peer: Peer,
) -> Result<Transfer, Failure> {
    let credentials = use_credentials(&call, credentials)?;
    let (storage, step) = (Arc::clone(&call.storage), format!("Pushing {name}"));
    let push = move |meter: &_| storage.push(&name, &Remote::open(&url, &credentials)?, force, meter);
    metered::run(&peer.sender, step, push).await
}

async fn pull(
    call: Call,
    Pull { name, url, terms, credentials }: Pull,
    peer: Peer,
) -> Result<Transfer, Failure> {
    let credentials = call.permitted_context(Context { credentials, ..Context::default() })?.credentials;
    if terms.lazy && call.member.is_some() {
        return Err(Failure::new(
            Code::BadRequest,
            "a fleet keeps all that it names in its own bucket, so pull without --lazy",
        ));
    }
    let lock = lock(&call, &name, &peer.report).await?;
    let (storage, step) = (Arc::clone(&call.storage), format!("Pulling {name}"));
    let pull = move |meter: &_| storage.pull(&name, &Remote::open(&url, &credentials)?, terms, &lock, meter);
    metered::run(&peer.sender, step, pull).await
}
