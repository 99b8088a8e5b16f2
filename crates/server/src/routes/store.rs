//! The routes for disks and the store.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use axum::extract::{self, Path, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use rewarm_blockstore::remote::Remote;
use rewarm_blockstore::{Ingested, ManifestId, Resolved};
use rewarm_catalog::{Name, NameLock};
use rewarm_imagebuilder::Reporter;
use rewarm_storage::Storage;

use super::{Answer, Shared};
use crate::api::{
    Apply, Collect, Commit, Diff, Disk, Import, MAX_INPUT_BYTES, Naming, Pull, Push, StoreStats, Swept,
    Verify,
};
use crate::metered::{self, Output};
use crate::state::State;
use crate::{Failure, stream};

pub(super) fn router() -> Router<Arc<State>> {
    Router::new()
        .route("/v1/disks", get(list_disks))
        .route("/v1/disks/{disk}", get(show_disk).delete(remove_disk))
        .route("/v1/store/stats", get(stats))
        .route("/v1/store/manifests/{manifest}/resolve", post(resolve))
        .route("/v1/store/check-name", post(check_name))
        .route("/v1/store/import", get(import))
        .route("/v1/store/apply", get(apply))
        .route("/v1/store/commit", get(commit))
        .route("/v1/store/diff", get(diff))
        .route("/v1/store/gc", get(collect))
        .route("/v1/store/verify", get(verify))
        .route("/v1/store/push", get(push))
        .route("/v1/store/pull", get(pull))
}

async fn on_storage<T: Send + 'static>(
    state: &State,
    work: impl FnOnce(&Storage) -> rewarm_storage::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let storage = Arc::clone(&state.storage);
    Ok(rewarm_machine::blocking(move || work(&storage)).await?)
}

async fn list_disks(state: Shared) -> Answer<Vec<Disk>> {
    on_storage(&state, Storage::disks).await.map(Json)
}

async fn show_disk(state: Shared, Path(disk): Path<String>) -> Answer<Disk> {
    Ok(Json(state.storage.catalog().contents(&disk.parse()?)?))
}

async fn remove_disk(state: Shared, Path(name): Path<String>) -> Answer<Disk> {
    let name = name.parse()?;
    let lock = state.storage.catalog().lock(&name, || {}).await;
    on_storage(&state, move |storage| storage.remove_disk(&name, &lock)).await.map(Json)
}

async fn stats(state: Shared) -> Answer<StoreStats> {
    let measure =
        |storage: &Storage| Ok(StoreStats { names: storage.usage()?, total: storage.store().stats()? });
    on_storage(&state, measure).await.map(Json)
}

async fn resolve(state: Shared, Path(manifest): Path<String>) -> Answer<Resolved> {
    let resolve = move |storage: &Storage| {
        // The pin tells a running collection that the manifest has come into use.
        let pin = storage.store().pin(manifest.parse::<ManifestId>()?)?;
        Ok(storage.store().resolve(pin.manifest())?)
    };
    on_storage(&state, resolve).await.map(Json)
}

async fn check_name(state: Shared, Json(naming): Json<Naming>) -> Answer<()> {
    Ok(Json(state.storage.check_name(&naming)?))
}

async fn lock(state: &State, name: &Name, report: &Reporter) -> NameLock {
    state.storage.catalog().lock(name, || report.note(format!("waiting for other work on {name}"))).await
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
    let lock = lock(state, &naming.name, report).await;
    on_storage(state, move |storage| storage.name_disk(&naming, &stored, &lock)).await
}

async fn import(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Import { file, naming, options }, mut peer| async move {
        let (storage, report, step) =
            (Arc::clone(&state.storage), peer.report.clone(), format!("Importing {}", naming.name));
        let store = metered::run_on_upload(&mut peer, file, step, move |input, meter| {
            storage.import(input, options, meter)
        });
        make_disk(&state, naming, &report, store).await
    })
}

async fn apply(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Apply { file, naming, base, credentials }, mut peer| async move {
        state.storage.store().use_credentials(&credentials);
        let (storage, report, step) =
            (Arc::clone(&state.storage), peer.report.clone(), "Applying the diff".to_owned());
        let store = metered::run_on_upload(&mut peer, file, step, move |input, meter| {
            storage.apply(input, base.as_ref(), meter)
        });
        make_disk(&state, naming, &report, store).await
    })
}

async fn commit(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Commit { overlay, naming }, peer| async move {
        let (storage, step) = (Arc::clone(&state.storage), format!("Storing {}", naming.name));
        make_disk(
            &state,
            naming,
            &peer.report,
            metered::run(&peer.sender, step, move |_| storage.commit(&overlay)),
        )
        .await
    })
}

async fn diff(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Diff { base, target, format, credentials }, peer| async move {
        state.storage.store().use_credentials(&credentials);
        let (storage, step) = (Arc::clone(&state.storage), format!("Comparing {base} with {target}"));
        let mut output = BufWriter::with_capacity(MAX_INPUT_BYTES, Output(peer.sender.clone()));
        let write = move |meter: &_| {
            let diffed = storage.diff(&[base, target], format, &mut output, meter)?;
            output.flush().map_err(|cause| rewarm_diskfile::Error::Write { cause })?;
            Ok(diffed)
        };
        metered::run(&peer.sender, step, write).await
    })
}

async fn collect(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Collect { config, cache_bytes }, peer| async move {
        let budget = cache_bytes.unwrap_or(state.config(config.as_deref())?.cache.max_size.0);
        let storage = Arc::clone(&state.storage);
        let sweep = move |meter: &_| {
            let trimmed_cache_bytes = storage.store().trim_cache(budget)?;
            Ok(Swept { store: storage.collect(meter)?, trimmed_cache_bytes })
        };
        metered::run(&peer.sender, "Collecting".to_owned(), sweep).await
    })
}

async fn verify(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Verify { rebuild_index }, peer| async move {
        if rebuild_index {
            let storage = Arc::clone(&state.storage);
            let rebuild = move |_: &_| Ok(storage.store().rebuild_index()?);
            metered::run(&peer.sender, "Rebuilding the index".to_owned(), rebuild).await?;
        }
        let storage = Arc::clone(&state.storage);
        metered::run(&peer.sender, "Verifying".to_owned(), move |meter| storage.verify(meter)).await
    })
}

async fn push(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Push { name, url, force, credentials }, peer| async move {
        state.storage.store().use_credentials(&credentials);
        let (storage, step) = (Arc::clone(&state.storage), format!("Pushing {name}"));
        let push = move |meter: &_| storage.push(&name, &Remote::open(&url, &credentials)?, force, meter);
        metered::run(&peer.sender, step, push).await
    })
}

async fn pull(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Pull { name, url, terms, credentials }, peer| async move {
        let lock = lock(&state, &name, &peer.report).await;
        let (storage, step) = (Arc::clone(&state.storage), format!("Pulling {name}"));
        let pull =
            move |meter: &_| storage.pull(&name, &Remote::open(&url, &credentials)?, terms, &lock, meter);
        metered::run(&peer.sender, step, pull).await
    })
}
