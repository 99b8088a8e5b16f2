//! Reporting the changes in a folder.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};
use rewarm_guest::protocol::{Change, FileReply};

use super::Replies;
use crate::Context;

const CHANGES: [(Flags, Change); 6] = [
    (Flags::IN_CREATE, Change::Created),
    (Flags::IN_MOVED_TO, Change::Created),
    (Flags::IN_MODIFY, Change::Written),
    (Flags::IN_DELETE, Change::Removed),
    (Flags::IN_MOVED_FROM, Change::Renamed),
    (Flags::IN_ATTRIB, Change::Attributes),
];

struct Watcher<'a> {
    root: &'a Path,
    recursive: bool,
    inotify: Inotify,
    /// Relative to `root`.
    folders: HashMap<WatchDescriptor, PathBuf>,
}

/// Ends once the folder is gone.
pub(super) fn watch(root: &Path, recursive: bool, replies: &mut Replies) -> io::Result<()> {
    let inotify = Inotify::init(InitFlags::IN_CLOEXEC)?;
    let mut watcher = Watcher { root, recursive, inotify, folders: HashMap::new() };
    watcher.add(Path::new(""), &mut Vec::new()).context(root.display())?;
    replies.entry(root)?;
    while !watcher.folders.is_empty() {
        replies.output.flush()?;
        for (change, path) in watcher.next()? {
            replies.send(&FileReply::Changed(change, path.to_string_lossy().into_owned()))?;
        }
    }
    Ok(())
}

impl Watcher<'_> {
    /// What is in a new folder may have been made before it was watched, so that is `found`.
    fn add(&mut self, folder: &Path, found: &mut Vec<(Change, PathBuf)>) -> io::Result<()> {
        let flags = CHANGES.iter().fold(Flags::IN_ONLYDIR, |all, (flag, _)| all | *flag);
        let absolute = self.root.join(folder);
        self.folders.insert(self.inotify.add_watch(&absolute, flags)?, folder.to_owned());
        if self.recursive {
            for entry in fs::read_dir(absolute)?.flatten() {
                let path = folder.join(entry.file_name());
                found.push((Change::Created, path.clone()));
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    self.add_if_possible(&path, found)?;
                }
            }
        }
        Ok(())
    }

    fn add_if_possible(&mut self, folder: &Path, found: &mut Vec<(Change, PathBuf)>) -> io::Result<()> {
        self.add(folder, found).or_else(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied => Ok(()),
            _ => Err(error),
        })
    }

    fn next(&mut self) -> io::Result<Vec<(Change, PathBuf)>> {
        let mut changes = Vec::new();
        for event in self.inotify.read_events()? {
            if event.mask.contains(Flags::IN_Q_OVERFLOW) {
                return Err(io::Error::other("the changes came faster than they were read"));
            } else if event.mask.contains(Flags::IN_IGNORED) {
                self.folders.remove(&event.wd);
            }
            let Some((folder, name)) = self.folders.get(&event.wd).zip(event.name) else { continue };
            let path = folder.join(name);
            let happened = CHANGES.iter().filter(|(flag, _)| event.mask.contains(*flag));
            changes.extend(happened.map(|(_, change)| (*change, path.clone())));
            if self.recursive && event.mask.contains(Flags::IN_ISDIR) {
                if event.mask.intersects(Flags::IN_CREATE | Flags::IN_MOVED_TO) {
                    self.add_if_possible(&path, &mut changes)?;
                } else if event.mask.contains(Flags::IN_MOVED_FROM) {
                    for (descriptor, _) in self.folders.extract_if(|_, folder| folder.starts_with(&path)) {
                        _ = self.inotify.rm_watch(descriptor);
                    }
                }
            }
        }
        Ok(changes)
    }
}
