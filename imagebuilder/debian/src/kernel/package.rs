//! A kernel from Debian's packages.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::image::Image;
use super::{Kernel, KernelSource, ORIGIN_FILE};
use crate::apt::{Apt, Package};
use crate::cache::{Entry, Staging};
use crate::error::{Error, IoContext, Result};
use crate::{Archive, debs, tool};

/// Where the default kernel is looked for, in order. The first two are Linux 6.12: the second is for a mirror that
/// has only bookworm. The last is still there when Debian has retired both suites.
const DEFAULTS: [Candidate; 3] = [
    Candidate { suite: "trixie", package: KernelSource::CLOUD_PACKAGE },
    Candidate { suite: "bookworm", package: "linux-image-6.12-cloud-amd64" },
    Candidate { suite: "stable", package: KernelSource::CLOUD_PACKAGE },
];

/// The default kernel's name in the cache, whichever package it is from.
const DEFAULT_ENTRY: &str = "linux-image-6.12-cloud-amd64";

#[derive(Clone, Copy)]
struct Candidate<'a> {
    suite: &'a str,
    package: &'a str,
}

/// A kernel's name in the cache, and the packages that may provide it.
pub(super) struct Wanted<'a> {
    entry_name: String,
    candidates: Vec<Candidate<'a>>,
}

/// The packages that make up a kernel now.
struct Offer<'a> {
    name: &'a str,
    apt: Apt<'a>,
    packages: Vec<Package>,
}

impl Default for Wanted<'_> {
    fn default() -> Self {
        Self { entry_name: DEFAULT_ENTRY.to_owned(), candidates: DEFAULTS.to_vec() }
    }
}

impl<'a> Wanted<'a> {
    pub(super) fn named(suite: &'a str, package: &'a str) -> Self {
        Self { entry_name: format!("{package}_{suite}"), candidates: vec![Candidate { suite, package }] }
    }

    fn entry(&self, archive: &Archive) -> Entry {
        Entry::new(archive.cache_dir.join("kernels").join(&self.entry_name))
    }

    pub(super) fn get(&self, archive: &Archive, progress: &'a dyn Fn(&str)) -> Result<Kernel> {
        let entry = self.entry(archive);
        let dir = match entry.current() {
            Some(dir) => dir,
            None => {
                let staging = entry.stage(|| progress("Waiting for another download of the kernel"))?;
                match entry.current() {
                    Some(dir) => dir,
                    None => self.find(archive, &staging, progress)?.unpack(staging, progress)?,
                }
            }
        };
        in_dir(&dir, &self.entry_name)
    }

    pub(super) fn refresh(
        &self,
        archive: &Archive,
        max_age: Duration,
        progress: &'a dyn Fn(&str),
    ) -> Result<()> {
        let waiting = || progress("Waiting for another download of the kernel");
        let Some((current, staging)) = self.entry(archive).stage_refresh(max_age, waiting)? else {
            return Ok(());
        };
        let offer = self.find(archive, &staging, progress)?;
        if fs::read_to_string(current.join(ORIGIN_FILE)).is_ok_and(|origin| origin == offer.origin()) {
            drop(offer);
            staging.confirm()?;
        } else {
            offer.unpack(staging, progress)?;
        }
        debs::remove_unused(&archive.cache_dir);
        Ok(())
    }

    /// Takes the first candidate that the archive has. If it has none, the error is the first one's.
    fn find(&self, archive: &Archive, staging: &Staging, progress: &'a dyn Fn(&str)) -> Result<Offer<'a>> {
        let mut first_error = None;
        for &Candidate { suite, package } in &self.candidates {
            let offer = Apt::new(archive, suite, staging.dir(), progress).and_then(|apt| {
                apt.check_known(&[package])?;
                Ok(Offer { name: package, packages: apt.with_own_parts(package)?, apt })
            });
            match offer {
                Err(error) if error.is_absence() => _ = first_error.get_or_insert(error),
                other => return other,
            }
        }
        Err(first_error.expect("there is a candidate"))
    }
}

impl Offer<'_> {
    fn origin(&self) -> String {
        self.packages.iter().map(|package| package.file_name() + "\n").collect()
    }

    fn unpack(self, staging: Staging, progress: &dyn Fn(&str)) -> Result<PathBuf> {
        let debs = self.apt.download(&self.packages.iter().collect::<Vec<_>>())?;
        progress("Unpacking the kernel");
        let dir = staging.dir().join("kernel");
        for deb in debs {
            tool::run(tool::command("dpkg-deb").arg("--extract").arg(deb).arg(&dir))?;
        }
        let kernel = in_dir(&dir, self.name)?;
        let bzimage = fs::read(&kernel.bzimage).cannot("read", &kernel.bzimage)?;
        let image = Image::parse(&bzimage)
            .map_err(|problem| Error::UnusableKernel { name: self.name.to_owned(), problem })?;
        fs::write(&kernel.vmlinux, image.elf).cannot("write", &kernel.vmlinux)?;
        fs::write(dir.join(ORIGIN_FILE), self.origin()).cannot("write", &dir)?;
        staging.publish(&dir)
    }
}

/// Reads the layout of unpacked kernel packages. From Debian 13 the modules are under `/usr`, and from Debian 14 the
/// kernel is among them.
fn in_dir(dir: &Path, name: &str) -> Result<Kernel> {
    let folders = ["usr/lib/modules", "lib/modules"].map(|parent| fs::read_dir(dir.join(parent)));
    let kernel = folders.into_iter().flatten().flatten().flatten().find_map(|folder| {
        let release = folder.file_name().to_string_lossy().into_owned();
        let places = [dir.join(format!("boot/vmlinuz-{release}")), folder.path().join("vmlinuz")];
        let bzimage = places.into_iter().find(|path| path.is_file())?;
        Some(Kernel { release, vmlinux: dir.join("vmlinux"), bzimage, modules_dir: Some(folder.path()) })
    });
    kernel.ok_or_else(|| Error::UnusableKernel {
        name: name.to_owned(),
        problem: format!(
            "it holds no kernel with modules; name a package such as {}",
            KernelSource::CLOUD_PACKAGE
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suite_or_a_name_that_is_gone_gives_way_to_the_next_candidate() {
        let cache = tempfile::tempdir().unwrap();
        let archive = Archive::new(cache.path().into());
        let candidates = vec![
            Candidate { suite: "sarge", package: KernelSource::CLOUD_PACKAGE },
            Candidate { suite: "trixie-backports", package: "linux-image-2.6-cloud-amd64" },
            Candidate { suite: "trixie-backports", package: KernelSource::CLOUD_PACKAGE },
        ];
        let wanted = Wanted { entry_name: "kernel".to_owned(), candidates };
        let staging = wanted.entry(&archive).stage(|| {}).unwrap();
        let origin = wanted.find(&archive, &staging, &|_| {}).unwrap().origin();
        assert!(origin.contains("linux-binary-") && origin.contains("linux-modules-"), "{origin}");
    }
}
