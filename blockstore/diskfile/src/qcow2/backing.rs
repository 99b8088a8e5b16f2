//! Which backing files an image may read. Its author chooses their names, and may be hostile.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::header::Backing;
use crate::error::{Error, Result};
use crate::sniff::{self, Kind};
use crate::source::Source;

const MAX_BACKING_FILES: usize = 255;

pub(super) enum Opened {
    Raw(Source),
    Qcow2(Source),
}

/// Follows a chain downwards.
pub(super) struct Follower {
    /// The top image's folder, with symbolic links resolved. A stream has none.
    top_folder: Option<PathBuf>,
    /// What the next name is relative to. As in QEMU, it is the folder in which the last image was named,
    /// even if that name was a symbolic link.
    folder: Option<PathBuf>,
    allow_outside: bool,
    seen: Vec<PathBuf>,
}

impl Follower {
    pub(super) fn new(top: Option<&Path>, allow_outside: bool) -> io::Result<Self> {
        let folder = top.map(folder_of).transpose()?;
        Ok(Self { top_folder: folder.clone(), folder, allow_outside, seen: Vec::new() })
    }

    /// Opens the backing file of `image`, which is the last one that was opened.
    pub(super) fn follow(&mut self, image: &Source, backing: &Backing) -> Result<Opened> {
        let Backing { name, format } = backing;
        let bad = |cause: &str| Error::BadBacking {
            file: image.name.clone(),
            backing: name.clone(),
            cause: cause.to_owned(),
        };
        let outside =
            |cause| Error::BackingOutside { file: image.name.clone(), backing: name.clone(), cause };
        let missing = |cause: io::Error| bad(&format!("cannot be opened: {cause}"));

        if name.as_os_str().as_bytes().iter().find(|byte| b":/".contains(byte)) == Some(&b':') {
            return Err(bad("names a protocol; only files are followed"));
        }
        if self.seen.len() == MAX_BACKING_FILES {
            return Err(bad(&format!("is past the limit of {MAX_BACKING_FILES} backing files")));
        }
        let path = match &self.folder {
            Some(folder) => folder.join(name),
            None if name.is_absolute() => name.clone(),
            None => return Err(bad("cannot be found from a stream; import the image by its path")),
        };
        let real = fs::canonicalize(&path);
        // A name that leads out gets the same answer whether or not anything is there.
        if !self.allow_outside && !self.is_inside(real.as_deref().unwrap_or(&path)) {
            return Err(outside("is outside the folder of the image to import"));
        }
        if !self.allow_outside && real.as_deref().is_ok_and(|real| self.is_hidden(real)) {
            return Err(outside("is a hidden file, or in a hidden folder"));
        }
        let real = real.map_err(missing)?;
        if self.seen.contains(&real) {
            return Err(bad("makes a loop"));
        }
        let source = Source::open(&real)?;
        if !self.allow_outside && !source.file.metadata().map_err(missing)?.is_file() {
            return Err(outside("is a device"));
        }
        self.folder = Some(folder_of(&path).map_err(missing)?);
        self.seen.push(real);

        let kind = match format.as_deref() {
            Some("raw" | "file" | "host_device") => Kind::Raw,
            Some("qcow2") => Kind::Qcow2,
            Some(other) => return Err(bad(&format!("has the format {other:?}; {FLATTEN}"))),
            None => sniff::by_head(&source.head()?),
        };
        match kind {
            Kind::Raw
                if !self.allow_outside
                    && !source.file.metadata().map_err(missing)?.len().is_multiple_of(512) =>
            {
                Err(outside("is not a whole number of sectors, as a disk would be"))
            }
            Kind::Raw => Ok(Opened::Raw(source)),
            Kind::Qcow2 => Ok(Opened::Qcow2(source)),
            Kind::Foreign(foreign) => Err(bad(&format!("is {}; {FLATTEN}", foreign.name))),
        }
    }

    fn is_inside(&self, path: &Path) -> bool {
        self.top_folder.as_ref().is_some_and(|folder| path.starts_with(folder))
            && path.components().all(|component| component != Component::ParentDir)
    }

    /// Keys and settings lie in hidden files and folders, and an image may have been saved beside those.
    fn is_hidden(&self, path: &Path) -> bool {
        let within = self.top_folder.as_ref().and_then(|folder| path.strip_prefix(folder).ok());
        within.is_some_and(|path| path.iter().any(|part| part.as_bytes().starts_with(b".")))
    }
}

const FLATTEN: &str = "make one file of the chain with `qemu-img convert`";

fn folder_of(file: &Path) -> io::Result<PathBuf> {
    let mut folder = std::path::absolute(file)?;
    folder.pop();
    fs::canonicalize(folder)
}
