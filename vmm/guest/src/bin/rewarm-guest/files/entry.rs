//! Describing a file.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use rewarm_guest::protocol::FileEntry;

/// The names of users and groups, by their numbers.
pub(super) struct Accounts([HashMap<u32, String>; 2]);

impl Accounts {
    pub(super) fn read() -> Self {
        Self(["/etc/passwd", "/etc/group"].map(|path| {
            let text = fs::read_to_string(path).unwrap_or_default();
            let named = |fields: Vec<&str>| Some((fields.get(2)?.parse().ok()?, fields[0].to_owned()));
            crate::spawn::records(&text).filter_map(named).collect()
        }))
    }

    pub(super) fn describe(&self, path: &Path) -> io::Result<FileEntry> {
        let own = fs::symlink_metadata(path)?;
        let link = own.is_symlink().then(|| fs::read_link(path)).transpose()?;
        let target = link.as_ref().and_then(|_| fs::metadata(path).ok()).unwrap_or_else(|| own.clone());
        let name = |table: usize, id: u32| self.0[table].get(&id).cloned().unwrap_or_else(|| id.to_string());
        let modified = own.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Ok(FileEntry {
            path: path.to_string_lossy().into_owned(),
            is_folder: target.is_dir(),
            size: own.len(),
            mode: target.mode() & 0o7777,
            owner: name(0, own.uid()),
            group: name(1, own.gid()),
            modified_unix_ms: modified.as_millis().try_into().unwrap_or(u64::MAX),
            link: link.map(|link| link.to_string_lossy().into_owned()),
        })
    }
}
