//! The machine that a build's first step runs in.

use rewarm_api::{Context, Target};
use rewarm_daemon::access::Call;
use rewarm_daemon::base_image::{self, BuiltIn};
use rewarm_daemon::{Error, Result, to_json};
use rewarm_images::{Found, Reporter, Settings};

use super::steps::Origin;
use super::{Size, Traits};
use crate::{interpreter, templates};

/// The repository of templates that start from an OCI image. Each has a recipe of its own.
const REPOSITORY: BuiltIn =
    BuiltIn { name: "template", files: &[("README", "This machine was built as one of E2B's templates.\n")] };

/// E2B's own images, and the built-in ones that stand in for them.
const STAND_INS: [(&str, &str); 2] =
    [("e2bdev/base", base_image::NAME), ("e2bdev/code-interpreter", interpreter::IMAGE.name)];

pub(super) struct Base {
    /// Changes when the base does. For an OCI image it is only the name, so a tag that moves needs `skip_cache`.
    pub(super) identity: String,
    pub(super) traits: Traits,
    pub(super) settings: Settings,
    source: Source,
}

enum Source {
    Found(Box<Found>),
    /// The recipe that unpacks an OCI image.
    Recipe(String),
}

impl Base {
    /// Checks that the caller may use it, even if a cached layer will then take its place.
    pub(super) async fn find(call: &Call, origin: &Origin, size: Size, report: &Reporter) -> Result<Self> {
        let context = Context { asker: call.who.asker(), ..call.options.context.clone() };
        let template = match origin {
            Origin::Template(template) => template,
            Origin::Image(image) => match stand_in(image) {
                Some(built_in) => built_in,
                None => {
                    let recipe = recipe(image, size)?;
                    let settings = call.settings(context, report).await?;
                    let identity = recipe.clone();
                    return Ok(Self {
                        identity,
                        traits: Traits::default(),
                        settings,
                        source: Source::Recipe(recipe),
                    });
                }
            },
        };
        let (target, traits) = match origin {
            // A member's template of the same name is not what the SDKs' default means.
            Origin::Image(_) => (Target::Image(template.parse()?), Traits::default()),
            Origin::Template(_) => {
                templates::resolve(call, template).await.map(|found| (found.target, found.traits))?
            }
        };
        let target = call.permitted(target, &context, report).await?;
        let settings = call.settings_for(&target, context, report).await?;
        let mut found = Box::pin(call.runtime.images().find(target, &settings, report)).await?;
        let had = found.snapshot.machine;
        let cpus = size.cpus.unwrap_or(had.cpus);
        let memory_bytes = size.memory_bytes.unwrap_or(had.memory_bytes);
        let identity = to_json(&(&found.snapshot, cpus, memory_bytes));
        // A boot ends the base's own start command, which is to run after this template's steps.
        if (cpus, memory_bytes) != (had.cpus, had.memory_bytes)
            || traits.start_command.is_some()
            || found.snapshot.obstacle(&settings.platform).is_some()
        {
            found = found.rebooted(cpus, memory_bytes);
        }
        Ok(Self { identity, traits, settings, source: Source::Found(Box::new(found)) })
    }

    /// Whether it is an OCI image as its maker left it, which may lack what E2B adds to each.
    pub(super) fn is_bare(&self) -> bool {
        matches!(self.source, Source::Recipe(_))
    }

    /// An OCI image is pulled, unpacked and booted now.
    pub(super) async fn make(self, call: &Call, report: &Reporter) -> Result<Found> {
        match self.source {
            Source::Found(found) => Ok(*found),
            Source::Recipe(recipe) => {
                let source = REPOSITORY.source(call).await?;
                let name = REPOSITORY.name.parse()?;
                Ok(call.runtime.images().build_unnamed(name, source, &recipe, &self.settings, report).await?)
            }
        }
    }
}

fn stand_in(image: &str) -> Option<&'static str> {
    let repository = image.strip_prefix("docker.io/").unwrap_or(image);
    let repository = repository.strip_suffix(":latest").unwrap_or(repository);
    STAND_INS.into_iter().find(|(theirs, _)| *theirs == repository).map(|(_, ours)| ours)
}

fn recipe(image: &str, size: Size) -> Result<String> {
    // So the name stays one string of the recipe.
    if image.len() > 1024
        || !image.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-./:@_".contains(&byte))
    {
        return Err(Error::malformed(format!("{:?} is not the name of an image", format!("{image:.80}"))));
    }
    let mut recipe = format!("base.oci = '{image}'\nmachine.user = 'user'\n");
    recipe.extend(size.cpus.map(|cpus| format!("machine.cpus = {cpus}\n")));
    recipe.extend(size.memory_bytes.map(|bytes| format!("machine.memory = '{}MiB'\n", bytes >> 20)));
    Ok(recipe)
}
