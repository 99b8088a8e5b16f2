//! Starting a new overlay from what another held at a freeze, without storing or copying its data.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use super::directory::{layer_files, log_path};
use super::log::{Header, Log};
use super::logged::Logged;
use super::{Frozen, Overlay};
use crate::ManifestId;
use crate::error::{Context, Error, Result};

impl Overlay {
    /// Creates `branch`, on the same file system, as an overlay with the contents that the one in `dir` had
    /// at `frozen`, and returns the base to [open](Self::open) it over. The two share the frozen layers' files
    /// and are otherwise independent. Nothing is durable before the branch's first flush.
    ///
    /// The writer of `dir` must have flushed since the freeze. It may go on writing, but must not rebase.
    pub fn branch(dir: &Path, frozen: &Frozen, branch: &Path) -> Result<ManifestId> {
        let logged = Logged::require(dir, false)?;
        let top = logged.layers.iter().map(|layer| layer.header).find(|&header| frozen.began(header));
        let top: Header = top.ok_or_else(|| Error::UnknownFreeze { path: dir.to_owned() })?;
        DirBuilder::new().mode(0o700).create(branch).context("create", branch)?;

        let frozen_layers = logged.layers[0].header.layer..top.layer;
        for (layer, path) in layer_files(dir)?.into_iter().filter(|(layer, _)| frozen_layers.contains(layer))
        {
            let copy = branch.join(path.file_name().unwrap_or_default());
            if path == log_path(dir, layer) {
                fs::copy(&path, &copy).context("copy", &path)?;
            } else {
                fs::set_permissions(&path, Permissions::from_mode(0o400)).context("protect", &path)?;
                fs::hard_link(&path, &copy).context("link", &path)?;
            }
        }
        Log::create(&log_path(branch, top.layer), top)?;
        // Last, since this is what makes the directory an overlay to those who inspect it.
        fs::copy(log_path(dir, 0), log_path(branch, 0)).context("copy", &log_path(dir, 0))?;
        Ok(logged.base)
    }
}
