//! Debian's cloud kernel, as shipped.

use std::fs;
use std::path::{Path, PathBuf};

use crate::apt::Apt;
use crate::cache::Staging;
use crate::error::{Error, IoContext, Result};
use crate::{Archive, tool};

const SUITE: &str = "bookworm";
const METAPACKAGE: &str = "linux-image-6.12-cloud-amd64";

/// A kernel in the cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// What `uname -r` prints.
    pub release: String,
    /// The uncompressed ELF, which has a PVH entry point.
    pub vmlinux: PathBuf,
    /// The compressed kernel.
    pub bzimage: PathBuf,
    /// The package's `lib/modules/RELEASE`, on which `depmod` has not run.
    pub modules_dir: PathBuf,
}

impl Kernel {
    /// Reads the layout of an unpacked kernel package.
    fn in_dir(dir: &Path) -> Result<Self> {
        let modules = dir.join("lib/modules");
        let only = fs::read_dir(&modules).and_then(|mut entries| entries.next().transpose());
        let only = only.cannot("read", &modules)?.ok_or(Error::KernelLayout("it has no modules"))?;
        let release = only.file_name().to_string_lossy().into_owned();
        Ok(Self {
            vmlinux: dir.join("vmlinux"),
            bzimage: dir.join(format!("boot/vmlinuz-{release}")),
            modules_dir: only.path(),
            release,
        })
    }
}

impl Archive {
    /// Returns the guest kernel, downloading it on first use.
    pub fn kernel(&self, progress: &dyn Fn(&str)) -> Result<Kernel> {
        let entry = self.cache_dir.join("kernels").join(METAPACKAGE);
        let waiting = || progress("Waiting for another download of the kernel");
        if let Some(staging) = Staging::unless_cached(&entry, waiting)? {
            let apt = Apt::new(self, SUITE, staging.dir(), progress)?;
            apt.check_known(&[METAPACKAGE])?;
            let plan = apt.plan(&[METAPACKAGE])?;
            let image = plan
                .packages()
                .find(|package| package.name.starts_with("linux-image-") && package.name != METAPACKAGE)
                .ok_or(Error::KernelLayout("it depends on no kernel image"))?;
            let debs = apt.download(&[image])?;

            progress("Unpacking the kernel");
            let unpacked = staging.dir().join("kernel");
            tool::run(tool::command("dpkg-deb").arg("--extract").args(debs).arg(&unpacked))?;
            let kernel = Kernel::in_dir(&unpacked)?;
            let bzimage = fs::read(&kernel.bzimage).cannot("read", &kernel.bzimage)?;
            let payload = payload(&bzimage).ok_or(Error::KernelLayout("its kernel is not a bzImage"))?;
            let vmlinux = zstd::decode_all(payload).cannot("decompress", &kernel.bzimage)?;
            fs::write(&kernel.vmlinux, vmlinux).cannot("write", &kernel.vmlinux)?;
            staging.publish(&unpacked)?;
        }
        Kernel::in_dir(&entry)
    }
}

/// The compressed ELF inside a bzImage, found as the x86 boot protocol describes.
pub(crate) fn payload(bzimage: &[u8]) -> Option<&[u8]> {
    const SETUP_SECTS: usize = 0x1f1;
    const PAYLOAD_OFFSET: usize = 0x248;
    const PAYLOAD_LENGTH: usize = 0x24c;
    const SECTOR_BYTES: usize = 512;

    let field = |offset: usize| Some(u32::from_le_bytes(*bzimage.get(offset..)?.first_chunk()?) as usize);
    let start = (usize::from(*bzimage.get(SETUP_SECTS)?) + 1) * SECTOR_BYTES + field(PAYLOAD_OFFSET)?;
    // The uncompressed size follows the compressed stream.
    let length = field(PAYLOAD_LENGTH)?.checked_sub(size_of::<u32>())?;
    bzimage.get(start..start + length)
}
