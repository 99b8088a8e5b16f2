//! Getting the VM ready while the model is already at work. It can be read before it can be changed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rewarm_imagebuilder::{CHECKOUT, Error as ImageError, Target};
use rewarm_machine::blocking;
use rewarm_project::Repository;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::revive::Revived;
use super::{Committed, Vm, Work};
use crate::log::Start;
use crate::{Entry, Error, Result, knowledge};

const STARTED_ANEW: &str =
    "The VM is gone and had no snapshot, so a new one was started. Changes that were not pushed are lost.";

/// A turn's VM. Dropping it gives up whatever is left to do.
pub(crate) struct Hands {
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
}

impl Hands {
    /// In the middle of a turn, the checkout is left as it is.
    pub(crate) fn prepare(work: &Arc<Work>, is_mid_turn: bool) -> Self {
        let (work, (sender, stage)) = (Arc::clone(work), watch::channel(Stage::Starting));
        let task = tokio::spawn(async move {
            let prepared = work.prepare(&sender, is_mid_turn).await;
            sender.send_replace(
                prepared.map_or_else(|error| Stage::Failed(error.to_string()), Stage::Writable),
            );
        });
        Self { stage, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) async fn readable(&self) -> Result<Arc<Vm>> {
        self.wait(|stage| !matches!(stage, Stage::Starting)).await
    }

    pub(crate) async fn writable(&self) -> Result<Arc<Vm>> {
        self.wait(|stage| matches!(stage, Stage::Writable(_) | Stage::Failed(_))).await
    }

    /// The VM, if it is writable already.
    pub(crate) fn if_ready(&self) -> Option<Arc<Vm>> {
        if let Stage::Writable(vm) = &*self.stage.borrow() { Some(Arc::clone(vm)) } else { None }
    }

    async fn wait(&self, is_far_enough: fn(&Stage) -> bool) -> Result<Arc<Vm>> {
        match self.stage.clone().wait_for(is_far_enough).await.as_deref() {
            Ok(Stage::Readable(vm) | Stage::Writable(vm)) => Ok(Arc::clone(vm)),
            Ok(Stage::Failed(reason)) => Err(Error::Unprepared(reason.clone())),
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
        let vm = match revived {
            Some(Revived { hold, loss }) => {
                self.news().notices.extend(loss);
                let vm = self.offer(hold, stage);
                self.give_secrets(&vm).await?;
                vm
            }
            None => {
                self.news().notices.extend(has_started.then(|| STARTED_ANEW.to_owned()));
                self.start(stage).await?
            }
        };
        let is_pushed = self.log.state().delivery.pushed.is_some();
        if is_pushed && !is_mid_turn {
            self.catch_up(&vm).await?;
        }
        self.follow(&vm, Vec::new()).await?;
        Ok(vm)
    }

    fn offer(&self, hold: rewarm_agent_runtime::Hold, stage: &watch::Sender<Stage>) -> Arc<Vm> {
        let vm = Arc::new(Vm::new(hold, Some(self.asked.author.clone())));
        stage.send_replace(Stage::Readable(Arc::clone(&vm)));
        vm
    }

    /// Leases a VM of the image, and moves its checkout to the repository's head.
    async fn start(&self, stage: &watch::Sender<Stage>) -> Result<Arc<Vm>> {
        let (images, settings, report) =
            (self.sessions.runtime.images(), &self.environment.settings, self.log.reporter());
        let lease = async |image| {
            let hold = self.sessions.lease(&self.log, Target::Image(image), &self.environment).await?;
            Ok::<_, Error>(self.offer(hold, stage))
        };
        let (image, repository, changes, vm) = match self.origin.image.clone() {
            Some(image) => {
                let image = images.find(Target::Image(image), settings, &report).await?.lineage.image;
                let built = images.get(&image.name)?.generation(image.generation)?.commit.clone();
                // With a reference, a path's working tree stays out.
                let fetch = self.fetch(self.origin.reference.clone().or_else(|| Some("HEAD".to_owned())));
                let (vm, repository) = tokio::join!(lease(image.clone()), fetch);
                let (vm, repository) = (vm?, whole(repository?)?);
                let compared = Arc::clone(&repository);
                (image, repository, blocking(move || compared.changes_since(&built)).await?, vm)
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
        let changes = changes.ok_or_else(gone)?;
        let taught = Arc::clone(&repository);
        let lessons = blocking(move || knowledge::of_repository(&taught)).await?;
        self.news().lessons.extend(lessons);

        let changed = changes.paths();
        vm.hold.bring_in(changes, &report).await?;
        self.give_secrets(&vm).await?;
        self.follow(&vm, changed.clone()).await?;
        let tree = vm.begin(&self.log.id.branch(), &changed).await?;
        let (commit, branch) = (repository.commit().to_owned(), repository.branch().map(str::to_owned));
        self.log.append(Entry::Ready(Start { image, commit, branch, tree })).await?;
        Ok(vm)
    }

    async fn give_secrets(&self, vm: &Vm) -> Result<()> {
        let secrets = self.sessions.secrets_of(&self.origin.source).await?.values;
        self.log.conceal(secrets.iter().map(|(name, value)| (&**name, &**value)));
        vm.hold.give_secrets(secrets);
        Ok(())
    }

    /// Brings in what people have pushed to the session's branch.
    async fn catch_up(&self, vm: &Vm) -> Result<()> {
        let repository = match self.fetch(None).await {
            Ok(repository) => repository,
            // Delivering fetches again, and cannot overwrite anything in any case.
            Err(error) => return self.log.note(error.to_string()).await,
        };
        if let Some(head) = self.remote_head(&repository).await?
            && let Some(Committed::Conflict(notice)) = self.merge(vm, &repository, &head).await?
        {
            self.news().notices.push(notice);
        }
        self.follow_merges(vm).await
    }

    pub(crate) async fn follow_merges(&self, vm: &Vm) -> Result<()> {
        let merged = vm.merged().await?;
        if !merged.is_empty() {
            self.follow(vm, merged).await?;
            vm.forget_merged().await?;
        }
        Ok(())
    }

    /// Runs the recipe's steps and restarts the services, if files or secrets have changed. A step that fails is the
    /// model's to look into, since that may be the very task.
    async fn follow(&self, vm: &Vm, changed: Vec<PathBuf>) -> Result<()> {
        let version = self.sessions.secrets_of(&self.origin.source).await?.version;
        let has_secrets = self.log.state().conversation.secrets == version;
        if changed.is_empty() && has_secrets {
            return Ok(());
        }
        match vm.hold.follow(&changed, &self.log.reporter()).await {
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
