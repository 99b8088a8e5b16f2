//! Building a machine that no image names, for a caller who goes on with it and keeps it themselves.

use rewarm_project::RecipeText;
use rewarm_records::Lineage;
use rewarm_types::image::BuildRequest;
use rewarm_types::{Name, Source};

use crate::build::{Base, Build, Cleaning};
use crate::permit::Permit;
use crate::project::Project;
use crate::secrets::Secrets;
use crate::{Found, Images, Reporter, Result, Settings};

impl Images {
    /// Builds `recipe` on a checkout of `source`, and records nothing. `name` is only what its VMs are listed under.
    ///
    /// The recipe is the asker's and not the repository's. So it has the asker's rights, even if `source` is a path.
    pub async fn build_unnamed(
        &self,
        name: Name,
        source: Source,
        recipe: &str,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Found> {
        let request = BuildRequest { source: source.clone(), name: None, reference: None, recipe: None };
        let repository = self.open_repository(&request, settings, report).await?;
        let recipe = RecipeText::new(recipe.as_bytes(), name.to_string())?;
        let project = Project::new(repository, &request, Some(recipe), Permit::of(&settings.builder)).await?;
        project.permit.require_size(&project.recipe.recipe.machine)?;
        let base = Base::locate(&project, (&self.host, &self.catalog), settings).await?;
        let secrets = Secrets::default();
        let mut build = Build::new(self, &name, (&project, &secrets), settings, report).without_upkeep();
        let (generation, pins) = Box::pin(build.on_base(&base, Cleaning::No { last: None })).await?;
        let lineage = Lineage { image: name.clone().into(), source, plan: generation.plan };
        Ok(Found { _pins: pins, ..Found::new(lineage, generation.snapshot) })
    }
}
