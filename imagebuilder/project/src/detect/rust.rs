//! Rust projects.

use rewarm_conda::Tool;

use super::folder::{Edition, Folder, at, names_in};
use super::pins::Pin;
use super::ranges::Tilde;
use super::{Draft, needs};
use crate::error::Result;

pub(super) fn is_in(folder: &Folder) -> bool {
    folder.has("Cargo.toml")
}

pub(super) fn detect(folder: &mut Folder, draft: &mut Draft) -> Result<()> {
    let manifest = folder.toml("Cargo.toml", Edition::Edited)?;
    let oldest = [&["package", "rust-version"][..], &["workspace", "package", "rust-version"]]
        .into_iter()
        .find_map(|keys| at(&manifest, keys)?.as_str());
    match toolchain_file(folder)? {
        Some(Toolchain::OfRustup) if !draft.chosen.tools.contains_key(&Tool::Rust) => {
            // It installs what the file names as soon as Cargo runs. Only trixie has it.
            draft.add_packages(["rustup"]);
            draft.needs_trixie = true;
        }
        Some(Toolchain::Release(pin)) => draft.want(Tool::Rust, folder, Some(pin))?,
        _ => {
            let range = oldest.map(|oldest| format!(">={oldest}"));
            let pin = Pin::of_range(folder, "Cargo.toml", range.as_deref(), Tilde::Patches);
            draft.want(Tool::Rust, folder, pin)?;
        }
    }
    for keys in [
        &["dependencies"][..],
        &["dev-dependencies"],
        &["build-dependencies"],
        &["workspace", "dependencies"],
    ] {
        draft.add_needs(needs::RUST, names_in(at(&manifest, keys)));
    }
    draft.add_locked_needs(needs::RUST, &folder.text_or_empty("Cargo.lock")?);
    // Without a lock file, Cargo would take dependencies that are too new for this compiler.
    draft.set_env([("CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS", "fallback")]);

    let test = if manifest.get("workspace").is_some() { "cargo test --workspace" } else { "cargo test" };
    draft.update.push(folder.command(if folder.has("Cargo.lock") {
        "cargo fetch --locked"
    } else {
        "cargo fetch"
    }));
    draft.warm.push(folder.command(&format!("timeout 1200 {test} --no-run || true")));
    draft.tests.push(folder.command(test));
    Ok(())
}

enum Toolchain {
    Release(Pin),
    /// A nightly or a beta, or a release with targets for other machines.
    OfRustup,
}

fn toolchain_file(folder: &mut Folder) -> Result<Option<Toolchain>> {
    for file in ["rust-toolchain", "rust-toolchain.toml"] {
        let Some(text) = folder.text(file, Edition::Edited)? else { continue };
        let settings = if text.contains('=') { Some(folder.toml(file, Edition::Edited)?) } else { None };
        let get = |key| at(settings.as_ref()?, &["toolchain", key]);
        let channel =
            if settings.is_some() { get("channel").and_then(toml::Value::as_str) } else { Some(text.trim()) };
        let Some(channel) = channel else { continue };
        // Debian's release is not the stable one for long.
        let range = if channel == "stable" { ">1.85.999" } else { channel };
        let pin = Pin::of_range(folder, file, Some(range), Tilde::Patches)
            .filter(|_| names_in(get("targets")).is_empty());
        return Ok(Some(pin.map_or(Toolchain::OfRustup, Toolchain::Release)));
    }
    Ok(None)
}
