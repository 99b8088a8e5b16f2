//! The built-in images, for work that has no repository: `base`, and those of services. The daemon makes a repository
//! for each.

use std::collections::HashMap;
use std::path::Path;
use std::process::Stdio;

use rewarm_api::{BuildRequest, Code, Reference};
use rewarm_types::Source;

use crate::state::State;
use crate::{Error, Result};

/// The name of the image that is used where none is named.
pub const NAME: &str = rewarm_images::DEFAULT_IMAGE;
/// Where commands start in a built-in image.
pub const HOME: &str = "/home/user";

/// These two are in the data directory. The second has a folder for each of the services' images.
const BASE_FOLDER: &str = "builtin/base";
const SERVICES_FOLDER: &str = "builtin/services";

const BASE: BuiltIn = BuiltIn { name: NAME, files: &[("rewarm.toml", include_str!("base_image.toml"))] };

/// A repository that the program carries.
pub struct BuiltIn {
    /// Its image's name.
    pub name: &'static str,
    /// Each file's name and content.
    pub files: &'static [(&'static str, &'static str)],
}

/// Each is made once for each daemon.
#[derive(Default)]
struct Repositories(tokio::sync::Mutex<HashMap<&'static str, Source>>);

impl BuiltIn {
    /// The built-in image of this name, whether or not it has been built.
    pub fn named(state: &State, name: &str) -> Option<&'static Self> {
        let of_services = state.options.services.iter().flat_map(|service| service.images());
        of_services.chain([&BASE]).find(|image| image.name == name)
    }

    /// Where its repository is, once that has been made.
    pub async fn source(&self, state: &State) -> Result<Source> {
        let repositories = state.part::<Repositories>();
        let mut made = repositories.0.lock().await;
        if let Some(source) = made.get(self.name) {
            return Ok(source.clone());
        }
        let place =
            if self.name == NAME { BASE_FOLDER.into() } else { Path::new(SERVICES_FOLDER).join(self.name) };
        let folder = state.options.data_dir.join(place);
        let source = make_repository(&folder, self.files).await.map_err(|error| {
            Error::new(Code::Internal, format!("cannot make {}: {error}", folder.display()))
        })?;
        Ok(made.entry(self.name).or_insert(source).clone())
    }
}

/// How to build `image`, if it is a built-in one and there is none of that name yet.
pub(crate) async fn request_for(state: &State, image: &Reference) -> Result<Option<BuildRequest>> {
    let Some(built_in) = BuiltIn::named(state, &image.to_string()) else { return Ok(None) };
    if state.runtime.catalog().find(&image.name)?.is_some() {
        return Ok(None);
    }
    let source = built_in.source(state).await?;
    Ok(Some(BuildRequest { source, name: Some(image.name.clone()), reference: None, recipe: None }))
}

/// Whether `source` is a built-in image's repository.
pub fn is_source(source: &Source) -> bool {
    let Source::Path(path) = source else { return false };
    path.ends_with(BASE_FOLDER) || path.parent().is_some_and(|parent| parent.ends_with(SERVICES_FOLDER))
}

async fn make_repository(folder: &Path, files: &[(&str, &str)]) -> std::io::Result<Source> {
    _ = tokio::fs::remove_dir_all(folder).await;
    tokio::fs::create_dir_all(folder).await?;
    for (name, content) in files {
        tokio::fs::write(folder.join(name), content).await?;
    }
    for arguments in ["init --quiet --initial-branch=main", "add --all", "commit --quiet --message=Recipe"] {
        let mut git = tokio::process::Command::new("git");
        git.args(["-c", "user.name=rewarm", "-c", "user.email=rewarm@localhost"]).args(arguments.split(' '));
        git.env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("GIT_CONFIG_NOSYSTEM", "1");
        let output = git.current_dir(folder).stdin(Stdio::null()).output().await?;
        if !output.status.success() {
            return Err(std::io::Error::other(String::from_utf8_lossy(&output.stderr).into_owned()));
        }
    }
    Ok(Source::Path(tokio::fs::canonicalize(folder).await?))
}
