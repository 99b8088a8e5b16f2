//! Base systems: which one is wanted, and its way into the cache.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::apt::Apt;
use crate::cache::{Entry, Staging};
use crate::error::{IoContext, Result};
use crate::{Archive, debs, ext4, installer, sources};

/// Part of every cache key. Raise it when the content of a base changes.
const FORMAT_VERSION: u32 = 1;

/// In every base, beside Debian's essential set.
const ALWAYS: [&str; 4] = ["apt", "ca-certificates", "git", "passwd"];

const WAITING: &str = "Waiting for another build of the same base";

/// What a base holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseSpec {
    /// A Debian release, such as `bookworm`.
    pub suite: String,
    /// Installed beside the essential set, apt, ca-certificates, git and passwd. Order and repeats make no difference.
    pub packages: Vec<String>,
}

impl BaseSpec {
    /// Refuses a suite or a package name that Debian cannot have, without using the network.
    pub fn validate(&self) -> Result<()> {
        sources::check_names(&self.suite, &self.packages)
    }

    fn all_packages(&self) -> Vec<&str> {
        let sorted: BTreeSet<_> = self.packages.iter().map(String::as_str).chain(ALWAYS).collect();
        sorted.into_iter().collect()
    }

    /// The mirror counts, because the base's apt sources name it.
    fn file_name(&self, mirror: Option<&str>) -> String {
        let packages = self.all_packages().join(" ");
        let key = blake3::hash(format!("{FORMAT_VERSION}\n{packages}\n{}", mirror.unwrap_or("")).as_bytes());
        format!("{}-{}.ext4", self.suite, &key.to_hex()[..32])
    }
}

/// A base, or the work that is left to make it.
#[derive(Debug)]
pub enum Base {
    /// The finished system, a sparse raw ext4 file system. Do not write to it, and open it soon: an hour after
    /// a newer one is cached, it may be removed.
    Ready(PathBuf),
    /// It has to finish its installation in a VM.
    Unfinished(Unfinished),
}

/// A disk that installs a base when booted. Others who want the same base wait until this is published or dropped.
#[derive(Debug)]
pub struct Unfinished {
    staging: Staging,
    disk: PathBuf,
}

impl Unfinished {
    /// Finishes the installation, printing its progress. Run it as root in a VM that has [`Self::disk`] as its
    /// writable root, with `/proc`, `/sys`, `/dev` and `/run` mounted. It needs no network.
    // An emulator translates code anew for each address that it is loaded at, so addresses must not be random.
    pub const COMMAND: &[&str] =
        &["/usr/bin/setarch", "--addr-no-randomize", "/bin/sh", "/.installer/install.sh"];

    /// A sparse raw ext4 file system with 4 KiB blocks, which can grow to 16 TiB while mounted.
    pub fn disk(&self) -> &Path {
        &self.disk
    }

    /// Caches the finished disk, which `write` puts into an empty file, and returns its path.
    pub fn publish(self, write: impl FnOnce(&File) -> io::Result<()>) -> Result<PathBuf> {
        let finished = self.staging.dir().join("finished.ext4");
        File::create_new(&finished).and_then(|file| write(&file)).cannot("write", &finished)?;
        self.staging.publish(&finished)
    }
}

impl Archive {
    /// Returns the base from the cache, or else downloads its packages and stages their installation.
    pub fn base(&self, spec: &BaseSpec, progress: &dyn Fn(&str)) -> Result<Base> {
        let entry = self.entry_of(spec)?;
        if let Some(file) = entry.current() {
            return Ok(Base::Ready(file));
        }
        let staging = entry.stage(|| progress(WAITING))?;
        if let Some(file) = entry.current() {
            return Ok(Base::Ready(file));
        }
        let apt = Apt::new(self, &spec.suite, staging.dir(), progress)?;
        stage(&apt, spec, staging, progress).map(Base::Unfinished)
    }

    /// Stages a cached base's replacement, if Debian has newer versions of its packages. Debian is not asked if the base
    /// is not cached, or if it was asked within `max_age`. The cached base serves until the new one is published.
    pub fn refresh_base(
        &self,
        spec: &BaseSpec,
        max_age: Duration,
        progress: &dyn Fn(&str),
    ) -> Result<Option<Unfinished>> {
        let Some((current, staging)) = self.entry_of(spec)?.stage_refresh(max_age, || progress(WAITING))?
        else {
            return Ok(None);
        };
        let apt = Apt::new(self, &spec.suite, staging.dir(), progress)?;
        let newer = apt.upgrades(&ext4::read(&current, "/var/lib/dpkg/status")?)?;
        let replacement = if newer.is_empty() {
            staging.confirm()?;
            None
        } else {
            progress(&format!("Debian has newer versions of {}", newer.join(", ")));
            Some(stage(&apt, spec, staging, progress)?)
        };
        drop(apt);
        debs::remove_unused(&self.cache_dir);
        Ok(replacement)
    }

    fn entry_of(&self, spec: &BaseSpec) -> Result<Entry> {
        spec.validate()?;
        Ok(Entry::new(self.cache_dir.join("bases").join(spec.file_name(self.mirror.as_deref()))))
    }
}

fn stage(apt: &Apt, spec: &BaseSpec, staging: Staging, progress: &dyn Fn(&str)) -> Result<Unfinished> {
    let packages = spec.all_packages();
    apt.check_known(&packages)?;
    let root = staging.dir().join("root");
    let footprint = installer::stage(apt, &packages, &root)?;
    progress("Making the base's disk");
    let disk = staging.dir().join("unfinished.ext4");
    ext4::create(&disk, &root, footprint)?;
    fs::remove_dir_all(&root).cannot("remove", &root)?;
    Ok(Unfinished { staging, disk })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_name(packages: &[&str], mirror: Option<&str>) -> String {
        let packages = packages.iter().map(|name| (*name).to_owned()).collect();
        BaseSpec { suite: "bookworm".into(), packages }.file_name(mirror)
    }

    #[test]
    fn the_cache_key_depends_on_the_set_of_packages_and_the_mirror() {
        let name = file_name(&["make", "gcc"], None);
        assert_eq!(name, file_name(&["gcc", "git", "make", "gcc"], None));
        assert_ne!(name, file_name(&["gcc"], None));
        assert_ne!(name, file_name(&["make", "gcc"], Some("https://example.com/debian")));
    }
}
