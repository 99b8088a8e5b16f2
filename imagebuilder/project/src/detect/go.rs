//! Go projects.

use rewarm_conda::Tool;

use super::folder::{Edition, Folder};
use super::pins::Pin;
use super::ranges::Tilde;
use super::{Draft, OWN_PREFIX, needs};
use crate::debian_versions;
use crate::error::Result;

pub(super) fn is_in(folder: &Folder) -> bool {
    folder.has_any(&["go.mod", "go.work"])
}

pub(super) fn detect(folder: &mut Folder, draft: &mut Draft) -> Result<()> {
    let file = if folder.has("go.work") { "go.work" } else { "go.mod" };
    let text = folder.text(file, Edition::Edited)?.unwrap_or_default();
    let directive =
        |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    let pin = Pin::of_range(
        folder,
        file,
        range(directive("toolchain go"), directive("go ")).as_deref(),
        Tilde::Patches,
    );
    draft.want(Tool::Go, folder, pin)?;
    // A module's path is HOST/OWNER/NAME, perhaps with more.
    let direct = text.lines().filter(|line| !line.contains("// indirect")).flat_map(str::split_whitespace);
    draft.add_needs(
        needs::GO,
        direct.map(|path| path.split('/').skip(1).take(2).collect::<Vec<_>>().join("/")),
    );
    draft.set_env([("GOBIN", &*format!("{OWN_PREFIX}/bin"))]);

    let packages = if file == "go.work" { "$(go list -m -f '{{.Path}}/...')" } else { "./..." };
    draft.update.push(folder.command("go mod download"));
    draft.warm.push(folder.command(&format!("timeout 1200 go test -exec true {packages} || true")));
    draft.tests.push(folder.command(&format!("go test {packages}")));
    Ok(())
}

/// A `toolchain` line chooses a release. A `go` line only names the oldest that will do.
fn range(toolchain: Option<&str>, oldest: Option<&str>) -> Option<String> {
    let version = toolchain.or(oldest)?;
    let minor = minor_of(version)?;
    // Go builds what older releases built, and not the reverse.
    let debians = debian_versions::version_in("trixie", Tool::Go).and_then(minor_of);
    let is_chosen = toolchain.is_some() || debians.is_none_or(|debians| minor >= debians);
    Some(if is_chosen { format!(">={version} <=1.{minor}") } else { format!(">={version}") })
}

/// The N of Go 1.N.
fn minor_of(version: &str) -> Option<u32> {
    version.split(['.', 'r']).nth(1)?.parse().ok()
}
