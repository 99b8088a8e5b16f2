//! Getting the VM ready while the model is already at work. It can be read before it can be changed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rewarm_images::{Builder, CHECKOUT, Error as ImageError, Settings, changes_for_tree, note_recipe};
use rewarm_machine::blocking;
use rewarm_project::{Repository, Upload};
use rewarm_types::image::Target;
use rewarm_types::session::{Entry, Start};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::revive::Revived;
use super::{Committed, Vm, Work, orientation};
use crate::sessions::UPLOAD_ARTIFACT;
use crate::{Error, Result, knowledge};

const STARTED_ANEW: &str =
    "The VM is gone and had no snapshot, so a new one was started. Changes that were not pushed are lost.";

/// A turn's VM. Dropping it gives up whatever is left to do.
pub(crate) struct TurnVm {
    stage: watch::Receiver<Stage>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
enum Stage {
    Starting,
    /// The checkout may be behind, and may be changing.
    Readable(Arc<Vm>),
    /// It is at the branch's head, and the services have been restarted.
    Writable(Arc<Vm>),
    Failed(String),
    /// It failed for a reason that will pass.
    HeldUp(String),
}

impl TurnVm {
    /// Starts getting the VM ready. In the middle of a turn, the checkout is left as it is.
    pub(crate) fn prepare(work: &Arc<Work>, is_mid_turn: bool) -> Self {
        let work = Arc::clone(work);
        let (sender, stage) = watch::channel(Stage::Starting);
        let task = tokio::spawn(async move {
            sender.send_replace(match work.prepare(&sender, is_mid_turn).await {
                Ok(vm) => Stage::Writable(vm),
                Err(error) if work.sessions.is_held_up_by(&error) => Stage::HeldUp(error.to_string()),
                Err(error) => Stage::Failed(error.to_string()),
            });
        });
        Self { stage, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) async fn readable(&self) -> Result<Arc<Vm>> {
        self.wait(|stage| !matches!(stage, Stage::Starting)).await
    }

    pub(crate) async fn writable(&self) -> Result<Arc<Vm>> {
        self.wait(|stage| !matches!(stage, Stage::Starting | Stage::Readable(_))).await
    }

    /// The VM, if it is writable already.
    pub(crate) fn if_ready(&self) -> Option<Arc<Vm>> {
        if let Stage::Writable(vm) = &*self.stage.borrow() { Some(Arc::clone(vm)) } else { None }
    }

    async fn wait(&self, is_far_enough: fn(&Stage) -> bool) -> Result<Arc<Vm>> {
        match self.stage.clone().wait_for(is_far_enough).await.as_deref() {
            Ok(Stage::Readable(vm) | Stage::Writable(vm)) => Ok(Arc::clone(vm)),
            Ok(Stage::Failed(reason)) => Err(Error::Unprepared(reason.clone())),
            Ok(Stage::HeldUp(reason)) => Err(Error::HeldUp(reason.clone())),
            _ => Err(Error::Unprepared("preparing the VM failed; the daemon's log says why".to_owned())),
        }
    }
}

impl Work {
    async fn prepare(&self, stage: &watch::Sender<Stage>, is_mid_turn: bool) -> Result<Arc<Vm>> {
        let (has_started, old_vm) = {
            let state = self.log.state();
            (state.start.is_some(), state.vm)
        };
        let revived = if has_started {
            self.sessions.revive(&self.log, &self.environment).await?
        } else {
            // Its checkout may be half way.
            self.sessions.remove_vm(old_vm).await.map(|()| None)?
        };
        let is_revived = revived.is_some();
        let vm = match revived {
            Some(Revived { workspace, loss }) => {
                self.news().notices.extend(loss);
                let vm = self.offer(workspace, stage);
                self.give_secrets(&vm).await?;
                vm
            }
            None => {
                self.news().notices.extend(has_started.then(|| STARTED_ANEW.to_owned()));
                self.start(stage).await?
            }
        };
        let delivery = self.log.state().delivery.clone();
        let has_branch = delivery.pushed.is_some() || delivery.pushing.is_some();
        if (is_revived || has_branch) && !is_mid_turn {
            self.catch_up(&vm, has_branch).await?;
        }
        self.follow(&vm, Vec::new()).await?;
        self.look_for_browser(&vm).await?;
        Ok(vm)
    }

    fn offer(&self, workspace: rewarm_leases::InUse, stage: &watch::Sender<Stage>) -> Arc<Vm> {
        let vm = Arc::new(Vm::new(workspace, Some(self.asked.author.clone())));
        stage.send_replace(Stage::Readable(Arc::clone(&vm)));
        vm
    }

    /// Leases a VM of the image, and moves its checkout to the repository's head.
    async fn start(&self, stage: &watch::Sender<Stage>) -> Result<Arc<Vm>> {
        let images = self.sessions.runtime.images();
        let report = self.log.reporter();
        let settings = &Settings { builder: self.builder().await, ..self.environment.settings.clone() };
        let lease = async |image| {
            let workspace = self.sessions.lease(&self.log, Target::Image(image), &self.environment).await?;
            Ok::<_, Error>(self.offer(workspace, stage))
        };
        let (image, repository, changes, vm) = match self.origin.image.clone() {
            Some(image) if let Some(upload) = self.upload().await? => {
                let image = images.find(Target::Image(image), settings, &report).await?.lineage.image;
                let record = images.get(&image.name)?;
                let built = record.generation(image.generation)?;
                let (vm, repository) =
                    tokio::join!(lease(image.clone()), self.fetch(Some(built.commit.clone())));
                let vm = vm?;
                let changes = changes_for_tree(&*repository?, &upload, built, settings).await?;
                note_recipe(&changes, &record, &report);
                (image, Arc::new(changes.repository().clone()), Some(changes), vm)
            }
            Some(image) => {
                let image = images.find(Target::Image(image), settings, &report).await?.lineage.image;
                let built = images.get(&image.name)?.generation(image.generation)?.clone();
                // With a reference, a path's working tree stays out.
                let fetch = self.fetch(self.origin.reference.clone().or_else(|| Some("HEAD".to_owned())));
                let (vm, repository) = tokio::join!(lease(image.clone()), fetch);
                let vm = vm?;
                let repository = whole(repository?)?;
                let rules = settings.builder.submodule_rules(&built.plan.approved);
                let compared = Repository::clone(&repository).with_submodule_rules(rules);
                (
                    image,
                    repository,
                    blocking(move || compared.changes_since(&built.commit, &built.git_digest)).await?,
                    vm,
                )
            }
            None => {
                let repository = whole(self.fetch(self.origin.reference.clone()).await?)?;
                let found = images
                    .find_repository(self.build_request(), Arc::clone(&repository), settings, &report)
                    .await?;
                (found.lineage.image.clone(), repository, found.changes, lease(found.lineage.image).await?)
            }
        };
        let gone = || {
            Error::Invalid(format!(
                "the commit of {image} is no longer in its repository; build the image again"
            ))
        };
        let changes = changes.ok_or_else(gone)?.for_session()?;
        let taught = Arc::clone(&repository);
        let recipe = vm.workspace.recipe().clone();
        let learn = move || {
            let machine = orientation::of_machine(&recipe, Some(&taught));
            knowledge::of_repository(&taught).map(|rest| [machine, rest].concat())
        };
        let lessons = blocking(learn).await?;
        self.news().lessons.extend(lessons);

        let changed = changes.paths();
        vm.workspace.bring_in(changes, &report).await?;
        self.give_secrets(&vm).await?;
        self.follow(&vm, changed.clone()).await?;
        let tree = vm.begin(&self.log.id.branch(), &changed).await?;
        let commit = repository.commit().to_owned();
        let mut branch = repository.branch().map(str::to_owned);
        let mut unpushed = None;
        if let Some(sent) = &self.origin.tree {
            branch = blocking(move || repository.branch_for(branch.as_deref())).await?;
            unpushed = Some(sent.head.clone()).filter(|head| *head != commit);
        }
        self.log.append(Entry::Ready(Start { image, commit, branch, tree, unpushed })).await?;
        Ok(vm)
    }

    /// The working tree that a client has started this session from, or its oldest ancestor.
    async fn upload(&self) -> Result<Option<Arc<Upload>>> {
        let Some(tree) = self.origin.tree.clone() else { return Ok(None) };
        let keeper = *self.origin.ancestors.last().unwrap_or(&self.log.id);
        let bytes = self.sessions.artifact(keeper, UPLOAD_ARTIFACT).await?;
        Ok(Some(Arc::new(blocking(|| Upload::new(tree, bytes)).await?)))
    }

    async fn give_secrets(&self, vm: &Vm) -> Result<()> {
        let secrets = self.sessions.secrets_for(&self.origin).await?.values;
        self.log.conceal(secrets.iter().map(|(name, value)| (&**name, &**value)));
        vm.workspace.give_secrets(secrets);
        Ok(())
    }

    /// Moves `origin/*` and the tags, and brings in what people have pushed to the session's branch, if it has one yet.
    async fn catch_up(&self, vm: &Vm, has_branch: bool) -> Result<()> {
        let Some(start) = self.log.state().start.clone() else { return Ok(()) };
        let repository = match self.fetch_base(&start).await {
            Ok(repository) => repository,
            // Delivering fetches again, and cannot overwrite anything in any case.
            Err(error) => return self.log.note(error.to_string()).await,
        };
        let reading = Arc::clone(&repository);
        if let Some(state) = blocking(move || reading.git_state()).await? {
            match vm
                .workspace
                .update_git(state.for_session().as_fetch(), &start.commit, &self.log.reporter())
                .await
            {
                Err(error @ (ImageError::Step { .. } | ImageError::Timeout { .. })) => {
                    self.news().notices.push(format!("origin's branches may be out of date: {error}"));
                }
                result => result?,
            }
        }
        if !has_branch {
            return Ok(());
        }
        self.settle_push(&repository).await?;
        let Some(head) = self.remote_head(&repository).await? else { return Ok(()) };
        if let Some(Committed::Conflict(notice)) = self.merge(vm, &repository, &head).await? {
            self.news().notices.push(notice);
        }
        self.follow_merges(vm, &repository, &head).await
    }

    /// Gives the checkout the large files and the submodules that came with `remote`, which git in the guest cannot
    /// fetch. If the host cannot either, the model is told.
    async fn fill_merged(&self, vm: &Vm, repository: &Repository, remote: &str) -> Result<()> {
        let start = self.log.state().start.as_ref().map(|start| start.commit.clone()).unwrap_or_default();
        let hollow = vm.hollow(remote, &start).await?;
        if hollow.is_empty() {
            return Ok(());
        }
        let rules = self.builder().await.submodule_rules(vm.workspace.approved());
        let repository = repository.clone().with_submodule_rules(rules);
        let remote = remote.to_owned();
        let paths: Vec<_> = hollow.iter().map(PathBuf::from).collect();
        let fetch = move || {
            let changes = repository.contents_at(&remote, &paths)?;
            // This fetches it all before anything in the guest is replaced.
            changes.write_tar(&mut std::io::sink()).map(|()| changes)
        };
        match blocking(fetch).await {
            Ok(changes) => {
                vm.workspace.bring_in(changes, &self.log.reporter()).await?;
                vm.note_submodules(&hollow).await?;
            }
            Err(error) => self
                .news()
                .notices
                .push(format!("What others pushed is merged, but not all of its content is here: {error}")),
        }
        Ok(())
    }

    /// The rights of a build for this turn, with its user's own token.
    async fn builder(&self) -> Builder {
        let mut builder = self.environment.settings.builder.clone();
        if let Builder::Confined(rights) = &mut builder {
            rights.token = self.sessions.token(&self.asked.user, &self.origin.source).await.ok().flatten();
        }
        builder
    }

    /// Brings the VM in line with what merges, the last of `remote`, have changed.
    pub(crate) async fn follow_merges(&self, vm: &Vm, repository: &Repository, remote: &str) -> Result<()> {
        let merged = vm.merged().await?;
        if !merged.is_empty() {
            self.fill_merged(vm, repository, remote).await?;
            self.follow(vm, merged).await?;
            vm.forget_merged().await?;
        }
        Ok(())
    }

    /// Runs the recipe's steps and restarts the services, if files or secrets have changed. A step that fails is the
    /// model's to look into, since that may be the very task.
    async fn follow(&self, vm: &Vm, changed: Vec<PathBuf>) -> Result<()> {
        let version = self.sessions.secrets_for(&self.origin).await?.version;
        let has_secrets = self.log.state().conversation.secrets == version;
        if changed.is_empty() && has_secrets {
            return Ok(());
        }
        match vm.workspace.follow(&changed, &self.log.reporter()).await {
            Err(
                error @ (ImageError::Step { .. } | ImageError::Service { .. } | ImageError::Timeout { .. }),
            ) => {
                self.news()
                    .notices
                    .push(format!("While the environment was being brought up to date, {error}"));
            }
            result => result?,
        }
        if !has_secrets {
            self.log.append(Entry::SecretsGiven { version }).await?;
        }
        self.news()
            .changed
            .extend(changed.iter().map(|path| Path::new(CHECKOUT).join(path).display().to_string()));
        Ok(())
    }
}

fn whole(repository: Arc<Repository>) -> Result<Arc<Repository>> {
    if repository.is_subfolder() {
        return Err(Error::Invalid(
            "a session makes commits, so it needs the root of a repository, not a folder in one".to_owned(),
        ));
    }
    Ok(repository)
}
