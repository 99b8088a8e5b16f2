//! The system under a build: Debian's kernel, and a Debian base in the store.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rewarm_blockstore::{Flushes, Ingested, ManifestId};
use rewarm_debian::{Base, BaseSpec, Kernel, Unfinished};
use rewarm_guest::protocol::{Command, MODULES};
use rewarm_machine::{Boot, Host, Machine, blocking};
use rewarm_network::Policy;
use rewarm_project::Recipe;

use crate::workspace::{launch, run_reported};
use crate::{Error, Reporter, Result, Settings};

/// The machine that finishes a base's installation.
const INSTALLER: rewarm_vmm::Machine = rewarm_vmm::Machine { cpus: 2, memory_bytes: 1 << 30 };

/// A booted base.
pub(crate) struct System {
    pub(crate) machine: Machine,
    pub(crate) kernel_release: String,
    pub(crate) added_bytes: u64,
}

pub(crate) struct Booter<'a> {
    host: &'a Arc<Host>,
    settings: &'a Settings,
    kernel: Kernel,
    initramfs: Vec<u8>,
}

pub(crate) async fn boot(
    host: &Arc<Host>,
    recipe: &Recipe,
    policy: Policy,
    settings: &Settings,
    report: &Reporter,
) -> Result<System> {
    let spec = BaseSpec { suite: recipe.base.debian.clone(), packages: recipe.base.packages.clone() };
    spec.validate()?;

    report.step(format!("Getting the kernel and a Debian {} base", spec.suite));
    let booter = Booter::new(host, settings, report).await?;
    let (archive, reporter) = (settings.archive.clone(), report.clone());
    let base = blocking(move || archive.base(&spec, &|line| reporter.output(format!("{line}\n").as_bytes())))
        .await?;

    let (file, installed_bytes) = match base {
        Base::Ready(file) => (file, 0),
        Base::Unfinished(unfinished) => booter.install(unfinished, report).await?,
    };
    let importer = Arc::clone(host);
    let base = blocking(move || import(&importer, &file)).await?;
    if recipe.machine.disk < base.len {
        return Err(Error::DiskTooSmall { disk_bytes: recipe.machine.disk, base_bytes: base.len });
    }

    report.step("Booting");
    let size = rewarm_vmm::Machine { cpus: recipe.machine.cpus, memory_bytes: recipe.machine.memory };
    let machine = booter.boot(size, base.manifest, recipe.machine.disk, policy).await?;
    machine.set_up().await?;
    Ok(System {
        machine,
        kernel_release: booter.kernel.release,
        added_bytes: installed_bytes + base.added_bytes,
    })
}

impl<'a> Booter<'a> {
    pub(crate) async fn new(host: &'a Arc<Host>, settings: &'a Settings, report: &Reporter) -> Result<Self> {
        let (archive, agent, reporter) = (settings.archive.clone(), host.agent(), report.clone());
        let (kernel, initramfs) = blocking(move || {
            let kernel = archive.kernel(&|line| reporter.output(format!("{line}\n").as_bytes()))?;
            kernel.initramfs(agent, MODULES, &[]).map(|initramfs| (kernel, initramfs))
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
        let (kernel, initramfs) = (self.kernel.vmlinux.clone(), self.initramfs.clone());
        let launch = launch(self.settings, policy, Flushes::Ignore);
        Ok(self.host.boot(Boot { size, kernel, initramfs, disk, disk_bytes }, launch).await?)
    }

    /// Packages' scripts run in a VM with no network, so the host needs neither root nor namespaces.
    async fn install(&self, unfinished: Unfinished, report: &Reporter) -> Result<(PathBuf, u64)> {
        let step = "Installing the base, once for this list of packages";
        report.step(step);
        let (host, file) = (Arc::clone(self.host), unfinished.disk().to_owned());
        let staged = blocking(move || ingest(&host, &file)).await?;
        let machine = self.boot(INSTALLER, staged.manifest, staged.len, Policy::offline()).await?;
        run_reported(
            &machine,
            "installing the base",
            Command::new(Unfinished::COMMAND.iter().copied()),
            None,
            report,
        )
        .await?;
        let installed = machine.into_disk().await?;
        let host = Arc::clone(self.host);
        let (staged_id, installed_id) = (staged.manifest, installed.manifest);
        let file = blocking(move || {
            host.store().evict(staged_id)?;
            Ok::<_, Error>(unfinished.publish(|file| Ok(host.store().export(installed_id, file)?))?)
        });
        Ok((file.await?, staged.added_bytes + installed.added_bytes))
    }
}

/// Puts a finished base in the store. A note in `cache/` spares later builds from hashing it again.
fn import(host: &Host, file: &Path) -> Result<Ingested> {
    let metadata = fs::metadata(file).map_err(rewarm_machine::Error::file(file))?;
    let identity = format!("{} {} {}", file.display(), metadata.mtime(), metadata.mtime_nsec());
    let notes = host.data_dir().join("cache/bases");
    let note = notes.join(blake3::hash(identity.as_bytes()).to_string());
    // The base that a note names may have been collected since.
    if let Some(pin) = fs::read_to_string(&note).ok().and_then(|id| host.store().pin(id.parse().ok()?).ok()) {
        return Ok(Ingested { manifest: pin.manifest(), len: pin.len(), added_bytes: 0, pin });
    }
    let ingested = ingest(host, file)?;
    _ = fs::create_dir_all(&notes).and_then(|()| fs::write(&note, ingested.manifest.to_string()));
    Ok(ingested)
}

fn ingest(host: &Host, file: &Path) -> Result<Ingested> {
    Ok(host.store().ingest_file(&File::open(file).map_err(rewarm_machine::Error::file(file))?)?)
}
