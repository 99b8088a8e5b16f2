//! The tiny guest: its kernel, its empty disk, and running a check in it.

use std::fs::File;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use rewarm_blockstore::{Flushes, Ingested};
use rewarm_daemon::MachineSettings;
use rewarm_debian::Kernel;
use rewarm_guest::protocol::{Command, Tool};
use rewarm_machine::{Boot, Host, Launch, Machine, Programs, Stored};
use rewarm_network::{GATEWAY_ADDRESS, Policy};
use rewarm_vmm::Platform;

use crate::progress::say;

const SIZE: rewarm_vmm::Machine = rewarm_vmm::Machine { cpus: 2, memory_bytes: 256 << 20 };

pub(super) struct TinyGuest {
    pub(super) host: Arc<Host>,
    pub(super) launch: Launch,
    /// The one address that it may reach, as it sees that.
    pub(super) server_address: String,
    kernel: Kernel,
    initramfs: Vec<u8>,
    disk: Ingested,
}

impl TinyGuest {
    /// Downloads the kernel if this is its first use. All else goes into `scratch`.
    pub(super) fn prepare(
        scratch: &Path,
        programs: Programs,
        platform: Platform,
        settings: MachineSettings,
        server: &TcpListener,
    ) -> Result<Self> {
        let kernel = settings.archive.kernel(&say)?;
        let initramfs = rewarm_images::initramfs(&kernel, programs.guest_init, &platform, false)?;
        let host = Host::open(&scratch.join("data"), programs)?;
        host.allow_no_landlock(settings.allow_no_landlock);
        let disk = host.store().ingest_file(&File::open(rewarm_debian::create_empty(scratch)?)?)?;

        // The gateway's address stands for the host's loopback.
        let server_address = format!("{GATEWAY_ADDRESS}:{}", server.local_addr()?.port());
        let policy = Policy { allow_private: vec![server_address.parse()?], ..Policy::default() };
        let launch = Launch { platform, policy, limits: settings.limits, flushes: Flushes::Honour };
        Ok(Self { host, launch, server_address, kernel, initramfs, disk })
    }

    /// Boots it and stores it, as a build does with an image.
    pub(super) async fn build(&self) -> Result<(Stored, String)> {
        let started = Instant::now();
        let boot = Boot {
            size: SIZE,
            kernel: self.kernel.vmlinux.clone(),
            initramfs: self.initramfs.clone(),
            disk: self.disk.manifest,
            disk_bytes: self.disk.len,
        };
        let machine = self.host.boot(boot, self.launch.clone()).await?;
        machine.set_up().await?;
        let detail = format!("Linux {} in {:.2} s", self.kernel.release, started.elapsed().as_secs_f64());

        let mut image = machine.into_snapshot(None).await?;
        let nothing = Command::new(Tool::Probe.argv());
        image.pins.extend(
            self.host.record_working_set(&mut image.snapshot, &[nothing], &self.launch.limits).await?,
        );
        Ok((image, detail))
    }

    /// What a probe can keep in a vCPU here, each after the name of its check.
    pub(super) fn held_states(&self) -> Vec<(&'static str, &'static str)> {
        let inner_guest = self.launch.platform.nesting_module().map(|_| ("nesting", "guest"));
        inner_guest.into_iter().chain([("vector registers", "vectors")]).collect()
    }
}

/// Runs one of the guest init's checks, and returns what it printed.
pub(super) async fn probe(machine: &Machine, check: &[&str]) -> Result<String> {
    let command = Command::new(Tool::Probe.argv().iter().chain(check).copied());
    let mut output = Vec::new();
    let status = machine.run(command, None, |_, bytes| output.extend_from_slice(bytes)).await?;
    let output = String::from_utf8_lossy(&output).into_owned();
    ensure!(status == 0, "`{}` ended with status {status}: {}", check.join(" "), output.trim_end());
    Ok(output)
}
