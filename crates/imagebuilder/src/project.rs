//! What a build is made from.

use std::path::PathBuf;
use std::sync::Arc;

use rewarm_machine::blocking;
use rewarm_project::{Changes, RecipeText, Repository, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Generation, Images, Name, Reporter, Result, Settings};

/// What to build.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BuildRequest {
    /// The repository.
    pub source: Source,
    /// The image's name; by default, one made from the repository's.
    #[serde(default)]
    pub name: Option<Name>,
    /// A branch, tag or commit; by default, the repository's head.
    #[serde(default)]
    pub reference: Option<String>,
    /// A recipe file to use in place of the repository's own.
    #[serde(default)]
    pub recipe: Option<PathBuf>,
}

/// A repository at one commit, with its recipe.
pub(crate) struct Project {
    /// Without credentials.
    pub(crate) source: Source,
    pub(crate) repository: Arc<Repository>,
    pub(crate) reference: Option<String>,
    pub(crate) recipe_file: Option<PathBuf>,
    pub(crate) recipe: RecipeText,
    pub(crate) inputs_digest: String,
}

impl Project {
    /// With no `recipe`, it has the one that `request` leads to.
    pub(crate) async fn new(
        repository: Arc<Repository>,
        request: &BuildRequest,
        recipe: Option<RecipeText>,
    ) -> Result<Self> {
        let BuildRequest { source, reference, recipe: recipe_file, .. } = request.clone();
        blocking(move || {
            let recipe = recipe.map_or_else(|| repository.recipe(recipe_file.as_deref()), Ok)?;
            let inputs_digest = repository.inputs_digest(&recipe.recipe.inputs())?;
            let source = source.without_credentials();
            Ok(Self { source, repository, reference, recipe_file, recipe, inputs_digest })
        })
        .await
    }

    /// Why `generation` can neither serve for this project nor be built on, if that is so.
    pub(crate) fn obstacle(&self, generation: &Generation, settings: &Settings) -> Option<String> {
        let reason = if generation.plan.parse().ok().as_ref() != Some(&self.recipe.recipe) {
            Some("the recipe changed")
        } else {
            (generation.inputs_digest != self.inputs_digest).then_some("the recipe's inputs changed")
        };
        generation.snapshot.obstacle_as_image(&settings.platform).or(reason.map(str::to_owned))
    }

    pub(crate) async fn commits_since(&self, commit: String) -> Result<Option<Changes>> {
        let repository = Arc::clone(&self.repository);
        Ok(blocking(move || repository.commits_since(&commit)).await?)
    }
}

impl Images {
    pub(crate) async fn open_project(
        &self,
        request: &BuildRequest,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Project> {
        Project::new(self.open_repository(request, settings, report).await?, request, None).await
    }

    pub(crate) async fn open_repository(
        &self,
        request: &BuildRequest,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Arc<Repository>> {
        if let Source::Url(_) = request.source {
            report.step(format!("Fetching {}", request.source));
        }
        let (BuildRequest { source, reference, .. }, mirrors) = (request.clone(), self.mirrors_dir());
        let token = settings.token_for(&source)?;
        let open = move || Repository::open_with(&source, token.as_deref(), reference.as_deref(), &mirrors);
        Ok(Arc::new(blocking(open).await?))
    }

    /// Where repositories that have a URL are mirrored.
    pub fn mirrors_dir(&self) -> PathBuf {
        self.host.data_dir().join("cache/mirrors")
    }
}
