//! A development container's features: fetching them on the host, and installing them in a guest.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use rewarm_guest::protocol::{Command, Tool};
use rewarm_machine::{Feed, Host, blocking};
use rewarm_project::{DEFAULT_PATH, Feature, FeatureRequest, FeatureSource, in_install_order};
use rewarm_records::BaseDefaults;

use crate::oci::OciImage;
use crate::project::Project;
use crate::workspace::run_reported;
use crate::{Error, Reporter, Result, Settings, Workspace};

const MANIFEST: &str = "devcontainer-feature.json";
const MAX_FEATURES: usize = 64;
const MAX_FEATURE_BYTES: u64 = 64 << 20;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(5);
const MAX_REDIRECTS: usize = 8;

const FOLDER: &str = "/tmp/rewarm-feature";

/// A feature may itself add the user, so each one looks the homes up anew.
const INSTALL: &str = r#"home() { awk -F: -v user="${1%%:*}" '$1 == user || $3 == user { print $6; exit }' /etc/passwd; }
export _REMOTE_USER_HOME="$(home "$_REMOTE_USER")" _CONTAINER_USER_HOME="$(home "$_CONTAINER_USER")"
chmod -R a+rX . && chmod +x install.sh && ./install.sh && rm -rf "$PWD""#;

/// A feature with its files.
pub(crate) struct Fetched {
    feature: Feature,
    tar: Vec<u8>,
    /// The base's variables, with those of this feature and the ones before it.
    environment: BTreeMap<String, String>,
}

/// Fetches the project's features and those that they depend on, and adds what they bring to `defaults`.
pub(crate) async fn fetch_all(
    project: &Project,
    (host, settings): (&Host, &Settings),
    defaults: &mut BaseDefaults,
    report: &Reporter,
) -> Result<Vec<Fetched>> {
    let Some(section) = &project.recipe.recipe.devcontainer else { return Ok(Vec::new()) };
    let mut features: Vec<Feature> = Vec::new();
    let mut files = BTreeMap::new();
    let mut wanted = section.features.clone();
    while let Some(request) = wanted.pop() {
        if features.iter().any(|feature| feature.request == request) {
            continue;
        }
        let refuse = |problem: String| Error::Base { name: format!("the feature {}", request.id), problem };
        if features.len() == MAX_FEATURES {
            return Err(refuse(format!("there are more than {MAX_FEATURES} features, the limit")));
        }
        report.step(format!("Fetching the feature {}", request.id));
        let archive = fetch(&request, project, host, settings).await?;
        let (tar, manifest) =
            blocking(move || open(archive)).await.map_err(|error| refuse(error.to_string()))?;
        files.insert(request.id.clone(), tar);
        let feature = Feature::new(request, &manifest)?;
        wanted.extend(feature.depends_on.clone());
        features.push(feature);
    }
    let mut fetched = Vec::new();
    for feature in in_install_order(features, &section.feature_order)? {
        defaults.environment.entry("PATH".to_owned()).or_insert_with(|| DEFAULT_PATH.to_owned());
        feature.add_variables(&mut defaults.environment);
        defaults.metadata.push(feature.metadata());
        fetched.push(Fetched {
            tar: files[&feature.request.id].clone(),
            environment: defaults.environment.clone(),
            feature,
        });
    }
    Ok(fetched)
}

async fn fetch(
    request: &FeatureRequest,
    project: &Project,
    host: &Host,
    settings: &Settings,
) -> Result<Vec<u8>> {
    let refuse = |problem: String| Error::Base { name: format!("the feature {}", request.id), problem };
    match request.source() {
        FeatureSource::Registry(name) if !name.contains('/') => {
            Err(refuse("its id needs a registry, as in REGISTRY/OWNER/features/NAME:1".to_owned()))
        }
        FeatureSource::Registry(name) => {
            OciImage::locate(name, project, settings).await?.artifact(host, MAX_FEATURE_BYTES).await
        }
        FeatureSource::Folder(folder) => {
            let repository = Arc::clone(&project.repository);
            let folder = folder.to_owned();
            let mut tar = Vec::new();
            let read =
                move || repository.write_folder(&folder, &mut tar).map(|is_there| is_there.then_some(tar));
            blocking(read).await?.ok_or_else(|| refuse("its folder is not committed".to_owned()))
        }
        FeatureSource::Tarball(url) => {
            let is_approved =
                project.permit.allows_base(format!("feature {}", rewarm_types::public_url(url)));
            let url = url.to_owned();
            blocking(move || download(&url, is_approved)).await.map_err(|error| refuse(error.to_string()))
        }
    }
}

/// An address that no admin's build has used must lead to public servers only.
fn download(url: &str, is_approved: bool) -> io::Result<Vec<u8>> {
    let is_allowed = move |url: &reqwest::Url| {
        url.scheme() == "https"
            && (is_approved || url.host_str().is_some_and(rewarm_network::is_public_server))
    };
    if !url.parse().is_ok_and(|url| is_allowed(&url)) {
        return Err(io::Error::other(
            "it must be at an HTTPS address, which is public unless an admin's build has used it",
        ));
    }
    let redirects = reqwest::redirect::Policy::custom(move |attempt| {
        if attempt.previous().len() < MAX_REDIRECTS && is_allowed(attempt.url()) {
            attempt.follow()
        } else {
            attempt.error("its redirect is refused")
        }
    });
    crate::oci::install_tls();
    let client = reqwest::blocking::Client::builder().redirect(redirects).timeout(DOWNLOAD_TIMEOUT).build();
    let response = client.and_then(|client| client.get(url).send()?.error_for_status());
    read_limited(response.map_err(|error| io::Error::other(error.without_url()))?)
}

/// Returns a feature's tar stream and its manifest. Registries have it plain, and servers compressed.
fn open(archive: Vec<u8>) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let tar = if archive.starts_with(b"\x1f\x8b") {
        read_limited(flate2::read::GzDecoder::new(&*archive))?
    } else {
        archive
    };
    for entry in tar::Archive::new(&*tar).entries()? {
        let entry = entry?;
        if entry.path()?.to_str().is_some_and(|name| name.trim_start_matches("./") == MANIFEST) {
            let manifest = read_limited(entry)?;
            return Ok((tar.clone(), manifest));
        }
    }
    Err(io::Error::other(format!("it has no {MANIFEST}")))
}

fn read_limited(from: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    from.take(MAX_FEATURE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FEATURE_BYTES {
        Err(io::Error::other("it is larger than 64 MiB, the limit"))
    } else {
        Ok(bytes)
    }
}

impl Workspace {
    /// Runs a feature's `install.sh` as root.
    pub(crate) async fn install_feature(
        &self,
        Fetched { feature, tar, environment }: &Fetched,
        report: &Reporter,
    ) -> Result<()> {
        let step = format!("installing the feature {}", feature.request.id);
        report.step(format!("Installing the feature {}", feature.request.id));
        let in_folder = |command| Command { workdir: Some(FOLDER.to_owned()), ..command };
        run_reported(&self.machine, &step, Command::new(["mkdir", "-p", FOLDER]), None, report).await?;
        let tar = tar.clone();
        let feed: Feed = Box::new(move |output| Ok(output.write_all(&tar)?));
        run_reported(&self.machine, &step, in_folder(Command::new(Tool::Unpack.argv())), Some(feed), report)
            .await?;

        let own_user =
            self.recipe.devcontainer.as_ref().and_then(|section| section.container_user.as_deref());
        let users = [
            ("_REMOTE_USER", self.user().unwrap_or("root")),
            ("_CONTAINER_USER", own_user.or(self.plan.base.user.as_deref()).unwrap_or("root")),
        ];
        let mut install = in_folder(Command::new(["sh", "-c", INSTALL]));
        install.env.extend(self.plan.environment.clone().into_iter().chain(environment.clone()));
        install.env.extend(users.map(|(name, user)| (name.to_owned(), user.to_owned())));
        install.env.extend(feature.option_variables());
        self.explained(run_reported(&self.machine, &step, install, None, report).await, report)
    }
}
