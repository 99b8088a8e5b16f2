//! The images of one data directory: which one a request means, when to build, and publishing.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use rewarm_catalog::{Catalog, Lineage, NameLock, Record};
use rewarm_machine::{Host, blocking};
use rewarm_project::{Changes, RecipeText, Repository, Source};
use serde::{Deserialize, Serialize};

use crate::build::{Project, build};
use crate::{Error, Found, Generation, Image, Name, Reference, Reporter, Result, Settings};

/// What to build.
#[derive(Clone, Debug, Serialize, Deserialize)]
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

/// The images of one data directory.
pub struct Images {
    pub(crate) host: Arc<Host>,
    pub(crate) catalog: Arc<Catalog>,
}

impl Found {
    fn new(image: Image, generation: Generation, changes: Option<Changes>) -> Self {
        let reference = Reference { name: image.name, generation: Some(generation.number) };
        let lineage = Lineage { image: reference, source: image.source, plan: generation.plan };
        Self { lineage, snapshot: generation.snapshot, changes, reboots: false }
    }
}

impl Images {
    /// `catalog` is that of `host`'s data directory.
    pub fn new(host: Arc<Host>, catalog: Arc<Catalog>) -> Self {
        Self { host, catalog }
    }

    /// Every image, by name.
    pub fn list(&self) -> Result<Vec<Image>> {
        let images = self.catalog.records()?.into_iter().filter_map(|record| match record {
            Record::Image(image) => Some(image),
            Record::Disk(_) => None,
        });
        Ok(images.collect())
    }

    /// One image.
    pub fn get(&self, name: &Name) -> Result<Image> {
        Ok(self.catalog.image(name)?)
    }

    /// The log of a generation's build or, with none named, of the latest build, even if it failed.
    pub fn log(&self, image: &Reference) -> Result<String> {
        let path = self.log_path(image);
        match fs::read(&path) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.get(&image.name)?.generation(image.generation)?;
                Err(Error::NoLog(image.clone()))
            }
            Err(error) => Err(rewarm_machine::Error::file(&path)(error).into()),
        }
    }

    /// Forgets an image, once any build of it has ended. Its VMs go on running.
    pub async fn remove(&self, name: &Name) -> Result<Image> {
        let lock = self.lock(name, &Reporter::new(drop)).await;
        let image = self.get(name)?;
        self.catalog.remove(name, &lock)?;
        _ = fs::remove_dir_all(self.log_directory(name));
        image
            .generations
            .iter()
            .try_for_each(|generation| generation.snapshot.evict(self.host.store(), None))?;
        Ok(image)
    }

    /// Builds and publishes a new generation.
    pub async fn build(
        &self,
        request: BuildRequest,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Image> {
        let project = self.open_project(&request, None, report).await?;
        let (name, lock) = self.claim(&request, report).await?;
        self.publish(&name, lock, &request.source, &project, settings, report).await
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
            let obstacle =
                generation.snapshot.obstacle(&settings.platform).filter(|_| wanted.generation.is_none());
            let Some(obstacle) = obstacle else { return Ok(Found::new(image, generation, None)) };
            let Some(lock) = lock.take() else {
                lock = Some(self.lock(&name, report).await);
                continue;
            };
            report.note(format!("rebuilding {name}: {obstacle}"));
            let Generation { commit, plan, reference, .. } = generation;
            let recipe = RecipeText { recipe: plan.parse()?, text: plan.recipe, origin: plan.origin };
            let request =
                BuildRequest { source: image.source, name: None, reference: Some(commit), recipe: None };
            let project = Project { reference, ..self.open_project(&request, Some(recipe), report).await? };
            self.publish(&name, lock, &request.source, &project, settings, report).await?;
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
        let project = project(repository, &request, None).await?;
        if let Ok(found) = self.assess(self.name_for(&request)?, &project, settings).await? {
            return Ok(found);
        }
        // Another request may build it while this one waits for the lock.
        let (name, lock) = self.claim(&request, report).await?;
        match self.assess(name.clone(), &project, settings).await? {
            Ok(found) => return Ok(found),
            Err(reason) => report.note(format!("building {name} from {}: {reason}", project.recipe.origin)),
        }
        self.publish(&name, lock, &request.source, &project, settings, report).await?;
        self.assess(name, &project, settings).await?.map_err(|_| Error::Moved)
    }

    /// The current generation if it can serve `project`, and otherwise why it cannot.
    async fn assess(
        &self,
        name: Name,
        project: &Project,
        settings: &Settings,
    ) -> Result<Result<Found, String>> {
        let Some(image) = self.catalog.find_image(&name)? else {
            return Ok(Err("this is its first use".to_owned()));
        };
        let generation = image.generation(None)?.clone();
        if let Some(obstacle) = generation.snapshot.obstacle(&settings.platform) {
            return Ok(Err(obstacle));
        }
        if generation.plan.parse().ok().as_ref() != Some(&project.recipe.recipe) {
            return Ok(Err("the recipe changed".to_owned()));
        }
        if generation.inputs_digest != project.inputs_digest {
            return Ok(Err("the recipe's inputs changed".to_owned()));
        }
        let (repository, commit) = (Arc::clone(&project.repository), generation.commit.clone());
        Ok(match blocking(move || repository.changes_since(&commit)).await? {
            None => Err("its commit is no longer in the repository".to_owned()),
            changes => Ok(Found::new(image, generation, changes)),
        })
    }

    async fn open_project(
        &self,
        request: &BuildRequest,
        recipe: Option<RecipeText>,
        report: &Reporter,
    ) -> Result<Project> {
        project(self.open_repository(request, report).await?, request, recipe).await
    }

    pub(crate) async fn open_repository(
        &self,
        request: &BuildRequest,
        report: &Reporter,
    ) -> Result<Arc<Repository>> {
        if let Source::Url(_) = request.source {
            report.step(format!("Fetching {}", request.source));
        }
        let (request, mirrors) = (request.clone(), self.mirrors_dir());
        Ok(Arc::new(
            blocking(move || Repository::open(&request.source, request.reference.as_deref(), &mirrors))
                .await?,
        ))
    }

    /// Where repositories that have a URL are mirrored.
    pub fn mirrors_dir(&self) -> PathBuf {
        self.host.data_dir().join("cache/mirrors")
    }

    /// The image that `request` would build a generation of, if there is one yet.
    pub fn built_for(&self, request: &BuildRequest) -> Result<Option<Image>> {
        Ok(self.catalog.find_image(&self.name_for(request)?)?)
    }

    /// A default name that belongs to another source gets a suffix made from this one.
    fn name_for(&self, request: &BuildRequest) -> Result<Name> {
        let source = request.source.without_credentials();
        // `Some(None)` stands for a disk.
        let owner = |name: &Name| {
            Ok::<_, Error>(self.catalog.find(name)?.map(|record| match record {
                Record::Image(image) => Some(image.source),
                Record::Disk(_) => None,
            }))
        };
        let is_ours = |owner: &Option<Source>| owner.as_ref() == Some(&source);
        let name = match &request.name {
            Some(name) => name.clone(),
            None => {
                let plain: Name = source.default_name().parse()?;
                let digest = blake3::hash(source.to_string().as_bytes()).to_hex();
                let suffixed = format!("{plain}-{:.6}", digest.as_str()).parse()?;
                let taken = owner(&plain)?.is_some_and(|owner| !is_ours(&owner));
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
    async fn claim(&self, request: &BuildRequest, report: &Reporter) -> Result<(Name, NameLock)> {
        loop {
            let name = self.name_for(request)?;
            let lock = self.lock(&name, report).await;
            if self.name_for(request)? == name {
                return Ok((name, lock));
            }
        }
    }

    async fn lock(&self, name: &Name, report: &Reporter) -> NameLock {
        self.catalog.lock(name, || report.step(format!("Waiting for another build of {name}"))).await
    }

    /// Builds the next generation and makes it current.
    async fn publish(
        &self,
        name: &Name,
        lock: NameLock,
        source: &Source,
        project: &Project,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Image> {
        let new =
            || Image { name: name.clone(), source: source.without_credentials(), generations: Vec::new() };
        let mut image = self.catalog.find_image(name)?.unwrap_or_else(new);
        let previous = image.generations.last().cloned();
        let number = previous.as_ref().map_or(1, |previous| previous.number + 1);

        let log = self.log_path(&name.clone().into());
        let report = report.logging_to(self.create_log(name)?);
        let policy = settings.policy_for(&image.source, &project.recipe.recipe);
        let built = build(&self.host, project, number, &policy, settings, &report).await;
        let (generation, pins) = built.inspect_err(|error| report.log(&format!("error: {error}")))?;
        let snapshot = generation.snapshot.clone();
        image.generations.push(generation);
        let (catalog, published) = (Arc::clone(&self.catalog), Record::Image(image.clone()));
        // These go along, since the publishing goes on even if this future is dropped.
        let _held = blocking(move || catalog.publish(&published, &lock).map(|()| (lock, pins))).await?;

        let reference = Reference { name: name.clone(), generation: Some(number) };
        report.log(&format!("==> Published {reference}"));
        tracing::info!("published {reference}");
        _ = fs::hard_link(log, self.log_path(&reference));
        if let Some(previous) = previous {
            previous.snapshot.evict(self.host.store(), Some(&snapshot))?;
        }
        Ok(image)
    }

    fn create_log(&self, name: &Name) -> Result<File> {
        let path = self.log_path(&name.clone().into());
        // The old file is also the previous generation's log, so it is unlinked, not emptied.
        _ = fs::remove_file(&path);
        let created = fs::create_dir_all(self.log_directory(name)).and_then(|()| File::create(&path));
        Ok(created.map_err(rewarm_machine::Error::file(&path))?)
    }

    fn log_directory(&self, name: &Name) -> PathBuf {
        self.host.data_dir().join("logs/images").join(name.to_string())
    }

    fn log_path(&self, image: &Reference) -> PathBuf {
        let stem = image.generation.map_or("latest".to_owned(), |number| number.to_string());
        self.log_directory(&image.name).join(format!("{stem}.log"))
    }
}

async fn project(
    repository: Arc<Repository>,
    request: &BuildRequest,
    recipe: Option<RecipeText>,
) -> Result<Project> {
    let BuildRequest { reference, recipe: file, .. } = request.clone();
    blocking(move || {
        let recipe = recipe.map_or_else(|| repository.recipe(file.as_deref()), Ok)?;
        let inputs_digest = repository.inputs_digest(&recipe.recipe.build.inputs)?;
        Ok(Project { repository, reference, recipe, inputs_digest })
    })
    .await
}
