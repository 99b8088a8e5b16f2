//! What a build is made from.

use std::path::PathBuf;
use std::sync::Arc;

use rewarm_machine::blocking;
use rewarm_project::{Changes, RecipeText, Repository};
use rewarm_records::Approved;
use rewarm_types::Source;
use rewarm_types::image::BuildRequest;

use crate::permit::Permit;
use crate::workspace::recipe_of;
use crate::{Fetch, Generation, Images, Reporter, Result, Settings};

/// A repository at one commit, with its recipe.
pub(crate) struct Project {
    /// Without credentials.
    pub(crate) source: Source,
    pub(crate) repository: Arc<Repository>,
    pub(crate) reference: Option<String>,
    pub(crate) recipe_file: Option<PathBuf>,
    pub(crate) recipe: RecipeText,
    pub(crate) inputs_digest: String,
    pub(crate) permit: Permit,
}

impl Project {
    /// With no `recipe`, it has the one that `request` leads to.
    pub(crate) async fn new(
        repository: Arc<Repository>,
        request: &BuildRequest,
        recipe: Option<RecipeText>,
        permit: Permit,
    ) -> Result<Self> {
        let repository =
            Arc::new(Arc::unwrap_or_clone(repository).with_submodule_rules(permit.submodule_rules()));
        let BuildRequest { source, reference, recipe: recipe_file, .. } = request.clone();
        blocking(move || {
            let recipe = recipe.map_or_else(|| repository.recipe(recipe_file.as_deref()), Ok)?;
            let inputs_digest = repository.inputs_digest(&recipe.recipe.inputs())?;
            let source = source.without_credentials();
            Ok(Self { source, repository, reference, recipe_file, recipe, inputs_digest, permit })
        })
        .await
    }

    /// All that the image's builds have been allowed, this one included.
    pub(crate) fn approved(&self) -> Approved {
        self.permit.record(self.repository.fetched_submodules())
    }

    /// Why `generation` can neither serve for this project nor be built on, if that is so.
    pub(crate) fn obstacle(&self, generation: &Generation, settings: &Settings) -> Option<String> {
        let reason = if recipe_of(&generation.plan).ok().as_ref() != Some(&self.recipe.recipe) {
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
        let repository = self.open_repository(request, settings, report).await?;
        Project::new(repository, request, None, self.permit_for(request, settings)?).await
    }

    pub(crate) fn permit_for(&self, request: &BuildRequest, settings: &Settings) -> Result<Permit> {
        let image = self.built_for(request)?;
        Ok(Permit::new(
            &settings.builder,
            &request.source,
            image.as_ref().and_then(|image| image.generations.last()),
        ))
    }

    /// Fetches a repository with the operator's credentials.
    pub async fn open_repository(
        &self,
        request: &BuildRequest,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Arc<Repository>> {
        if let Source::Url(_) = request.source {
            report.step(format!("Fetching {}", request.source));
        }
        let _building = report.building();
        let BuildRequest { source, reference, .. } = request.clone();
        let fetch = Fetch { source, reference, mirrors_dir: self.mirrors_dir() };
        Ok(Arc::new(settings.fetcher.fetch(fetch).await?))
    }

    /// Where repositories that have a URL are mirrored. It is outside `cache/`, which VM processes can read.
    pub fn mirrors_dir(&self) -> PathBuf {
        self.host.data_dir().join("mirrors")
    }
}
