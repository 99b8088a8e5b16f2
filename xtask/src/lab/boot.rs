//! What a lab boots: its kernel's arguments and its initramfs.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rewarm_debian::Kernel;

use super::Cpu;

/// Mitigations and hardening cost an emulated CPU much, and the lab guards nothing. Random addresses cost
/// the most, because QEMU translates a program anew for each address that it is loaded at.
const KERNEL_ARGUMENTS: &str = "console=ttyS0,115200 quiet panic=-1 tsc=reliable no_timer_check mitigations=off \
                                norandmaps nokaslr audit=0 cryptomgr.notests";

const AMD_MODULES: &[&str] =
    &["virtio_pci", "virtio_blk", "virtio_net", "virtio_console", "virtiofs", "tun", "overlay", "kvm_amd"];
const INTEL_MODULES: &[&str] = &["ata_piix", "sd_mod", "fuse", "tun", "overlay", "kvm_intel"];

/// The lab to start.
pub(super) struct Boot<'a> {
    pub(super) cpu: Cpu,
    pub(super) kernel: &'a Kernel,
    pub(super) memory_mib: u64,
    /// The host folder that the lab may write to.
    pub(super) out: Option<&'a Path>,
}

impl Boot<'_> {
    /// The kernel gives the arguments that it does not know to `init.sh`, as variables.
    pub(super) fn kernel_arguments(&self) -> String {
        format!("{KERNEL_ARGUMENTS} lab_cpu={} lab_has_out={}", self.cpu, self.out.is_some())
    }

    pub(super) fn initramfs(&self) -> Result<Vec<u8>> {
        let busybox = fs::read("/bin/busybox").context("cannot read /bin/busybox; install busybox-static")?;
        let mut programs = vec![("bin/busybox".to_owned(), busybox)];
        programs.push(("xtask".to_owned(), fs::read("/proc/self/exe")?));
        let modules = match self.cpu {
            Cpu::Amd => AMD_MODULES,
            Cpu::Intel => {
                // The bridge is what brings the host's files, so it cannot take its libraries from them.
                for path in own_libraries()? {
                    let library = fs::read(&path).with_context(|| format!("cannot read {path}"))?;
                    programs.push((path, library));
                }
                INTEL_MODULES
            }
        };
        let programs: Vec<_> =
            programs.iter().map(|(path, bytes)| (path.as_str(), bytes.as_slice())).collect();
        Ok(self.kernel.initramfs(include_bytes!("init.sh"), modules, &programs)?)
    }
}

/// The paths of this program's shared libraries and of their loader.
fn own_libraries() -> Result<Vec<String>> {
    let program = format!("/proc/{}/exe", std::process::id());
    let output = Command::new("ldd").arg(program).output().context("cannot run ldd")?;
    ensure!(output.status.success(), "ldd failed: {}", String::from_utf8_lossy(&output.stderr));
    let listing = String::from_utf8(output.stdout)?;
    Ok(listing.split_whitespace().filter(|word| word.starts_with('/')).map(str::to_owned).collect())
}
