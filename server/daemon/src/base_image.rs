//! The built-in image `base`, for work that has no repository. Its recipe is in a repository that the daemon makes.

use std::path::Path;
use std::process::Stdio;

use rewarm_api::{BuildRequest, Code, Reference};
use rewarm_types::Source;

use crate::state::State;
use crate::{Error, Result};

/// The image's name.
pub const NAME: &str = rewarm_images::DEFAULT_IMAGE;
/// Where its user's commands start.
pub const HOME: &str = "/home/user";

const RECIPE: &str = include_str!("base_image.toml");

/// Made once for each daemon.
#[derive(Default)]
struct Repository(tokio::sync::OnceCell<Source>);

/// How to build `image`, if it is the built-in one and there is none of that name yet.
pub(crate) async fn request_for(state: &State, image: &Reference) -> Result<Option<BuildRequest>> {
    if image.to_string() != NAME || state.runtime.catalog().find(&image.name)?.is_some() {
        return Ok(None);
    }
    let folder = state.options.data_dir.join("builtin").join(NAME);
    let repository = state.part::<Repository>();
    let made = repository.0.get_or_try_init(|| make_repository(&folder)).await;
    let source = made
        .map_err(|error| Error::new(Code::Internal, format!("cannot make {}: {error}", folder.display())))?;
    Ok(Some(BuildRequest {
        source: source.clone(),
        name: Some(image.name.clone()),
        reference: None,
        recipe: None,
    }))
}

/// Whether `source` is the built-in image's repository.
pub fn is_source(source: &Source) -> bool {
    matches!(source, Source::Path(path) if path.ends_with("builtin/base"))
}

async fn make_repository(folder: &Path) -> std::io::Result<Source> {
    _ = tokio::fs::remove_dir_all(folder).await;
    tokio::fs::create_dir_all(folder).await?;
    tokio::fs::write(folder.join("rewarm.toml"), RECIPE).await?;
    for arguments in
        ["init --quiet --initial-branch=main", "add rewarm.toml", "commit --quiet --message=Recipe"]
    {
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
