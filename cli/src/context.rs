//! What a command takes from its own environment and sends along with its request.

use std::env;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context as _, Result, bail};
use rewarm_api::{BuildRequest, Code, Context, Credentials, EngineChoice, Failure, Subject, Target};
use rewarm_types::Source;

use crate::arguments::{EngineArgument, Global};

/// Where distributions keep their certificate authorities.
const CA_BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];

const MIRROR_VARIABLES: [&str; 12] = [
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "NPM_CONFIG_REGISTRY",
    "npm_config_registry",
    "COREPACK_NPM_REGISTRY",
    "GOPROXY",
    "BUNDLE_MIRROR__ALL",
    "MAVEN_MIRROR_URL",
    "COMPOSER_MIRROR",
];

pub(crate) fn data_dir(global: &Global) -> Result<PathBuf> {
    let xdg = || env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let default = || Some(xdg().or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("rewarm"));
    let path =
        global.data_dir.clone().or_else(default).context("there is no home directory; pass --data-dir")?;
    absolute(path).context("the data directory")
}

/// A directory that is made on first use lies on the disk of this one, and is writable if this is.
#[cfg(feature = "host")]
pub(crate) fn nearest_existing(directory: &Path) -> &Path {
    directory.ancestors().find(|path| path.exists()).unwrap_or(directory)
}

pub(crate) fn context(global: &Global, is_remote: bool) -> Result<Context> {
    let engine = match global.engine {
        EngineArgument::Auto => EngineChoice::Auto,
        EngineArgument::Kvm => EngineChoice::Kvm,
        EngineArgument::Qemu => EngineChoice::Qemu,
    };
    let config = global.config.as_deref().map(|path| host_path(is_remote, path)).transpose()?;
    if is_remote {
        return Ok(Context { engine, config, ..Context::default() });
    }
    let named_bundle = env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    let mut bundles = named_bundle.into_iter().chain(CA_BUNDLES.map(PathBuf::from));
    // A URL with an `@` holds a credential, which would end up in the image.
    let mirror =
        |name: &str| env::var(name).ok().filter(|url| !url.contains('@')).map(|url| (name.to_owned(), url));
    Ok(Context {
        engine,
        config,
        #[cfg(feature = "host")]
        download_dir: Some(absolute(rewarm_debian::default_cache_dir())?),
        ca_bundle: bundles.find(|path| path.is_file()).map(absolute).transpose()?,
        environment: MIRROR_VARIABLES.into_iter().filter_map(mirror).collect(),
        registry_logins: registry_logins().map(absolute).transpose()?,
        credentials: Credentials::from_env(),
        ..Context::default()
    })
}

/// The model that `REWARM_MODEL` names.
#[cfg(feature = "host")]
pub(crate) fn model_from_env() -> Result<Option<rewarm_api::ModelName>, Failure> {
    let name = env::var("REWARM_MODEL").ok().filter(|name| !name.is_empty());
    name.map(|name| name.parse().map_err(|error| Failure::new(Code::BadRequest, error))).transpose()
}

/// Where Podman's variable points, or else where Docker keeps them.
fn registry_logins() -> Option<PathBuf> {
    let folder =
        || env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker")));
    let file =
        env::var_os("REGISTRY_AUTH_FILE").map(PathBuf::from).or_else(|| Some(folder()?.join("config.json")));
    file.filter(|file| !file.as_os_str().is_empty())
}

/// A path as the daemon will open it.
pub(crate) fn host_path(is_remote: bool, path: &Path) -> Result<PathBuf> {
    if is_remote && path.is_relative() {
        let message = format!(
            "the server cannot read {}, which is here. Give a repository by its URL; only an admin can name a path \
             on the server, which starts with /",
            path.display()
        );
        bail!(Failure::new(Code::BadRequest, message));
    }
    Ok(absolute(path)?)
}

/// `None` if `repo` is a name.
pub(crate) fn repository(is_remote: bool, repo: &str, recipe: Option<&Path>) -> Result<Option<BuildRequest>> {
    let source = if is_remote && repo.starts_with(['.', '/']) {
        Some(Source::Path(host_path(true, Path::new(repo))?.components().collect()))
    } else {
        let directory = env::current_dir().context("the current directory")?;
        Source::parse(repo, &directory).map_err(|error| Failure::new(Code::BadRepository, error))?
    };
    let recipe = recipe.map(|path| host_path(is_remote, path)).transpose()?;
    Ok(source.map(|source| BuildRequest { source, name: None, reference: None, recipe }))
}

pub(crate) fn target(is_remote: bool, text: &str, recipe: Option<&Path>) -> Result<Target> {
    match repository(is_remote, text, recipe)? {
        Some(request) => Ok(Target::Repository(request)),
        None if recipe.is_some() => bail!(not_a_repository(text)),
        None if let Ok(id) = text.parse() => Ok(Target::Snapshot(id)),
        None => Ok(Target::Image(text.parse().map_err(|error| Failure::new(Code::UnknownImage, error))?)),
    }
}

pub(crate) fn subject(is_remote: bool, text: &str, recipe: Option<&Path>) -> Result<Subject> {
    match target(is_remote, text, recipe)? {
        Target::Image(image) => Ok(Subject::Image(image)),
        Target::Repository(BuildRequest { source, recipe, .. }) => Ok(Subject::Repository { source, recipe }),
        _ => bail!(Failure::new(
            Code::BadRequest,
            format!("`{text}` is a snapshot; name an image or a repository")
        )),
    }
}

/// What was piped in, without a byte-order mark.
pub(crate) fn text_of(bytes: Vec<u8>, what: &str) -> Result<String> {
    let text = String::from_utf8(bytes)
        .map_err(|_| Failure::new(Code::BadRequest, format!("{what} is not UTF-8 text")))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(crate) fn not_a_repository(text: &str) -> Failure {
    let message = format!("`{text}` is a name, not a repository; a path starts with . or /, as in ./{text}");
    Failure::new(Code::BadRepository, message)
}
