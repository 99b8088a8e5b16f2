//! The images of paths on this host that have been found behind their commits, for the daemon to rebuild unasked.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;

use rewarm_machine::lock;
use rewarm_types::Name;
use tokio::sync::Notify;

use crate::project::Project;
use crate::{Image, Images, Settings};

#[derive(Default)]
pub(crate) struct Behind {
    waiting: Mutex<BTreeSet<Name>>,
    /// The commit that each was last noted for, so that one which does not build is tried once.
    noted_for: Mutex<HashMap<Name, String>>,
    has_waiting: Notify,
}

impl Images {
    /// An image that was built from another reference or recipe is left as it was asked for.
    pub(crate) fn note_if_behind(&self, image: &Image, project: &Project, settings: &Settings) {
        let commit = project.repository.commit();
        let is_behind = image.generations.last().is_some_and(|latest| {
            latest.commit != commit && latest.reference.is_none() && latest.recipe_file == project.recipe_file
        });
        if is_behind
            && settings.rules.follow_paths
            && matches!(project.source, rewarm_types::Source::Path(_))
            && project.reference.is_none()
            && lock(&self.behind.noted_for).insert(image.name.clone(), commit.to_owned()).as_deref()
                != Some(commit)
        {
            lock(&self.behind.waiting).insert(image.name.clone());
            self.behind.has_waiting.notify_one();
        }
    }

    /// Returns once an image may have been found behind its path.
    pub async fn wait_for_behind(&self) {
        self.behind.has_waiting.notified().await;
    }

    /// The images that have been found behind since this was last asked.
    pub fn take_behind(&self) -> BTreeSet<Name> {
        std::mem::take(&mut lock(&self.behind.waiting))
    }
}
