//! The guest's kernel: which one is wanted, and what it consists of.

mod file;
pub(crate) mod image;
pub(crate) mod initramfs;
mod package;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::package::Wanted;
use crate::error::{IoContext, Result};
use crate::{Archive, sources};

/// In a cached kernel's folder: what it was made from, by which a newer one is recognised.
const ORIGIN_FILE: &str = "origin";

/// Where a kernel comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum KernelSource {
    /// Debian's cloud kernel, from the first suite of a list that still has it.
    #[default]
    Default,
    /// A package of Debian's.
    Debian {
        /// Such as `bookworm`, `trixie-backports` or `sid`.
        suite: String,
        /// One kernel's package, or a name that follows the newest, such as [`KernelSource::CLOUD_PACKAGE`].
        package: String,
    },
    /// The operator's own.
    File {
        /// An ELF file or a bzImage.
        path: PathBuf,
        /// Its `lib/modules/RELEASE`. Without this, all drivers must be built in.
        modules: Option<PathBuf>,
    },
}

impl KernelSource {
    /// Each suite's newest kernel for virtual machines.
    pub const CLOUD_PACKAGE: &str = "linux-image-cloud-amd64";

    /// A package of Debian's.
    pub fn debian(suite: &str, package: &str) -> Self {
        Self::Debian { suite: suite.to_owned(), package: package.to_owned() }
    }

    /// Refuses a suite or a package name that Debian cannot have, without using the network.
    pub fn validate(&self) -> Result<()> {
        match self {
            Self::Debian { suite, package } => sources::check_names(suite, [package]),
            Self::Default | Self::File { .. } => Ok(()),
        }
    }

    /// Changes when the operator names another kernel or replaces its file, but not with Debian's updates.
    /// The default has none.
    pub fn identity(&self) -> Result<Option<String>> {
        Ok(match self {
            Self::Default => None,
            Self::Debian { suite, package } => Some(format!("{suite}/{package}")),
            Self::File { path, modules } => {
                let mut hasher = blake3::Hasher::new();
                File::open(path)
                    .and_then(|file| hasher.update_reader(file))
                    .cannot("read the kernel", path)?;
                hasher.update(modules.as_deref().unwrap_or(Path::new("")).as_os_str().as_encoded_bytes());
                Some(hasher.finalize().to_string())
            }
        })
    }
}

/// A kernel that is ready to boot. Use its files soon: an hour after a newer one is cached, they may be removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// What `uname -r` prints.
    pub release: String,
    /// The uncompressed ELF, which has a PVH entry point.
    pub vmlinux: PathBuf,
    /// The kernel as it was shipped: a bzImage, unless the operator named an ELF file.
    pub bzimage: PathBuf,
    /// Its `lib/modules/RELEASE`, on which `depmod` need not have run.
    pub modules_dir: Option<PathBuf>,
}

impl Archive {
    /// Returns the guest's kernel, downloading it on first use.
    pub fn kernel(&self, progress: &dyn Fn(&str)) -> Result<Kernel> {
        self.kernel_from(&self.guest_kernel, progress)
    }

    /// Returns any kernel, downloading it on first use.
    pub fn kernel_from(&self, source: &KernelSource, progress: &dyn Fn(&str)) -> Result<Kernel> {
        source.validate()?;
        match source {
            KernelSource::Default => Wanted::default().get(self, progress),
            KernelSource::Debian { suite, package } => Wanted::named(suite, package).get(self, progress),
            KernelSource::File { path, modules } => file::get(self, path, modules.as_deref()),
        }
    }

    /// Replaces the cached copy of the guest's kernel if Debian now has another. Debian is not asked if there is no
    /// copy, or if it was asked within `max_age`. After a failure the copy is as it was.
    pub fn refresh_kernel(&self, max_age: Duration, progress: &dyn Fn(&str)) -> Result<()> {
        self.guest_kernel.validate()?;
        match &self.guest_kernel {
            KernelSource::Default => Wanted::default().refresh(self, max_age, progress),
            KernelSource::Debian { suite, package } => {
                Wanted::named(suite, package).refresh(self, max_age, progress)
            }
            KernelSource::File { .. } => Ok(()),
        }
    }
}
