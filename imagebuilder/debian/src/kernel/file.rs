//! A kernel that the operator keeps in a file.

use std::fs;
use std::path::Path;

use super::image::{self, Image};
use super::{Kernel, ORIGIN_FILE};
use crate::Archive;
use crate::cache::Entry;
use crate::error::{Error, IoContext, Result};

/// An ELF file is used where it is. A bzImage is decompressed into the cache, anew whenever it changes.
pub(super) fn get(archive: &Archive, path: &Path, modules: Option<&Path>) -> Result<Kernel> {
    let bytes = fs::read(path).cannot("read the kernel", path)?;
    let unusable = |problem| Error::UnusableKernel { name: path.display().to_string(), problem };
    if let Some(folder) = modules.filter(|folder| !folder.join("modules.order").is_file()) {
        let folder = folder.display();
        return Err(unusable(format!("{folder} has no modules.order; name the folder lib/modules/RELEASE")));
    }
    let kernel = |release, vmlinux| Kernel {
        release,
        vmlinux,
        bzimage: path.to_owned(),
        modules_dir: modules.map(Path::to_owned),
    };
    if image::is_elf(&bytes) {
        return Ok(kernel(Image::parse(&bytes).map_err(unusable)?.release, path.to_owned()));
    }

    let name = format!("file-{}", &blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex()[..32]);
    let entry = Entry::new(archive.cache_dir.join("kernels").join(name));
    let origin = blake3::hash(&bytes).to_string();
    let cached = || {
        let dir = entry.current()?;
        let recorded = fs::read_to_string(dir.join(ORIGIN_FILE)).ok()?;
        let release = recorded.strip_prefix(&origin)?.trim();
        Some(kernel(release.to_owned(), dir.join("vmlinux")))
    };
    if let Some(kernel) = cached() {
        return Ok(kernel);
    }
    let Image { elf, release } = Image::parse(&bytes).map_err(unusable)?;
    let staging = entry.stage(|| {})?;
    if let Some(kernel) = cached() {
        return Ok(kernel);
    }
    let dir = staging.dir().join("kernel");
    fs::create_dir(&dir)
        .and_then(|()| fs::write(dir.join("vmlinux"), elf))
        .and_then(|()| fs::write(dir.join(ORIGIN_FILE), format!("{origin} {release}\n")))
        .cannot("write", &dir)?;
    Ok(kernel(release, staging.publish(&dir)?.join("vmlinux")))
}
