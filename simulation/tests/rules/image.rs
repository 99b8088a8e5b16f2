//! The repository `app`, and an image of it that the fake VM restores.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rewarm_blockstore::Store;
use rewarm_fleet::{Catalog, Fleet};
use rewarm_records::{Record, Records};
use rewarm_vmm::{Engine, Platform};
use serde_json::json;

const BYTES: usize = 1 << 16;
/// The fake guest has this host's programs, among which the tests' browser is.
const RECIPE: &str = "base.packages = ['chromium']\ntest.run = 'make check'";

/// Runs a script in `folder`, and returns what it printed.
#[track_caller]
pub(crate) fn sh(folder: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder).env_clear().env("PATH", "/usr/bin:/bin");
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

/// The image is of `url`, if that is given. The test then serves the same commits there.
pub(crate) async fn make(home: &Path, data_dir: &Path, url: Option<&str>) {
    let commit = sh(
        home,
        "git init -qb main app; cd app; echo one >code.txt; git add .
         git -c user.name=test -c user.email=test@example.com commit -qm first
         tar cf ../state.tar .; git rev-parse HEAD",
    );
    std::fs::create_dir_all(data_dir.join("state")).unwrap();
    let records = Records::of_host(data_dir).await.unwrap();
    let store = Arc::new(Store::open(data_dir).unwrap());
    let blank = store.ingest_bytes(&[1; BYTES]).unwrap();
    let state = store.ingest_bytes(&std::fs::read(home.join("state.tar")).unwrap()).unwrap();
    let snapshot = json!({
        "platform": Platform::detect(Engine::Qemu).unwrap(),
        "protocol": rewarm_guest::protocol::VERSION,
        "machine": { "cpus": 1, "memory_bytes": BYTES },
        "disk_bytes": BYTES,
        "disk": blank.manifest,
        "memory": blank.manifest,
        "state": state.manifest,
    });
    let generation = json!({
        "number": 1,
        "created": "2026-01-01T00:00:00Z",
        "set_up": "2026-01-01T00:00:00Z",
        "commit": commit,
        "branch": "main",
        "plan": { "recipe": RECIPE, "origin": "rewarm.toml", "environment": {} },
        "base_digest": "",
        "inputs_digest": "",
        "is_incremental": false,
        "kernel": "none",
        "snapshot": snapshot,
        "added_bytes": 0,
        "build_ms": 0,
    });
    let source = url.map_or(json!({ "path": home.join("app") }), |url| json!({ "url": url }));
    let image = json!({ "version": 1, "kind": "image", "name": "app", "source": source, "generations": [generation] });

    let catalog = Catalog::open(Fleet::of_one(Arc::clone(&records), store)).await.unwrap();
    let lock = catalog.lock(&"app".parse().unwrap(), || {}).await.unwrap();
    catalog.publish(Record::from_json(&image).unwrap(), &lock).await.unwrap();
    records.close().await;
}
