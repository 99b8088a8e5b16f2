//! Where `disk serve` keeps its overlays: `overlays/NAME.RANDOM/overlay/`.
//!
//! The serving process holds an `flock` on the outer directory. One that nobody holds was left by a crash,
//! and is a root until it is served again or discarded.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rewarm_api::SlotId;
use rewarm_blockstore::{Overlay, OverlayInfo};
use rewarm_types::{Name, Reference};

use crate::{Error, Result};

const DIRECTORY: &str = "overlays";
const OVERLAY: &str = "overlay";

/// The right to find and make slots. Only one process has it at a time.
pub struct Slots {
    data_dir: PathBuf,
    directory: File,
}

/// A directory for an overlay, which this process holds.
pub struct Slot {
    id: SlotId,
    directory: PathBuf,
    _lock: File,
}

/// The flushed changes of a server that ended without storing them.
pub struct Leftover {
    /// Where they are.
    pub slot: Slot,
    /// What they are, or why that cannot be read.
    pub overlay: Result<OverlayInfo>,
}

impl Slots {
    /// Waits for its turn, which others keep only for a moment.
    pub fn lock(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(DIRECTORY);
        let open = || -> io::Result<File> {
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            let directory = File::open(&path)?;
            directory.lock()?;
            Ok(directory)
        };
        Ok(Self { data_dir: data_dir.to_owned(), directory: open().map_err(failed(&path))? })
    }

    /// Takes what crashes have left of the disks that are `wanted`, newest last, and deletes the slots among
    /// those that hold no changes.
    pub fn leftovers(&self, wanted: impl Fn(&Reference) -> bool) -> Result<Vec<Leftover>> {
        let mut leftovers = Vec::new();
        for id in list_slots(&self.data_dir)?.into_iter().filter(|id| wanted(&id.disk)) {
            let Some(slot) = self.take(id)? else { continue };
            match Overlay::inspect(&slot.overlay_dir()).map_err(Error::from).transpose() {
                None | Some(Ok(OverlayInfo { changed_bytes: 0, .. })) => slot.delete()?,
                Some(overlay) => leftovers.push(Leftover { slot, overlay }),
            }
        }
        leftovers.sort_by_key(|leftover| {
            fs::metadata(&leftover.slot.directory).and_then(|file| file.modified()).ok()
        });
        Ok(leftovers)
    }

    /// [`Self::leftovers`] of one name. Where no disk was ever served, this writes nothing.
    pub fn existing_leftovers(data_dir: &Path, name: &Name) -> Result<Vec<Leftover>> {
        if list_slots(data_dir)?.is_empty() {
            return Ok(Vec::new());
        }
        Self::lock(data_dir)?.leftovers(|served| served.name == *name)
    }

    /// Makes an empty slot, durably.
    pub fn create(&self, disk: &Reference) -> Result<Slot> {
        let id = SlotId { disk: disk.clone(), random: rand::random() };
        let directory = directory_of(&id, &self.data_dir);
        let create = || -> io::Result<File> {
            fs::create_dir(&directory)?;
            self.directory.sync_all()?;
            File::open(&self.data_dir)?.sync_all()?;
            let lock = File::open(&directory)?;
            lock.lock()?;
            Ok(lock)
        };
        let lock = create().map_err(failed(&directory))?;
        Ok(Slot { id, directory, _lock: lock })
    }

    /// `None` if its server is running, or has just deleted it.
    fn take(&self, id: SlotId) -> Result<Option<Slot>> {
        let directory = directory_of(&id, &self.data_dir);
        let lock = match File::open(&directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            lock => lock.map_err(failed(&directory))?,
        };
        match lock.try_lock() {
            Ok(()) => Ok(directory.exists().then_some(Slot { id, directory, _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(failed(&directory)(cause)),
        }
    }
}

impl Slot {
    /// Its name.
    pub fn id(&self) -> &SlotId {
        &self.id
    }

    /// Where its overlay is, or goes.
    pub fn overlay_dir(&self) -> PathBuf {
        self.directory.join(OVERLAY)
    }

    /// Deletes it and its overlay.
    pub fn delete(self) -> Result<()> {
        // Half of an overlay would look like a damaged one, so it first stops being one.
        let doomed = self.directory.join("deleted");
        let delete = || {
            if self.overlay_dir().exists() {
                fs::rename(self.overlay_dir(), doomed)?;
                File::open(&self.directory)?.sync_all()?;
            }
            fs::remove_dir_all(&self.directory)
        };
        delete().map_err(failed(&self.directory))
    }
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |cause| rewarm_machine::Error::file(path)(cause).into()
}

pub(crate) fn overlay_of(id: &SlotId, data_dir: &Path) -> PathBuf {
    directory_of(id, data_dir).join(OVERLAY)
}

fn directory_of(id: &SlotId, data_dir: &Path) -> PathBuf {
    data_dir.join(DIRECTORY).join(id.to_string())
}

/// Every slot in a data directory, whether it is in use or not.
pub(crate) fn list_slots(data_dir: &Path) -> Result<Vec<SlotId>> {
    let directory = data_dir.join(DIRECTORY);
    let files = match fs::read_dir(&directory).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        files => files.map_err(failed(&directory))?,
    };
    Ok(files.iter().filter_map(|file| file.file_name().into_string().ok()?.try_into().ok()).collect())
}
