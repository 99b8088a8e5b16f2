//! OCI images, from a registry or from a layout on disk.

mod layer;
mod layout;
mod registry;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};

use oci_client::manifest::{OciDescriptor, OciImageManifest, OciManifest};
use rewarm_machine::{Feed, Host, blocking};
use rewarm_records::BaseDefaults;
use serde::Deserialize;
use sha2::{Digest, Sha256};

pub(crate) use self::layer::Layer;
use self::layout::Layout;
use self::registry::Registry;
use crate::project::Project;
use crate::{Error, Reporter, Result, Settings};

/// For a manifest or a configuration.
const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
const MAX_INDEX_DEPTH: usize = 4;
const PLATFORM: &str = "linux/amd64";

type Problem = Box<dyn std::error::Error + Send + Sync>;

/// An image whose tag has been looked up.
pub(crate) struct OciImage {
    name: String,
    /// That of its manifest or its index.
    pub(crate) digest: String,
    place: Place,
}

enum Place {
    Registry(Box<Registry>),
    Layout(Layout),
}

/// An image's parts, each checked against its digest.
pub(crate) struct Pulled {
    config: Vec<u8>,
    pub(crate) defaults: BaseDefaults,
    pub(crate) layers: Vec<Layer>,
}

#[derive(Deserialize)]
struct ImageConfig {
    os: String,
    architecture: String,
    config: Option<ContainerConfig>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ContainerConfig {
    env: Option<Vec<String>>,
    user: Option<String>,
    labels: Option<BTreeMap<String, String>>,
}

impl From<ContainerConfig> for BaseDefaults {
    fn from(ContainerConfig { env, user, labels }: ContainerConfig) -> Self {
        let label = labels.and_then(|mut labels| labels.remove("devcontainer.metadata"));
        let variables = env.iter().flatten().filter_map(|variable| variable.split_once('='));
        Self {
            environment: variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            user: user.filter(|user| !user.is_empty()),
            metadata: label.map(|label| entries_of(&label)).unwrap_or_default(),
            login: BTreeMap::new(),
        }
    }
}

/// A label has one entry or a list of them. An editor's settings are most of it, and are left out.
fn entries_of(label: &str) -> Vec<serde_json::Map<String, serde_json::Value>> {
    let one = || serde_json::from_str(label).map(|entry| vec![entry]);
    let mut entries: Vec<serde_json::Map<_, _>> =
        serde_json::from_str(label).or_else(|_| one()).unwrap_or_default();
    entries.iter_mut().for_each(|entry| _ = entry.remove("customizations"));
    entries
}

pub(crate) fn install_tls() {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

impl OciImage {
    /// `name` is a registry's reference, or `oci:DIR:TAG` with DIR absolute or within `project`.
    pub(crate) async fn locate(name: &str, project: &Project, settings: &Settings) -> Result<Self> {
        let locate = async {
            Ok::<_, Problem>(match name.strip_prefix("oci:") {
                Some(rest) => {
                    project
                        .permit
                        .require_base(format!("layout {}", rest.split(':').next().unwrap_or(rest)))?;
                    Layout::open(rest, &project.source)
                        .map(|(layout, digest)| (Place::Layout(layout), digest))?
                }
                None => {
                    let registry = Registry::new(name, &project.permit, settings).await?;
                    let digest = registry.digest().await?;
                    (Place::Registry(Box::new(registry)), digest)
                }
            })
        };
        let (place, digest) = locate.await.map_err(|problem| failure(name, &*problem))?;
        Ok(Self { name: name.to_owned(), digest, place })
    }

    /// One whose layers are larger than `limit_bytes` even when compressed is refused before they are fetched.
    pub(crate) async fn pull(&self, host: &Host, limit_bytes: u64, report: &Reporter) -> Result<Pulled> {
        report.step(format!("Pulling {}", self.name));
        let pull = async {
            let OciImageManifest { config, layers: wanted, .. } = self.manifest().await?;
            let mut bytes = Vec::new();
            self.blob(&config, MAX_DOCUMENT_BYTES, host).await?.read_to_end(&mut bytes)?;
            let ImageConfig { os, architecture, config } = serde_json::from_slice(&bytes)?;
            if format!("{os}/{architecture}") != PLATFORM {
                return Err(format!("it is for {os}/{architecture}, and guests are {PLATFORM}").into());
            }
            if wanted.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size.unsigned_abs()))
                > limit_bytes
            {
                return Err(Problem::from("its layers are larger than `[machine] disk`"));
            }
            let mut layers = Vec::new();
            for layer in &wanted {
                report.output(format!("{}, {} bytes\n", layer.digest, layer.size).as_bytes());
                let layer = Layer::new(layer, self.blob(layer, limit_bytes, host).await?)?;
                layers.push(blocking(move || layer.check_size(limit_bytes).map(|()| layer)).await?);
            }
            Ok(Pulled { config: bytes, defaults: config.unwrap_or_default().into(), layers })
        };
        pull.await.map_err(|problem| failure(&self.name, &*problem))
    }

    /// The content of an artifact that has one file, as a feature has.
    pub(crate) async fn artifact(&self, host: &Host, limit_bytes: u64) -> Result<Vec<u8>> {
        let pull = async {
            let layers = self.manifest().await?.layers;
            let mut bytes = Vec::new();
            self.blob(layers.first().ok_or("it has no layer")?, limit_bytes, host)
                .await?
                .read_to_end(&mut bytes)?;
            Ok::<_, Problem>(bytes)
        };
        pull.await.map_err(|problem| failure(&self.name, &*problem))
    }

    async fn manifest(&self) -> Result<OciImageManifest, Problem> {
        let mut digest = self.digest.clone();
        for _ in 0..MAX_INDEX_DEPTH {
            let manifest = match &self.place {
                Place::Registry(registry) => registry.manifest(&digest).await?,
                Place::Layout(layout) => {
                    let mut bytes = Vec::new();
                    layout.blob(&digest)?.take(MAX_DOCUMENT_BYTES).read_to_end(&mut bytes)?;
                    verify(&digest, &*bytes)?;
                    serde_json::from_slice(&bytes)?
                }
            };
            let entries = match manifest {
                OciManifest::Image(manifest) => return Ok(manifest),
                OciManifest::ImageIndex(index) => index.manifests,
            };
            let platforms: Vec<_> = (entries.iter())
                .map(|entry| entry.platform.as_ref().map(|each| format!("{}/{}", each.os, each.architecture)))
                .map(|platform| platform.unwrap_or_else(|| PLATFORM.to_owned()))
                .collect();
            let ours = platforms.iter().position(|platform| platform == PLATFORM);
            let ours =
                ours.ok_or_else(|| format!("it is for {}, and guests are {PLATFORM}", platforms.join(", ")))?;
            digest.clone_from(&entries[ours].digest);
        }
        Err("its indexes are nested too deep".into())
    }

    async fn blob(&self, wanted: &OciDescriptor, limit_bytes: u64, host: &Host) -> Result<File, Problem> {
        let digest = wanted.digest.clone();
        let size = wanted.size.unsigned_abs();
        if size > limit_bytes {
            return Err(format!("{digest} is larger than {limit_bytes} bytes, the limit").into());
        }
        let mut file = match &self.place {
            Place::Registry(registry) => registry.blob(&digest, size, host.store().temp_file()?).await?,
            Place::Layout(layout) => layout.blob(&digest)?,
        };
        blocking(move || {
            file.rewind()?;
            verify(&digest, (&file).take(size + 1))?;
            file.rewind()?;
            Ok(file)
        })
        .await
    }
}

impl Pulled {
    /// Writes what `docker load` reads.
    pub(crate) fn into_archive(self, tag: &str) -> Feed {
        let names: Vec<_> = (0..self.layers.len()).map(|index| format!("layer-{index}")).collect();
        let manifest = serde_json::json!([{ "Config": "config.json", "RepoTags": [tag], "Layers": names }]);
        Box::new(move |output: &mut dyn Write| {
            let mut archive = tar::Builder::new(output);
            for (name, bytes) in
                [("manifest.json", manifest.to_string().into_bytes()), ("config.json", self.config)]
            {
                crate::settings::append_bytes(&mut archive, name, &bytes)?;
            }
            for (name, mut layer) in names.iter().zip(self.layers) {
                archive.append_file(name, &mut layer.file)?;
            }
            Ok(archive.finish()?)
        })
    }
}

fn verify(digest: &str, mut content: impl Read) -> Result<(), Problem> {
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match content.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => hasher.update(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
    let found = hex::encode(hasher.finalize());
    if digest.strip_prefix("sha256:") == Some(&found) {
        return Ok(());
    }
    Err(format!("{digest} does not match its content, whose digest is sha256:{found}").into())
}

/// An HTTP client says what went wrong only in its error's sources.
fn failure(name: &str, problem: &(dyn std::error::Error + 'static)) -> Error {
    let mut causes: Vec<_> =
        std::iter::successors(Some(problem), |each| each.source()).map(ToString::to_string).collect();
    causes.dedup_by(|later, earlier| earlier.contains(&**later));
    Error::Base { name: name.to_owned(), problem: causes.join(": ") }
}
