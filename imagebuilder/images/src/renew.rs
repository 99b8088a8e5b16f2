//! Bringing one image up to date: whether that takes a build, and which kind.

use rewarm_project::Changes;
use rewarm_types::Name;
use rewarm_types::image::{BuildRequest, BuildTerms};

use crate::build::{Base, Build, Cleaning, Made};
use crate::generations::Publication;
use crate::project::Project;
use crate::running::End;
use crate::secrets::Secrets;
use crate::{Error, Generation, Image, Images, Reporter, Result, Settings, Tracked};

/// Who wants an image renewed.
#[derive(Clone, Copy)]
pub(crate) enum Occasion {
    Asked(BuildTerms),
    /// A restore that has no generation to use, and has said why. If that was the held one, the new one is held instead.
    Needed {
        moves_hold: bool,
    },
    /// Nobody is waiting for it, so it waits for its turn.
    Refresh,
}

/// An image that is up to date.
pub struct Renewed {
    /// The image.
    pub image: Image,
    /// Its latest generation.
    pub number: u32,
    /// Whether that is new.
    pub is_built: bool,
}

/// What a build has, just before it would publish.
enum Prepared {
    UpToDate(Renewed),
    New(Box<Publication>),
}

enum Method {
    Nothing,
    Incremental(Box<(Generation, Changes)>),
    FromBase(Cleaning),
}

impl Images {
    /// Publishes a new generation, unless the latest is up to date.
    ///
    /// A mistake in the request, such as a misspelt branch, says nothing of the image. Only the caller hears of it.
    pub async fn build(
        &self,
        request: BuildRequest,
        terms: BuildTerms,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Renewed> {
        let (name, lock) = self.claim(&request, settings, report).await?;
        let has_image = self.catalog.find_image(&name)?.is_some();
        let tracked = self.track(&name, lock, &request, settings.builder.member(), report).await?;
        let is_listed_as_failed = !has_image && self.upkeep(&name)?.last.is_some();
        let is_of_image = |error: &Error| has_image && request.recipe.is_none() && error.is_bad_recipe();
        match self.open_for(&tracked, &request, terms, settings).await {
            Ok(project) => self.renew(tracked, Ok(&project), Occasion::Asked(terms), settings).await,
            Err(error) if is_listed_as_failed || is_of_image(&error) || matches!(error, Error::Cancelled) => {
                self.renew(tracked, Err(error), Occasion::Asked(terms), settings).await
            }
            Err(error) => self.discard(tracked).await.and(Err(error)),
        }
    }

    /// Makes the build that [`Self::begin`] began. Nobody waits for it, so every failure is recorded.
    pub async fn carry_out(
        &self,
        tracked: Tracked,
        request: &BuildRequest,
        terms: BuildTerms,
        settings: &Settings,
    ) -> Result<Renewed> {
        match self.open_for(&tracked, request, terms, settings).await {
            Ok(project) => self.renew(tracked, Ok(&project), Occasion::Asked(terms), settings).await,
            Err(error) => self.renew(tracked, Err(error), Occasion::Asked(terms), settings).await,
        }
    }

    pub(crate) async fn open_for(
        &self,
        tracked: &Tracked,
        request: &BuildRequest,
        terms: BuildTerms,
        settings: &Settings,
    ) -> Result<Project> {
        let mut project =
            tracked.unless_cancelled(self.open_project(request, settings, &tracked.report)).await?;
        if terms.clean {
            project.permit.start_afresh();
        }
        Ok(project)
    }

    /// Records how that ended, even if it was with no `project`.
    pub(crate) async fn renew(
        &self,
        tracked: Tracked,
        project: Result<&Project>,
        occasion: Occasion,
        settings: &Settings,
    ) -> Result<Renewed> {
        let _building = tracked.report.building();
        let name = tracked.name.clone();
        let source = project.as_ref().ok().map(|project| project.source.to_string());
        let result = async { Box::pin(self.try_renew(&tracked, project?, occasion, settings)).await }.await;
        let end = match &result {
            Ok(Renewed { is_built: true, number, .. }) => End::Built(*number),
            Ok(_) => End::Unchanged,
            Err(error) => End::Unfinished(error),
        };
        let recorded = self.finish(tracked, end, Some(settings)).await;
        match (result, source) {
            (Err(cause), Some(source)) if cause.is_of_recipe() || matches!(cause, Error::Trial(_)) => {
                let repository = shlex::try_quote(&source).map_or(source.clone(), String::from);
                Err(Error::Build { name, repository, cause: Box::new(cause) })
            }
            (result, _) => result.and_then(|renewed| recorded.map(|()| renewed)),
        }
    }

    /// A build that has its generation is no longer cancelled, since publishing cannot be taken back.
    async fn try_renew(
        &self,
        tracked: &Tracked,
        project: &Project,
        occasion: Occasion,
        settings: &Settings,
    ) -> Result<Renewed> {
        let Tracked { name, lock, report, .. } = tracked;
        match tracked.unless_cancelled(Box::pin(self.prepare(tracked, project, occasion, settings))).await? {
            Prepared::UpToDate(renewed) => Ok(renewed),
            Prepared::New(publication) => {
                self.fleet().host().inspect(|_| report.step("Sending it to the fleet"));
                self.publish((name, lock), &project.source, *publication, settings, report).await
            }
        }
    }

    async fn prepare(
        &self,
        tracked: &Tracked,
        project: &Project,
        occasion: Occasion,
        settings: &Settings,
    ) -> Result<Prepared> {
        let Tracked { name, report, .. } = tracked;
        let image = self.catalog.find_image(name)?;
        let latest = image.as_ref().and_then(|image| image.generations.last());
        project.permit.require_size(&project.recipe.recipe.machine)?;
        let secrets = settings.build_secrets(&project.source).await?;
        let has_rotated = self.catalog.upkeep(name)?.secrets_digest != secrets.digest();
        let base = Base::locate(project, (&self.host, &self.catalog), settings).await?;
        let (method, reason) = choose(latest, (project, &base), has_rotated, occasion, settings).await?;
        if let (Method::Nothing, Some(number), Some(image)) =
            (&method, latest.map(|each| each.number), &image)
        {
            return Ok(Prepared::UpToDate(Renewed { image: image.clone(), number, is_built: false }));
        }

        tracked.begin_building().await?;
        report.redact(secrets.clone());
        let waiting = || report.log("==> Waiting for the builds of other images");
        let _slot = match occasion {
            Occasion::Refresh => Some(self.build_slots.take(settings.rules.max_builds, waiting).await),
            _ => None,
        };
        if let Some(reason) = reason.filter(|_| !matches!(occasion, Occasion::Needed { .. })) {
            report.step(format!("Building from the base: {reason}"));
        }
        project.recipe.warnings.iter().for_each(|warning| report.note(warning));
        let keeps = matches!(occasion, Occasion::Asked(BuildTerms { keep_failed: true, .. }));
        let build = self.make(name, (project, &secrets), (&base, method), keeps, settings, report);
        Ok(Prepared::New(Box::new(Publication {
            made: self.while_there_is_room(&settings.rules, build).await?,
            secrets_digest: secrets.digest(),
            retires_others: has_rotated,
            moves_hold: matches!(occasion, Occasion::Needed { moves_hold: true }),
        })))
    }

    async fn make(
        &self,
        name: &Name,
        inputs: (&Project, &Secrets),
        (base, method): (&Base, Method),
        keeps: bool,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Made> {
        let cleaning = match &method {
            Method::FromBase(cleaning) => *cleaning,
            Method::Incremental(start) => Cleaning::No { last: Some(start.0.set_up) },
            Method::Nothing => Cleaning::No { last: None },
        };
        if let Method::Incremental(start) = method {
            let (previous, changes) = *start;
            match Build::new(self, name, inputs, settings, report).on_generation(&previous, changes).await {
                // What earlier commits left behind may be the cause, and so may a damaged generation.
                Err(error)
                    if !matches!(error, Error::Timeout { .. } | Error::Leak { .. } | Error::Project(_)) =>
                {
                    let error = error.redacted(inputs.1).to_string();
                    report.log(&format!("error: {error}"));
                    let summary = error.split([';', '\n']).next().unwrap_or_default();
                    report.note(format!(
                        "on top of {name}@{}, {summary}; trying from the base",
                        previous.number
                    ));
                }
                result => return result,
            }
        }
        let mut build = Build::new(self, name, inputs, settings, report);
        match build.on_base(base, cleaning).await.map_err(|error| error.redacted(inputs.1)) {
            Err(error) if keeps => Err(build.keep(error).await),
            result => result,
        }
    }
}

/// Also says why a build is not incremental, if there is a generation that it might have started from.
async fn choose(
    latest: Option<&Generation>,
    (project, base): (&Project, &Base),
    has_rotated: bool,
    occasion: Occasion,
    settings: &Settings,
) -> Result<(Method, Option<String>)> {
    let from_base = |cleaning, reason: &str| Ok((Method::FromBase(cleaning), Some(reason.to_owned())));
    if matches!(occasion, Occasion::Asked(BuildTerms { clean: true, .. })) {
        return Ok((Method::FromBase(Cleaning::Asked), None));
    }
    let not_clean = Cleaning::No { last: latest.map(|latest| latest.set_up) };
    let Some(latest) = latest.filter(|_| !matches!(occasion, Occasion::Needed { .. })) else {
        return Ok((Method::FromBase(not_clean), None));
    };
    let Project { repository, reference, recipe_file, .. } = project;
    if has_rotated {
        return from_base(Cleaning::Due, "a build secret changed");
    } else if settings.rules.is_due_for_cleaning(latest.set_up) {
        return from_base(Cleaning::Due, "a clean build is due");
    } else if let Some(obstacle) = project.obstacle(latest, settings) {
        return from_base(not_clean, &obstacle);
    } else if let Some(change) = base.change_from(&latest.base_digest) {
        return from_base(not_clean, change);
    } else if (&*latest.commit, latest.branch.as_deref()) == (repository.commit(), repository.branch())
        && (&latest.reference, &latest.recipe_file) == (reference, recipe_file)
    {
        return Ok((Method::Nothing, None));
    }
    match project.commits_since(latest.commit.clone()).await? {
        Some(changes) => Ok((Method::Incremental(Box::new((latest.clone(), changes))), None)),
        None => from_base(not_clean, "its commit is no longer in the repository"),
    }
}
