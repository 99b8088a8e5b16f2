//! Restoring an image for a working tree that a client has sent.
//!
//! The upload goes to one machine. Nothing is built from it, and nothing of it is kept with the image.

use std::path::Path;
use std::sync::Arc;

use rewarm_machine::blocking;
use rewarm_project::{Changes, Error as ProjectError, RECIPE_FILE, Repository, Upload};
use rewarm_types::image::BuildRequest;
use rewarm_types::{Reference, Source};

use crate::{Error, Found, Generation, Image, Images, Reporter, Result, Settings};

impl Images {
    /// The images of the repository at `url`, however that is spelled. The best is first: one of this very address, of
    /// the default branch, and with the repository's own recipe.
    pub fn of_remote(&self, url: &str) -> Vec<Image> {
        let remote = Source::Url(url.to_owned());
        let mut images = self.list();
        images.retain(|image| image.source.is_same_repository(&remote));
        images.sort_by_key(|image| {
            let latest = image.generations.last();
            (
                latest.is_some_and(|latest| latest.reference.is_some()),
                image.source.identity() != remote.identity(),
                latest.is_some_and(|latest| latest.recipe_file.is_some()),
            )
        });
        images
    }

    /// The first of `commits` that the image's repository has published, as far as this host knows without a fetch.
    pub async fn known_base(&self, image: &Image, commits: Vec<String>) -> Result<Option<String>> {
        let built = image.generation(None)?.commit.clone();
        if commits.first() == Some(&built) {
            return Ok(Some(built));
        }
        let Some(repository) = self.at_hand(image, &built).await else { return Ok(None) };
        Ok(blocking(move || repository.first_published(&commits, &built)).await?)
    }

    /// Brings this host's mirror of the image's repository up to date.
    pub async fn fetch_for(
        &self,
        image: &Image,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Arc<Repository>> {
        let reference = Some(image.generation(None)?.commit.clone());
        let request = BuildRequest { source: image.source.clone(), name: None, reference, recipe: None };
        self.open_repository(&request, settings, report).await
    }

    /// The `wanted` image as it was built, and what takes it to the uploaded tree.
    pub async fn find_for_tree(
        &self,
        wanted: Reference,
        upload: Arc<Upload>,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Found> {
        let found = self.find_image(wanted, settings, report).await?;
        let image = self.get(&found.lineage.image.name)?;
        let built = image.generation(found.lineage.image.generation)?;
        if let Some(repository) = self.at_hand(&image, &built.commit).await {
            // Only a fetch gives a repository the credentials for its submodules and its large files.
            let changes = changes_for_tree(&repository, &upload, built, settings).await;
            if let Some(changes) = blocking(|| changes.ok().filter(Changes::is_at_hand)).await {
                note_recipe(&changes, &image, report);
                return Ok(Found { changes: Some(changes), ..found });
            }
        }
        let repository = self.fetch_for(&image, settings, report).await?;
        let changes = changes_for_tree(&repository, &upload, built, settings).await?;
        note_recipe(&changes, &image, report);
        Ok(Found { changes: Some(changes), ..found })
    }

    async fn at_hand(&self, image: &Image, commit: &str) -> Option<Repository> {
        let source = image.source.clone();
        let commit = commit.to_owned();
        let mirrors_dir = self.mirrors_dir();
        blocking(move || Repository::at_hand(&source, Some(&commit), Some(&commit), &mirrors_dir)).await
    }
}

/// What takes a machine of the generation `built` to the uploaded tree.
pub async fn changes_for_tree(
    repository: &Repository,
    upload: &Arc<Upload>,
    built: &Generation,
    settings: &Settings,
) -> Result<Changes> {
    let rules = settings.builder.submodule_rules(&built.plan.approved);
    let repository = repository.clone().with_submodule_rules(rules);
    let upload = Arc::clone(upload);
    let Generation { commit, git_digest, .. } = built.clone();
    let gone = || {
        let advice = "the image's commit is no longer in its repository; build the image again";
        Error::from(ProjectError::Refused(advice.to_owned()))
    };
    blocking(move || repository.changes_for(&upload, &commit, &git_digest)).await?.ok_or_else(gone)
}

/// Tells the user if the tree asks for another machine than it gets.
pub fn note_recipe(changes: &Changes, image: &Image, report: &Reporter) {
    if changes.paths().iter().any(|path| path == Path::new(RECIPE_FILE)) {
        let Image { name, source, .. } = image;
        report.note(format!(
            "your {RECIPE_FILE} differs from the one that {name} was built with, and has no effect here. Once it is on \
             the default branch, `rewarm image build {source}` applies it"
        ));
    }
}
