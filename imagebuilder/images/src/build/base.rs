//! The disk that a build starts from.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rewarm_blockstore::{Ingested, Pin};
use rewarm_debian::{BaseSpec, Unfinished};
use rewarm_fleet::Catalog;
use rewarm_guest::protocol::{Command, Tool};
use rewarm_machine::{Host, Machine, blocking};
use rewarm_network::Policy;
use rewarm_project::{Dockerfile, System};
use rewarm_records::{BaseDefaults, Stage};

use super::{Build, STAGE_VERSION};
use crate::boot::Booter;
use crate::digest::digest_of;
use crate::oci::{Layer, OciImage};
use crate::project::Project;
use crate::workspace::run_reported;
use crate::{Error, Result, Settings};

/// The machine that installs or unpacks a base.
const INSTALLER: rewarm_vmm::Machine = rewarm_vmm::Machine { cpus: 2, memory_bytes: 1 << 30 };

/// A recipe's base as it is now. Finding that out fetches no layer.
pub(crate) struct Base {
    /// Changes when its content does.
    pub(super) digest: String,
    /// Stands for the kernel that the operator has named, if any.
    kernel: Option<String>,
    kind: Kind,
}

enum Kind {
    Debian(BaseSpec),
    Oci(Box<OciImage>),
    Dockerfile(Prepared),
    Disk(Pin),
}

/// A Dockerfile, and the images that it starts from by the tags that `text` has for them.
pub(super) struct Prepared {
    pub(super) options: Dockerfile,
    pub(super) text: String,
    pub(super) parents: Vec<(String, OciImage)>,
}

impl Base {
    pub(crate) async fn locate(
        project: &Project,
        (host, catalog): (&Host, &Catalog),
        settings: &Settings,
    ) -> Result<Self> {
        let locate = async |name: &str| OciImage::locate(name, project, settings).await;
        let (digest, kind) = match &project.recipe.recipe.base.system {
            System::Debian(spec) => (digest_of(&settings.archive.mirror), Kind::Debian(spec.clone())),
            System::Oci(name) => {
                let image = locate(name).await?;
                (image.digest.clone(), Kind::Oci(Box::new(image)))
            }
            System::Disk(name) => {
                project.permit.require_base(format!("disk {name}"))?;
                let disk = catalog.contents(&name.parse()?).await?.manifest;
                (disk.to_string(), Kind::Disk(host.store().pin(disk)?))
            }
            System::Dockerfile(options) => {
                let repository = Arc::clone(&project.repository);
                let wanted = options.clone();
                let local = blocking(move || repository.dockerfile(&wanted)).await?;
                let mut parents = Vec::new();
                for (name, tag) in local.parents {
                    parents.push((tag, locate(&name).await?));
                }
                let digests: Vec<_> = parents.iter().map(|(_, image)| &image.digest).collect();
                let digest = digest_of(&(&local.text, digests));
                (digest, Kind::Dockerfile(Prepared { options: options.clone(), text: local.text, parents }))
            }
        };
        let source = settings.archive.guest_kernel.clone();
        let kernel = blocking(move || source.identity()).await?;
        Ok(Self { digest, kernel, kind })
    }

    /// Whether it was built from the project's own files.
    pub(super) fn is_of_project(&self) -> bool {
        matches!(self.kind, Kind::Dockerfile(_))
    }

    /// What a generation records. A stage is only a disk, so its key leaves the kernel out.
    pub(super) fn digest_with_kernel(&self) -> String {
        match &self.kernel {
            Some(kernel) => format!("{} {kernel}", self.digest),
            None => self.digest.clone(),
        }
    }

    /// Says what differs from a generation's `base_digest`, if anything does.
    pub(crate) fn change_from(&self, recorded: &str) -> Option<&'static str> {
        if recorded.split(' ').next() != Some(&self.digest) {
            Some("the base changed")
        } else {
            (recorded != self.digest_with_kernel()).then_some("the kernel changed")
        }
    }
}

impl Build<'_> {
    /// A clean build builds a Dockerfile again, whose steps may give something new.
    pub(super) async fn base_disk(&mut self, base: &Base) -> Result<(Pin, BaseDefaults)> {
        let recipe = &self.project.recipe.recipe;
        let (key, reusable) = match &base.kind {
            Kind::Debian(spec) => return Ok((self.debian(spec).await?, BaseDefaults::default())),
            Kind::Disk(disk) => return Ok((disk.clone(), BaseDefaults::default())),
            Kind::Oci(_) => {
                let key = digest_of(&(STAGE_VERSION, &base.digest, recipe.machine.disk));
                // Any image may have unpacked the same one.
                let mut stages =
                    self.catalog.upkeeps().into_iter().filter_map(|(_, record)| record.ok()?.base);
                let found = stages.find(|stage| stage.key == key);
                (key, found)
            }
            Kind::Dockerfile(_) => {
                let inputs = &self.project.inputs_digest;
                let secrets = self.secrets.digest();
                let key = digest_of(&(
                    STAGE_VERSION,
                    &base.digest,
                    &recipe.base,
                    recipe.machine.disk,
                    inputs,
                    secrets,
                ));
                let found = self.catalog.upkeep(self.name)?.base;
                let found = found.filter(|stage| self.can_reuse(stage, &key));
                found.iter().for_each(|stage| self.project.permit.inherit(stage.approved.clone()));
                (key, found)
            }
        };
        let (pin, stage) =
            match reusable.and_then(|stage| Some((self.host.store().pin(stage.disk).ok()?, stage))) {
                Some(found) => found,
                None => {
                    let (layers, defaults) = match &base.kind {
                        Kind::Oci(image) => self.pull(image).await?,
                        Kind::Dockerfile(dockerfile) => self.build_dockerfile(dockerfile).await?,
                        Kind::Debian(_) | Kind::Disk(_) => unreachable!("these have returned"),
                    };
                    let pin = self.unpack(layers).await?;
                    self.secrets.refuse_in(self.host, None, pin.manifest(), "the base").await?;
                    let disk = pin.manifest();
                    let created = SystemTime::now();
                    (
                        pin,
                        Stage {
                            key,
                            disk,
                            created,
                            commit: None,
                            defaults,
                            approved: self.project.approved(),
                            looked_for: None,
                        },
                    )
                }
            };
        let defaults = stage.defaults.clone();
        self.remember(|record| record.base = Some(stage)).await?;
        Ok((pin, defaults))
    }

    async fn pull(&self, image: &OciImage) -> Result<(Vec<Layer>, BaseDefaults)> {
        let pulled = image.pull(self.host, self.project.recipe.recipe.machine.disk, self.report).await?;
        Ok((pulled.layers, pulled.defaults))
    }

    /// Layers are applied by the guest init in a VM with no network, so no path in them means anything to the host.
    async fn unpack(&mut self, layers: Vec<Layer>) -> Result<Pin> {
        let host = Arc::clone(self.host);
        let empty = blocking(move || {
            let scratch = tempfile::tempdir().map_err(rewarm_machine::Error::file(&std::env::temp_dir()))?;
            ingest(&host, &rewarm_debian::create_empty(scratch.path())?)
        })
        .await?;
        let disk_bytes = self.project.recipe.recipe.machine.disk;
        self.report.step("Unpacking the base");
        let machine = self.boot_installer(&empty, disk_bytes).await?;
        for layer in layers {
            let step = format!("unpacking {}", layer.name);
            let command = Command::new(Tool::Layer.argv());
            run_reported(&machine, &step, command, Some(layer.into_feed()), self.report).await?;
        }
        let unpacked = machine.into_disk().await?;
        self.added_bytes += empty.added_bytes + unpacked.added_bytes;
        Ok(unpacked.pin)
    }

    async fn boot_installer(&self, disk: &Ingested, disk_bytes: u64) -> Result<Machine> {
        if disk_bytes < disk.len {
            return Err(Error::DiskTooSmall { disk_bytes, base_bytes: disk.len });
        }
        let booter = Booter::new(self.host, self.settings, false, self.report).await?;
        booter.boot(INSTALLER, disk.manifest, disk_bytes, Policy::offline()).await
    }

    pub(super) async fn debian(&mut self, spec: &BaseSpec) -> Result<Pin> {
        self.report.step(format!("Getting the kernel and a Debian {} base", spec.suite));
        self.update_base(spec).await;
        let file = loop {
            let archive = self.settings.archive.clone();
            let spec = spec.clone();
            let report = self.report.clone();
            match blocking(move || archive.base(&spec, &|line| report.output(format!("{line}\n").as_bytes())))
                .await?
            {
                rewarm_debian::Base::Ready(file) => break file,
                rewarm_debian::Base::Unfinished(unfinished) => self.install(unfinished).await?,
            }
        };
        let host = Arc::clone(self.host);
        let base = blocking(move || import(&host, &file)).await?;
        self.added_bytes += base.added_bytes;
        Ok(base.pin)
    }

    /// Packages' scripts run in a VM with no network, so the host needs neither root nor namespaces.
    pub(super) async fn install(&mut self, unfinished: Unfinished) -> Result<()> {
        let host = Arc::clone(self.host);
        let disk = unfinished.disk.clone();
        let start = if unfinished.addition.is_some() {
            self.report.step("Adding packages to a cached base, once for this list");
            blocking(move || import(&host, &disk)).await?
        } else {
            self.report.step("Installing Debian, once for this release");
            blocking(move || ingest(&host, &disk)).await?
        };
        let step = "installing the base";
        let machine = self.boot_installer(&start, unfinished.disk_bytes).await?;
        if let Some(addition) = &unfinished.addition {
            let file = File::open(addition).map_err(rewarm_machine::Error::file(addition))?;
            let feed = Layer::plain(step.to_owned(), file).into_feed();
            run_reported(&machine, step, Command::new(Tool::Layer.argv()), Some(feed), self.report).await?;
        }
        run_reported(&machine, step, Command::new(Unfinished::COMMAND.iter().copied()), None, self.report)
            .await?;
        let installed = machine.into_disk().await?;
        self.added_bytes += start.added_bytes + installed.added_bytes;
        let host = Arc::clone(self.host);
        blocking(move || {
            host.store().evict(start.manifest)?;
            let file = unfinished.publish(|file| Ok(host.store().export(installed.manifest, file)?))?;
            write_note(&note_of(&host, &file)?, &installed);
            Ok(())
        })
        .await
    }
}

/// Puts a finished base in the store, unless its note shows that it is there.
fn import(host: &Host, file: &Path) -> Result<Ingested> {
    let note = note_of(host, file)?;
    // The base that a note names may have been collected since.
    if let Some(pin) = fs::read_to_string(&note).ok().and_then(|id| host.store().pin(id.parse().ok()?).ok()) {
        return Ok(Ingested { manifest: pin.manifest(), len: pin.len(), added_bytes: 0, pin });
    }
    ingest(host, file).inspect(|ingested| write_note(&note, ingested))
}

/// The file in `cache/` that names a base's manifest, which spares later builds from hashing the base again.
fn note_of(host: &Host, file: &Path) -> Result<PathBuf> {
    let metadata = fs::metadata(file).map_err(rewarm_machine::Error::file(file))?;
    let identity = format!("{} {} {}", file.display(), metadata.mtime(), metadata.mtime_nsec());
    Ok(host.data_dir().join("cache/bases").join(blake3::hash(identity.as_bytes()).to_string()))
}

fn write_note(note: &Path, base: &Ingested) {
    _ = fs::create_dir_all(note.with_file_name("")).and_then(|()| fs::write(note, base.manifest.to_string()));
}

fn ingest(host: &Host, file: &Path) -> Result<Ingested> {
    Ok(host.store().ingest_file(&File::open(file).map_err(rewarm_machine::Error::file(file))?)?)
}
