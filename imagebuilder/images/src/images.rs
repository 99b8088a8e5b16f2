//! The images of one data directory: their names, and which one a request means.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rewarm_blockstore::ManifestId;
use rewarm_fleet::{Catalog, Fleet, NameLock};
use rewarm_machine::{Host, blocking, to_the_end};
use rewarm_project::{RecipeText, Repository};
use rewarm_records::{Lineage, Record, Records, Schedule, Upkeep};
use rewarm_types::image::BuildRequest;
use rewarm_types::{Name, Reference, Source};

use crate::behind::Behind;
use crate::permit::Permit;
use crate::project::Project;
use crate::refresh::BuildSlots;
use crate::renew::Occasion;
use crate::running::LocalBuilds;
use crate::{Builder, Error, Found, Generation, Image, Reporter, Result, Settings};

/// The image that is used where none is named.
pub const DEFAULT_IMAGE: &str = "base";

/// The images of one data directory.
pub struct Images {
    pub(crate) host: Arc<Host>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) build_slots: BuildSlots,
    pub(crate) has_garbage: AtomicBool,
    pub(crate) behind: Behind,
    pub(crate) local_builds: LocalBuilds,
    /// By saved state, why this host refused a generation that nothing in its record spoke against.
    refusals: Mutex<HashMap<ManifestId, String>>,
}

impl Found {
    fn in_image(image: &Image, generation: Generation) -> Self {
        let reference = Reference { name: image.name.clone(), generation: Some(generation.number) };
        let lineage = Lineage { image: reference, source: image.source.clone(), plan: generation.plan };
        Self { rebuild_from: Some(generation.commit), ..Self::new(lineage, generation.snapshot) }
    }
}

impl Images {
    /// `catalog` is that of `host`'s data directory.
    pub fn new(host: Arc<Host>, catalog: Arc<Catalog>) -> Self {
        Self {
            host,
            catalog,
            build_slots: BuildSlots::default(),
            has_garbage: AtomicBool::new(false),
            behind: Behind::default(),
            local_builds: LocalBuilds::default(),
            refusals: Mutex::default(),
        }
    }

    pub(crate) fn fleet(&self) -> &Fleet {
        self.catalog.fleet()
    }

    pub(crate) fn records(&self) -> &Records {
        self.fleet().records()
    }

    pub(crate) fn refusals(&self) -> MutexGuard<'_, HashMap<ManifestId, String>> {
        self.refusals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn refusal_of(&self, generation: &Generation) -> Option<String> {
        self.refusals().get(&generation.snapshot.state).cloned()
    }

    /// Every image whose record can be read, by name.
    pub fn list(&self) -> Vec<Image> {
        let image = |(_, record)| if let Ok(Record::Image(image)) = record { Some(image) } else { None };
        self.catalog.list().into_iter().filter_map(image).collect()
    }

    /// The name of every image, and of every record that cannot be read and so may be one.
    pub fn names(&self) -> Vec<Name> {
        let records = self.catalog.list().into_iter();
        records.filter(|(_, record)| !matches!(record, Ok(Record::Disk(_)))).map(|(name, _)| name).collect()
    }

    /// One image.
    pub fn get(&self, name: &Name) -> Result<Image> {
        Ok(self.catalog.image(name)?)
    }

    /// What the latest build of `name` was asked for, even if there is no image yet. Its `schedule` has the last word.
    pub fn request_of(&self, name: &Name, schedule: Option<Schedule>) -> Result<BuildRequest> {
        let request =
            |source, reference, recipe| BuildRequest { source, name: Some(name.clone()), reference, recipe };
        if let Some(Schedule { source, reference, recipe, .. }) = schedule {
            return Ok(request(source, reference, recipe));
        } else if self.catalog.find(name)?.is_none()
            && let Upkeep { source: Some(source), reference, recipe, .. } = self.upkeep(name)?
        {
            return Ok(request(source, reference, recipe));
        }
        let mut image = self.get(name)?;
        let latest = image.generations.pop().map(|latest| (latest.reference, latest.recipe_file));
        let (reference, recipe) = latest.unwrap_or_default();
        Ok(request(image.source, reference, recipe))
    }

    /// Forgets an image and its schedule, once any build of it has ended. Its VMs go on running.
    pub async fn remove(&self, name: &Name) -> Result<Image> {
        let lock = self.lock(name, &Reporter::new(drop)).await?;
        let image = self.get(name)?;
        self.remove_locked(name, lock).await?;
        self.evict(image.generations.iter().map(|each| each.snapshot.clone()).collect(), None).await?;
        Ok(image)
    }

    /// Forgets whatever a name stands for, even if its record is damaged, with its upkeep and its logs.
    pub async fn remove_locked(&self, name: &Name, lock: Arc<NameLock>) -> Result<()> {
        self.forget_builds(name).await?;
        let catalog = Arc::clone(&self.catalog);
        let name = name.clone();
        Ok(to_the_end(async move { catalog.remove(&name, &lock).await }).await?)
    }

    pub(crate) async fn forget_builds(&self, name: &Name) -> Result<()> {
        self.catalog.remove_upkeep(name).await?;
        self.remove_logs(name, None).await;
        Ok(())
    }

    /// A current generation that cannot be resumed here is built again, from its own commit and recipe.
    pub(crate) async fn find_image(
        &self,
        wanted: Reference,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Found> {
        let name = wanted.name;
        let mut lock = None;
        loop {
            let image = self.get(&name)?;
            let generation = image.generation(wanted.generation)?.clone();
            if wanted.generation.is_some() {
                return Ok(Found { rebuild_from: None, ..Found::in_image(&image, generation) });
            }
            let obstacle = generation.snapshot.obstacle_as_image(&settings.platform);
            let Some(obstacle) = obstacle.or_else(|| self.refusal_of(&generation)) else {
                return Ok(Found::in_image(&image, generation));
            };
            let Some(lock) = lock.take() else {
                lock = Some(self.lock(&name, report).await?);
                continue;
            };
            report.note(format!("rebuilding {name}: {obstacle}"));
            let Generation { commit, plan, reference, recipe_file, .. } = generation;
            let recipe = RecipeText::new(plan.recipe.as_bytes(), plan.origin)?;
            let permit = Permit::new(&settings.builder, &image.source, image.generations.last());
            let request = BuildRequest {
                source: image.source,
                name: None,
                reference: Some(commit),
                recipe: recipe_file,
            };
            let repository = self.open_repository(&request, settings, report).await?;
            let project =
                Project { reference, ..Project::new(repository, &request, Some(recipe), permit).await? };
            let tracked = self.track(&name, lock, &request, settings.builder.member(), report).await?;
            self.renew(tracked, Ok(&project), Occasion::Needed { moves_hold: true }, settings).await?;
        }
    }

    /// The image for `repository`, which `request` names. It is built first if there is none, or if the recipe changed.
    pub async fn find_repository(
        &self,
        request: BuildRequest,
        repository: Arc<Repository>,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Found> {
        let project = Project::new(repository, &request, None, self.permit_for(&request, settings)?).await?;
        if let Ok(found) = self.assess(self.name_for(&request)?, &project, settings).await? {
            return Ok(found);
        }
        // Another request may build it while this one waits for the lock.
        let (name, lock) = self.claim(&request, settings, report).await?;
        match self.assess(name.clone(), &project, settings).await? {
            Ok(found) => return Ok(found),
            Err(reason) => report.note(format!("building {name} from {}: {reason}", project.recipe.origin)),
        }
        let tracked =
            self.track(&name, Arc::clone(&lock), &request, settings.builder.member(), report).await?;
        self.renew(tracked, Ok(&project), Occasion::Needed { moves_hold: false }, settings).await?;
        self.assess(name, &project, settings).await?.map_err(|_| Error::Moved)
    }

    /// The current generation if it can serve `project`, or else the latest, and otherwise why neither can.
    async fn assess(
        &self,
        name: Name,
        project: &Project,
        settings: &Settings,
    ) -> Result<Result<Found, String>> {
        let Some(image) = self.catalog.find_image(&name)? else {
            return Ok(Err("this is its first use".to_owned()));
        };
        if settings.has_build_secrets(&project.source)
            && self.catalog.upkeep(&name)?.secrets_digest
                != settings.build_secrets(&project.source).await?.digest()
        {
            return Ok(Err("a build secret changed".to_owned()));
        }
        let mut reason = String::new();
        for generation in
            [image.generation(None)?].into_iter().chain(image.held.and(image.generations.last()))
        {
            if let Some(obstacle) =
                project.obstacle(generation, settings).or_else(|| self.refusal_of(generation))
            {
                reason = obstacle;
                continue;
            }
            let repository = Arc::clone(&project.repository);
            let commit = generation.commit.clone();
            let git_digest = generation.git_digest.clone();
            match blocking(move || repository.changes_since(&commit, &git_digest)).await? {
                None => reason = "its commit is no longer in the repository".to_owned(),
                changes => {
                    self.note_if_behind(&image, project, settings);
                    return Ok(Ok(Found { changes, ..Found::in_image(&image, generation.clone()) }));
                }
            }
        }
        Ok(Err(reason))
    }

    /// The image that `request` would build a generation of, if there is one yet.
    pub fn built_for(&self, request: &BuildRequest) -> Result<Option<Image>> {
        Ok(self.catalog.find_image(&self.name_for(request)?)?)
    }

    /// The name of the image that `request` means. A default name that belongs to another source gets a suffix made
    /// from this one. A schedule owns its name even before there is an image.
    pub fn name_for(&self, request: &BuildRequest) -> Result<Name> {
        self.name_as_built_by(&Builder::Operator, request)
    }

    /// Settings and programs refer to images by name, so only an operator's build takes a plain name that is free.
    pub(crate) fn name_as_built_by(&self, builder: &Builder, request: &BuildRequest) -> Result<Name> {
        let source = request.source.without_credentials();
        // `Some(None)` stands for a disk.
        let owner = |name: &Name| {
            Ok::<_, Error>(match self.catalog.find(name)? {
                Some(Record::Image(image)) => Some(Some(image.source)),
                Some(Record::Disk(_)) => Some(None),
                None => self.catalog.upkeep(name)?.schedule.map(|schedule| Some(schedule.source)),
            })
        };
        let is_ours = |owner: &Option<Source>| owner.as_ref() == Some(&source);
        let name = match &request.name {
            Some(name) => name.clone(),
            None => {
                let plain: Name = source.default_name().parse()?;
                let digest = blake3::hash(source.to_string().as_bytes()).to_hex();
                let suffixed = format!("{plain}-{:.6}", digest.as_str()).parse()?;
                let is_reserved = !source.is_local()
                    && (matches!(builder, Builder::Confined(_)) || plain.to_string() == DEFAULT_IMAGE);
                let taken = owner(&plain)?.map_or(is_reserved, |owner| !is_ours(&owner));
                if taken || owner(&suffixed)?.is_some_and(|owner| is_ours(&owner)) { suffixed } else { plain }
            }
        };
        match owner(&name)? {
            Some(owner) if !is_ours(&owner) => Err(Error::NameTaken {
                name,
                owner: owner.map_or("a disk".to_owned(), |source| source.to_string()),
            }),
            _ => Ok(name),
        }
    }

    /// Locks the request's name. Another source may take that name during the wait.
    pub(crate) async fn claim(
        &self,
        request: &BuildRequest,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<(Name, Arc<NameLock>)> {
        loop {
            let name = self.name_as_built_by(&settings.builder, request)?;
            let lock = self.lock(&name, report).await?;
            if self.name_as_built_by(&settings.builder, request)? == name {
                return Ok((name, lock));
            }
        }
    }

    pub(crate) async fn lock(&self, name: &Name, report: &Reporter) -> Result<Arc<NameLock>> {
        let _building = report.building();
        Ok(Arc::new(
            self.catalog.lock(name, || report.step(format!("Waiting for another build of {name}"))).await?,
        ))
    }
}
