//! Booting a disk with the guest's kernel.

use std::sync::Arc;

use rewarm_blockstore::{Flushes, ManifestId};
use rewarm_debian::Kernel;
use rewarm_guest::protocol::MODULES;
use rewarm_machine::{Boot, Host, Machine, blocking};
use rewarm_network::Policy;
use rewarm_vmm::Platform;

use crate::workspace::launch;
use crate::{Reporter, Result, Settings};

/// What Docker needs for its storage and its networks. They are loaded at boot, so no base has to carry the kernel's
/// modules, or a program that loads them.
const DOCKER_MODULES: &str = "overlay br_netfilter veth nf_conntrack_netlink nft_compat nft_chain_nat iptable_filter \
    iptable_nat iptable_raw xt_addrtype xt_comment xt_conntrack xt_MASQUERADE xt_nat xt_set xt_tcpudp ip_set_hash_net";

/// The root file system, and the checksum that it asks for by an alias. Debian's cloud kernels have both built in.
const ROOT_MODULES: [&str; 2] = ["crc32c_generic", "ext4"];

/// The guest init ends a command through `cgroup.kill`, which came with this version of Linux.
const OLDEST_LINUX: [u32; 2] = [5, 14];

/// Packs `guest_init` with the modules of `kernel` that a guest on `platform` needs.
pub fn initramfs(
    kernel: &Kernel,
    guest_init: &[u8],
    platform: &Platform,
    with_docker: bool,
) -> rewarm_debian::Result<Vec<u8>> {
    let version =
        kernel.release.split(|c: char| !c.is_ascii_digit()).map_while(|part| part.parse::<u32>().ok());
    if version.lt(OLDEST_LINUX) {
        let [major, minor] = OLDEST_LINUX;
        let problem = format!("a guest needs Linux {major}.{minor} or later");
        return Err(rewarm_debian::Error::UnusableKernel { name: kernel.release.clone(), problem });
    }
    let mut modules = MODULES.to_vec();
    modules.extend(kernel.loadable(&ROOT_MODULES)?);
    modules.extend(platform.nesting_module());
    modules.extend(DOCKER_MODULES.split_whitespace().filter(|_| with_docker));
    kernel.initramfs(guest_init, &modules, &[])
}

pub(crate) struct Booter<'a> {
    host: &'a Arc<Host>,
    settings: &'a Settings,
    pub(crate) kernel: Kernel,
    initramfs: Vec<u8>,
}

impl<'a> Booter<'a> {
    pub(crate) async fn new(
        host: &'a Arc<Host>,
        settings: &'a Settings,
        with_docker: bool,
        report: &Reporter,
    ) -> Result<Self> {
        let archive = settings.archive.clone();
        let guest_init = host.guest_init();
        let reporter = report.clone();
        let platform = settings.platform.clone();
        let (kernel, initramfs) = blocking(move || {
            let kernel = archive.kernel(&|line| reporter.output(format!("{line}\n").as_bytes()))?;
            initramfs(&kernel, guest_init, &platform, with_docker).map(|initramfs| (kernel, initramfs))
        })
        .await?;
        Ok(Self { host, settings, kernel, initramfs })
    }

    /// A crash discards a booted machine, so its flushes are ignored.
    pub(crate) async fn boot(
        &self,
        size: rewarm_vmm::Machine,
        disk: ManifestId,
        disk_bytes: u64,
        policy: Policy,
    ) -> Result<Machine> {
        let kernel = self.kernel.vmlinux.clone();
        let initramfs = self.initramfs.clone();
        let launch = launch(self.settings, policy, Flushes::Ignore);
        Ok(self.host.boot(Boot { size, kernel, initramfs, disk, disk_bytes }, launch).await?)
    }
}
