//! Reading a tree that a hostile guest may have written.
//!
//! Each entry is one plain name in a folder that an earlier entry made or found to be a real folder.
//! Nothing takes a folder's place, and no link is followed. So no entry lands outside the target.

use std::cell::Cell;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use tar::{Archive, Entry, EntryType};

use super::{Limited, about};

/// Makes a file with no name in the folder that is opened. On other systems that opening fails, and the file gets a name.
#[cfg(target_os = "linux")]
const NAMELESS: i32 = libc::O_TMPFILE;
#[cfg(not(target_os = "linux"))]
const NAMELESS: i32 = 0;

/// What may come between two files' contents. `tar` reads long names into memory, whatever their size.
const MAX_HEADER_BYTES: u64 = 64 * 1024;

/// A folder whose entries are still coming.
struct Folder {
    name: PathBuf,
    path: PathBuf,
    /// Set last, since it may forbid writing. A folder that was there keeps its own.
    mode: Option<u32>,
}

/// Puts one tree at `target`, whatever the tree calls itself. Folders are merged, and each file replaces
/// the old one only once it is whole.
pub fn unpack(input: impl Read, target: &Path) -> io::Result<()> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = Archive::new(Limited { input, allowance: &allowance });
    let mut open: Vec<Folder> = Vec::new();
    let mut is_first = true;
    for entry in archive.entries()? {
        let mut entry = entry.map_err(|error| refusal(error.to_string().escape_debug()))?;
        let name = entry.path()?.into_owned();
        let path = if is_first { target.to_owned() } else { place(&name, &mut open)? };
        let mode = entry.header().mode().map_err(|_| refusal("a mode is not a number"))? & 0o777;
        allowance.set(u64::MAX);
        match entry.header().entry_type() {
            EntryType::Directory => {
                // A trailing slash would make the kernel follow a link.
                let path: PathBuf = path.components().collect();
                let made = make_folder(&path, mode).map_err(about(&path))?;
                open.push(Folder { name, path, mode: made.then_some(mode) });
            }
            EntryType::Regular => write_file(&mut entry, &path, mode, is_first).map_err(about(&path))?,
            EntryType::Symlink if !is_first => write_link(&entry, &path).map_err(about(&path))?,
            _ => return Err(about(&name)(refusal("it is neither a file nor a folder"))),
        }
        allowance.set(MAX_HEADER_BYTES);
        is_first = false;
    }
    if is_first {
        return Err(refusal("it is empty"));
    }
    open.iter().rev().try_for_each(Folder::close)
}

/// Where an entry after the first goes. Closes the folders that it comes after.
fn place(name: &Path, open: &mut Vec<Folder>) -> io::Result<PathBuf> {
    let mut parts = name.components();
    if let Some(Component::Normal(last)) = parts.next_back() {
        while let Some(folder) = open.last() {
            if folder.name == parts.as_path() {
                return Ok(folder.path.join(last));
            }
            folder.close()?;
            open.pop();
        }
    }
    Err(about(name)(refusal("it lies outside the folder that is being copied")))
}

impl Folder {
    fn close(&self) -> io::Result<()> {
        let Some(mode) = self.mode else { return Ok(()) };
        fs::set_permissions(&self.path, Permissions::from_mode(mode)).map_err(about(&self.path))
    }
}

/// Returns false if the folder was there.
fn make_folder(path: &Path, mode: u32) -> io::Result<bool> {
    match DirBuilder::new().mode(mode | 0o700).create(path) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        Err(_) if path.symlink_metadata()?.is_dir() => Ok(false),
        Err(_) => Err(io::Error::other("a folder cannot replace a file or a link")),
    }
}

fn write_file(entry: &mut Entry<'_, impl Read>, path: &Path, mode: u32, is_target: bool) -> io::Result<()> {
    if path.as_os_str().as_bytes().ends_with(b"/") {
        return Err(io::Error::other("there is no such folder"));
    }
    let old = replaceable(path)?;
    if is_target && old.as_ref().is_some_and(fs::Metadata::is_symlink) {
        return Err(io::Error::other("it is a link, which a copy does not write through"));
    }
    replace(path, |aside| {
        // A file without a name leaves nothing behind if this process is killed.
        let mut options = File::options();
        options.write(true).mode(0o600);
        let nameless = options.clone().custom_flags(NAMELESS).open(aside.with_file_name("."));
        let needs_name = nameless.is_ok();
        let file = nameless.or_else(|_| options.create_new(true).open(aside))?;

        let mut writer = BufWriter::with_capacity(256 * 1024, &file);
        if io::copy(entry, &mut writer)? != entry.size() {
            return Err(refusal("it ends in the middle of this file"));
        }
        writer.flush()?;
        if let Some(old) = old.filter(fs::Metadata::is_file) {
            // Only root may give a file away.
            _ = fchown(&file, Some(old.uid()), Some(old.gid()));
        }
        file.set_permissions(Permissions::from_mode(mode))?;
        if needs_name {
            let source = format!("/proc/self/fd/{}", file.as_raw_fd());
            nix::unistd::linkat(AT_FDCWD, &*source, AT_FDCWD, aside, AtFlags::AT_SYMLINK_FOLLOW)?;
        }
        Ok(())
    })
}

fn write_link(entry: &Entry<'_, impl Read>, path: &Path) -> io::Result<()> {
    let content = entry.link_name()?.ok_or_else(|| refusal("a link is empty"))?;
    replaceable(path)?;
    replace(path, |aside| symlink(&content, aside))
}

/// The file or link at `path`, if there is one. Anything else is an error.
fn replaceable(path: &Path) -> io::Result<Option<fs::Metadata>> {
    match path.symlink_metadata() {
        Ok(old) if old.is_file() || old.is_symlink() => Ok(Some(old)),
        Ok(old) if old.is_dir() => Err(io::Error::other("a file cannot replace a folder")),
        Ok(_) => Err(io::Error::other("a file cannot replace a device, a pipe or a socket")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let aside = path.with_file_name(format!(".rewarm-{}.part", std::process::id()));
    make(&aside).and_then(|()| fs::rename(&aside, path)).inspect_err(|_| _ = fs::remove_file(&aside))
}

fn refusal(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the archive is refused: {cause}"))
}
