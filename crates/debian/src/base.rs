//! Base systems: which one is wanted, and its way into the cache.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::apt::Apt;
use crate::cache::Staging;
use crate::error::{Error, IoContext, Result};
use crate::{Archive, ext4, installer};

/// Part of every cache key. Raise it when the content of a base changes.
const FORMAT_VERSION: u32 = 1;

/// In every base, beside Debian's essential set.
const ALWAYS: [&str; 4] = ["apt", "ca-certificates", "git", "passwd"];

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
        let is_name = |name: &str| {
            let is_letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
            // apt reads a trailing '-' as a request to remove the package.
            name.starts_with(is_letter)
                && !name.ends_with('-')
                && name.chars().all(|c| is_letter(c) || "+-.".contains(c))
        };
        if !is_name(&self.suite) || !self.suite.starts_with(char::is_alphabetic) {
            return Err(Error::InvalidSuite(self.suite.clone()));
        }
        match self.packages.iter().find(|name| !is_name(name)) {
            Some(name) => Err(Error::InvalidPackage(name.clone())),
            None => Ok(()),
        }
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
    /// The finished system, a sparse raw ext4 file system. Do not write to it.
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
        spec.validate()?;
        let entry = self.cache_dir.join("bases").join(spec.file_name(self.mirror.as_deref()));
        let waiting = || progress("Waiting for another build of the same base");
        let Some(staging) = Staging::unless_cached(&entry, waiting)? else {
            return Ok(Base::Ready(entry));
        };
        let apt = Apt::new(self, &spec.suite, staging.dir(), progress)?;
        let packages = spec.all_packages();
        apt.check_known(&packages)?;

        let root = staging.dir().join("root");
        let footprint = installer::stage(&apt, &packages, &root)?;
        progress("Making the base's disk");
        let disk = staging.dir().join("unfinished.ext4");
        ext4::create(&disk, &root, footprint)?;
        fs::remove_dir_all(&root).cannot("remove", &root)?;
        Ok(Base::Unfinished(Unfinished { staging, disk }))
    }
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
