//! Base systems: which one is wanted, and its way into the cache.
//!
//! Only the core of each release is installed from nothing. Every other base adds its packages to a copy of the
//! largest cached one that has no package too many.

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
const FORMAT_VERSION: u32 = 2;

/// In every base, beside Debian's essential set: what a developer expects of any machine.
const CORE: [&str; 16] = [
    "apt",
    "ca-certificates",
    "curl",
    "git",
    "jq",
    "less",
    "make",
    "nano",
    "netbase",
    "passwd",
    "patch",
    "procps",
    "ripgrep",
    "tzdata",
    "unzip",
    "xz-utils",
];

/// Packages that most projects want, and that are slow to install. So they get a base of their own, for others to add to.
pub const COMPILER: [&str; 3] = ["g++", "pkgconf", "sudo"];

/// The extension of the file beside a base that lists its packages.
const LIST_EXTENSION: &str = "packages";

const WAITING: &str = "Waiting for another build of the same base";

/// What a base holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseSpec {
    /// A Debian release, such as `bookworm`.
    pub suite: String,
    /// Installed beside the essential set and a developer's usual tools. Order and repeats make no difference.
    pub packages: Vec<String>,
}

impl BaseSpec {
    /// Refuses a suite or a package name that Debian cannot have, without using the network.
    pub fn validate(&self) -> Result<()> {
        sources::check_names(&self.suite, &self.packages)
    }

    fn all_packages(&self) -> BTreeSet<&str> {
        self.packages.iter().map(String::as_str).chain(CORE).collect()
    }

    fn with_only<'a>(&self, packages: impl IntoIterator<Item = &'a str>) -> Self {
        Self { suite: self.suite.clone(), packages: packages.into_iter().map(str::to_owned).collect() }
    }

    /// The base that is made first, for this one and others to add to. Only the core has none.
    fn foundation(&self) -> Option<Self> {
        let all = self.all_packages();
        let candidates = [self.with_only(COMPILER), self.with_only([])];
        candidates
            .into_iter()
            .find(|other| other.all_packages() != all && other.all_packages().is_subset(&all))
    }

    /// The mirror counts, because the base's apt sources name it.
    fn file_name(&self, mirror: Option<&str>) -> String {
        let packages = Vec::from_iter(self.all_packages()).join(" ");
        let key = blake3::hash(format!("{FORMAT_VERSION}\n{packages}\n{}", mirror.unwrap_or("")).as_bytes());
        format!("{}-{}.ext4", self.suite, &key.to_hex()[..32])
    }
}

/// A base, or the next piece of work on the way to it.
#[derive(Debug)]
pub enum Base {
    /// The finished system, a sparse raw ext4 file system. Do not write to it, and open it soon: an hour after
    /// a newer one is cached, it may be removed.
    Ready(PathBuf),
    /// This base, or one that it adds to, has to finish its installation in a VM. Ask again once that is published.
    Unfinished(Unfinished),
}

/// What installs a base in a VM. Others who want the same base wait until this is published or dropped.
#[derive(Debug)]
pub struct Unfinished {
    staging: Staging,
    /// A sparse raw ext4 file system with 4 KiB blocks, which can grow to 16 TiB while mounted.
    pub disk: PathBuf,
    /// The size that the VM's disk needs.
    pub disk_bytes: u64,
    /// If the disk is a finished base to add to, this is a tar file to unpack at its root first.
    pub addition: Option<PathBuf>,
}

impl Unfinished {
    /// Finishes the installation, printing its progress. Run it as root in a VM that has [`Self::disk`] as its
    /// writable root, with `/proc`, `/sys`, `/dev` and `/run` mounted. It needs no network.
    // An emulator translates code anew for each address that it is loaded at, so addresses must not be random.
    pub const COMMAND: &[&str] =
        &["/usr/bin/setarch", "--addr-no-randomize", "/bin/sh", "/.installer/install.sh"];

    /// Caches the finished disk, which `write` puts into an empty file, and returns its path.
    pub fn publish(self, write: impl FnOnce(&File) -> io::Result<()>) -> Result<PathBuf> {
        let finished = self.staging.dir().join("finished.ext4");
        File::create_new(&finished).and_then(|file| write(&file)).cannot("write", &finished)?;
        self.staging.publish(&finished)
    }
}

impl Archive {
    /// Returns the base from the cache, or else downloads packages and stages their installation.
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
        // A wrong name is refused before any other base is installed for its sake.
        apt.check_known(&Vec::from_iter(spec.all_packages()))?;
        self.stage_next(spec, &apt, staging, progress).map(Base::Unfinished)
    }

    /// Stages `spec`, or the first of its foundations that is not cached.
    fn stage_next(
        &self,
        spec: &BaseSpec,
        apt: &Apt,
        staging: Staging,
        progress: &dyn Fn(&str),
    ) -> Result<Unfinished> {
        let packages = Vec::from_iter(spec.all_packages());
        let list = self.path_of(spec).with_added_extension(LIST_EXTENSION);
        fs::write(&list, packages.join("\n")).cannot("write", &list)?;
        let Some(foundation) = spec.foundation() else {
            return stage_core(apt, &packages, staging, progress);
        };
        let entry = self.entry_of(&foundation)?;
        let foundation_staging = entry.stage(|| progress(WAITING))?;
        let Some(file) = entry.current() else {
            return self.stage_next(&foundation, apt, foundation_staging, progress);
        };
        drop(foundation_staging);
        stage_addition(apt, self.largest_within(spec).unwrap_or(file), &packages, staging)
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
        apt.assume_status(&ext4::read(&current, installer::STATUS_FILE)?)?;
        let newer = apt.upgrades()?;
        let replacement = if newer.is_empty() {
            staging.confirm()?;
            None
        } else {
            progress(&format!("Debian has newer versions of {}", newer.join(", ")));
            Some(stage_addition(&apt, current, &Vec::from_iter(spec.all_packages()), staging)?)
        };
        drop(apt);
        debs::remove_unused(&self.cache_dir);
        Ok(replacement)
    }

    /// The cached base with the most packages, of those that have only what `spec` has.
    fn largest_within(&self, spec: &BaseSpec) -> Option<PathBuf> {
        let wanted = spec.all_packages();
        let files = fs::read_dir(self.cache_dir.join("bases")).ok()?.flatten().map(|file| file.path());
        let lists =
            files.filter(|path| path.extension().is_some_and(|extension| extension == LIST_EXTENSION));
        let others = lists.filter_map(|list| Some(spec.with_only(fs::read_to_string(list).ok()?.lines())));
        // A list of another release or mirror leads to no entry, or to the one that this release has for it.
        let cached = others
            .filter(|other| other.all_packages().is_subset(&wanted))
            .filter_map(|other| Some((other.packages.len(), Entry::new(self.path_of(&other)).current()?)));
        cached.max().map(|(_, file)| file)
    }

    fn entry_of(&self, spec: &BaseSpec) -> Result<Entry> {
        spec.validate()?;
        Ok(Entry::new(self.path_of(spec)))
    }

    fn path_of(&self, spec: &BaseSpec) -> PathBuf {
        self.cache_dir.join("bases").join(spec.file_name(self.mirror.as_deref()))
    }
}

fn stage_core(apt: &Apt, packages: &[&str], staging: Staging, progress: &dyn Fn(&str)) -> Result<Unfinished> {
    let root = staging.dir().join("root");
    let footprint = installer::stage(apt, packages, &root)?;
    progress("Making the base's disk");
    let disk = staging.dir().join("unfinished.ext4");
    let disk_bytes = ext4::create(&disk, &root, footprint)?;
    fs::remove_dir_all(&root).cannot("remove", &root)?;
    Ok(Unfinished { staging, disk, disk_bytes, addition: None })
}

/// The parent's own packages get their updates too.
fn stage_addition(apt: &Apt, parent: PathBuf, packages: &[&str], staging: Staging) -> Result<Unfinished> {
    apt.assume_status(&ext4::read(&parent, installer::STATUS_FILE)?)?;
    let root = staging.dir().join("root");
    let footprint = installer::stage_addition(apt, packages, &root)?;
    let addition = staging.dir().join("addition.tar");
    pack(&root, &addition).cannot("write", &addition)?;
    fs::remove_dir_all(&root).cannot("remove", &root)?;
    let disk_bytes = ext4::size_to_add(&parent, footprint)?;
    Ok(Unfinished { staging, disk: parent, disk_bytes, addition: Some(addition) })
}

fn pack(root: &Path, to: &Path) -> io::Result<()> {
    let mut archive = tar::Builder::new(File::create_new(to)?);
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_dir_all(installer::FOLDER, root.join(installer::FOLDER))?;
    archive.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(packages: &[&str]) -> BaseSpec {
        BaseSpec {
            suite: "bookworm".into(),
            packages: packages.iter().map(|name| (*name).to_owned()).collect(),
        }
    }

    #[test]
    fn the_cache_key_depends_on_the_set_of_packages_and_the_mirror() {
        let name = spec(&["flex", "gcc"]).file_name(None);
        assert_eq!(name, spec(&["gcc", "git", "flex", "gcc"]).file_name(None));
        assert_ne!(name, spec(&["gcc"]).file_name(None));
        assert_ne!(name, spec(&["flex", "gcc"]).file_name(Some("https://example.com/debian")));
    }

    #[test]
    fn a_base_adds_to_the_largest_cached_one_that_has_nothing_unwanted() {
        let cache = tempfile::tempdir().unwrap();
        let archive = Archive::new(cache.path().into());
        fs::create_dir(cache.path().join("bases")).unwrap();
        let add = |spec: BaseSpec, is_finished: bool| {
            let path = archive.path_of(&spec);
            let list = Vec::from_iter(spec.all_packages()).join("\n");
            fs::write(path.with_added_extension(LIST_EXTENSION), list).unwrap();
            if is_finished {
                fs::write(&path, "").unwrap();
            }
            path
        };
        add(spec(&[]), true);
        let best = add(spec(&["a"]), true);
        add(spec(&["a", "b"]), false);
        add(spec(&["a", "b", "unwanted"]), true);
        add(BaseSpec { suite: "trixie".into(), ..spec(&["a", "c"]) }, true);
        assert_eq!(archive.largest_within(&spec(&["a", "b", "c"])), Some(best));
    }
}
