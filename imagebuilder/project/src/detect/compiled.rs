//! Rust and Go projects.

use super::{Draft, read_manifest};
use crate::error::Result;
use crate::repository::Tree;

/// The N of trixie's Rust 1.N.
const TRIXIE_RUST: u32 = 85;

pub(super) fn detect_rust(tree: &mut Tree, draft: &mut Draft) -> Result<()> {
    let Some(manifest) = read_manifest(tree, "Cargo.toml")? else { return Ok(()) };
    let manifest: toml::Value = manifest.parse::<toml::Table>().unwrap_or_default().into();
    let version = [Some(&manifest), manifest.get("workspace")].into_iter().find_map(|table| {
        table?.get("package")?.get("rust-version")?.as_str()?.split('.').nth(1)?.parse::<u32>().ok()
    });
    draft.languages.push("Rust");
    draft.needs_trixie = true;
    draft.packages.extend(["gcc", "libc6-dev", "pkgconf"]);
    if tree.has("rust-toolchain.toml") || tree.has("rust-toolchain") || version > Some(TRIXIE_RUST) {
        draft.packages.push("rustup");
        draft.setup.push("rustup default stable".to_owned());
    } else {
        draft.packages.push("cargo");
    }
    draft.update.push(format!("cargo fetch{}", if tree.has("Cargo.lock") { " --locked" } else { "" }));
    draft.warm.push("timeout 1200 cargo test --no-run || true".to_owned());
    Ok(())
}

/// Go fetches a newer toolchain by itself if `go.mod` asks for one.
pub(super) fn detect_go(tree: &Tree, draft: &mut Draft) {
    if tree.has("go.mod") {
        draft.languages.push("Go");
        draft.needs_trixie = true;
        draft.packages.push("golang-go");
        draft.update.push("go mod download".to_owned());
        draft.warm.push("timeout 1200 go build -o /dev/null ./... || true".to_owned());
    }
}
