//! Writes files, from a disk or from git, as a tar stream.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use tar::{Builder, EntryType, Header};

use super::large_files::{LargeFiles, MAX_POINTER_BYTES};
use crate::error::{Error, IoContext, Result};
use crate::git::Objects;

/// A committed file or symbolic link.
#[derive(Clone, Debug)]
pub(super) struct Blob {
    mode: u32,
    id: String,
}

impl Blob {
    const LINK: u32 = 0o120_000;

    /// Returns `None` for the mode of a submodule, or of no file at all.
    pub(super) fn new(mode: &str, id: &str) -> Option<Self> {
        let mode = u32::from_str_radix(mode, 8).ok()?;
        matches!(mode & 0o170_000, 0o100_000 | Self::LINK).then(|| Self { mode, id: id.to_owned() })
    }
}

/// Every entry belongs to root and is dated now, so that build tools see it as newer than what they made before.
pub(super) struct Archive<'a> {
    builder: Builder<&'a mut dyn Write>,
    now_seconds: u64,
}

impl<'a> Archive<'a> {
    pub(super) fn new(out: &'a mut dyn Write) -> Self {
        Self { builder: Builder::new(out), now_seconds: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() }
    }

    /// Adds the file, link or folder at `path`. `mode` is given its permissions and returns those to record.
    pub(super) fn add_path(&mut self, name: &Path, path: &Path, mode: fn(u32) -> u32) -> Result<()> {
        let metadata = path.symlink_metadata().cannot("read", path)?;
        let mode = mode(metadata.mode() & 0o777);
        if metadata.is_symlink() {
            self.add_link(name, &fs::read_link(path).cannot("read", path)?)
        } else if metadata.is_dir() {
            self.add_folder(name, mode)
        } else {
            self.add_file(name, mode, metadata.len(), &mut File::open(path).cannot("read", path)?)
        }
    }

    pub(super) fn add_folder(&mut self, name: &Path, mode: u32) -> Result<()> {
        let mut header = self.header(EntryType::Directory, mode, 0);
        self.builder.append_data(&mut header, name, io::empty()).map_err(Error::Send)
    }

    /// Adds a file, a link or a folder of another stream, with only its permissions and its content.
    pub(super) fn add_entry(&mut self, name: &Path, entry: &mut tar::Entry<'_, impl Read>) -> Result<()> {
        let mode = entry.header().mode().cannot("read", name)? & 0o777;
        match entry.header().entry_type() {
            EntryType::Directory => self.add_folder(name, mode),
            EntryType::Symlink => {
                self.add_link(name, &entry.link_name().cannot("read", name)?.unwrap_or_default())
            }
            _ => self.add_file(name, mode, entry.size(), entry),
        }
    }

    pub(super) fn add_blob(
        &mut self,
        name: &Path,
        blob: &Blob,
        objects: &mut Objects,
        large: &mut LargeFiles<'_>,
    ) -> Result<()> {
        let added = objects.read(&blob.id, "blob", |size, content| {
            if blob.mode == Blob::LINK {
                let mut target = Vec::new();
                content.read_to_end(&mut target).cannot("read", name)?;
                self.add_link(name, Path::new(OsStr::from_bytes(&target)))
            } else if size > MAX_POINTER_BYTES {
                self.add_file(name, git_mode(blob.mode), size, content)
            } else {
                let mut bytes = Vec::new();
                content.read_to_end(&mut bytes).cannot("read", name)?;
                let Some(path) = large.content(name, &bytes)? else {
                    return self.add_file(name, git_mode(blob.mode), size, &mut &*bytes);
                };
                let mut file = File::open(&path).cannot("read", &path)?;
                self.add_file(
                    name,
                    git_mode(blob.mode),
                    file.metadata().cannot("read", &path)?.len(),
                    &mut file,
                )
            }
        })?;
        added.ok_or(io::ErrorKind::NotFound.into()).cannot("read git's copy of", name)
    }

    pub(super) fn add_file(
        &mut self,
        name: &Path,
        mode: u32,
        size: u64,
        content: &mut dyn Read,
    ) -> Result<()> {
        let mut header = self.header(EntryType::Regular, mode, size);
        let mut content = content.take(size);
        self.builder.append_data(&mut header, name, &mut content).cannot("send", name)?;
        if content.limit() > 0 {
            return Err(io::Error::other("it shrank while it was being read; try again"))
                .cannot("send", name);
        }
        Ok(())
    }

    fn add_link(&mut self, name: &Path, target: &Path) -> Result<()> {
        let mut header = self.header(EntryType::Symlink, 0o777, 0);
        // `append_link` tidies a target that fits the header, which git would see as an edit.
        match header.set_link_name_literal(target.as_os_str().as_bytes()) {
            Ok(()) => self.builder.append_data(&mut header, name, io::empty()),
            Err(_) => self.builder.append_link(&mut header, name, target),
        }
        .map_err(Error::Send)
    }

    fn header(&self, kind: EntryType, mode: u32, size: u64) -> Header {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(self.now_seconds);
        header
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.builder.finish().map_err(Error::Send)
    }
}

/// The permissions that git gives a file under the usual umask.
pub(super) fn git_mode(mode: u32) -> u32 {
    if mode & 0o100 == 0 { 0o644 } else { 0o755 }
}
