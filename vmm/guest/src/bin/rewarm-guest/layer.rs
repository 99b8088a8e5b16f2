//! Applies one layer of an OCI image to the root file system.
//!
//! The process is confined to that file system first, so every path and link in a layer means what it would in a
//! container, and none leads to `/proc`, `/sys` or a device.

use std::collections::HashSet;
use std::ffi::{CString, OsStr};
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, makedev, mknod, umask, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{chdir, chroot};
use rewarm_guest::protocol::CHUNK_BYTES;
use tar::{Entry, EntryType};

use crate::Context;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
const ATTRIBUTE: &[u8] = b"SCHILY.xattr.";

/// Reads the layer from standard input.
pub(crate) fn apply() -> io::Result<()> {
    crate::disk::grow()?;
    confine().context("leaving the other file systems behind")?;
    umask(Mode::from_bits_truncate(0o022));
    let mut archive = tar::Archive::new(BufReader::with_capacity(CHUNK_BYTES, io::stdin().lock()));
    let mut layer = Layer::default();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let name = from_root(&entry.path()?);
        layer.add(&name, &mut entry).context(name.display())?;
    }
    // A later entry may have taken a folder's place.
    layer.folder_times.iter().for_each(|(path, time)| _ = set_time(path, *time));
    // The host checks the digest only at the end of the stream.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

/// A bind mount that is not recursive has nothing mounted in it.
fn confine() -> nix::Result<()> {
    // SAFETY: `unshare` takes no pointer.
    Errno::result(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
    mount(Some("/"), "/run/lock", None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
    chroot("/run/lock")?;
    chdir("/")
}

#[derive(Default)]
struct Layer {
    /// What this layer has made, and the folders above that. A whiteout hides only what lower layers made.
    own: HashSet<PathBuf>,
    /// Set last, since each entry changes its folder's.
    folder_times: Vec<(PathBuf, u64)>,
}

impl Layer {
    fn add(&mut self, name: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let last = name.file_name().unwrap_or_default().as_bytes();
        let parent = name.parent().unwrap_or(name);
        if let Some(hidden) = last.strip_prefix(WHITEOUT) {
            let Ok(folder) = parent.canonicalize() else { return Ok(()) };
            return match hidden {
                _ if last == OPAQUE => self.hide_within(&folder),
                b"" | b"." | b".." => Err(io::Error::other("this whiteout names no file")),
                _ => self.hide(&folder.join(OsStr::from_bytes(hidden))),
            };
        } else if entry.header().entry_type().is_pax_global_extensions() {
            return Ok(());
        }
        let path = make_folder(parent)?.join(OsStr::from_bytes(last)).components().collect::<PathBuf>();
        for made in path.ancestors() {
            if !self.own.insert(made.to_owned()) {
                break;
            }
        }
        let kind = entry.header().entry_type();
        create(&path, entry)?;
        if kind.is_hard_link() {
            return Ok(());
        }
        set_metadata(&path, entry)?;
        let time = entry.header().mtime()?;
        if kind.is_dir() {
            self.folder_times.push((path, time));
            return Ok(());
        }
        set_time(&path, time)
    }

    fn hide(&self, path: &Path) -> io::Result<()> {
        if !self.own.contains(path) {
            return remove(path);
        }
        if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            self.hide_within(path)
        } else {
            Ok(())
        }
    }

    fn hide_within(&self, folder: &Path) -> io::Result<()> {
        fs::read_dir(folder)?.try_for_each(|entry| self.hide(&entry?.path()))
    }
}

/// `..` at the root stays there.
fn from_root(name: &Path) -> PathBuf {
    let mut path = PathBuf::from("/");
    for component in name.components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => _ = path.pop(),
            _ => {}
        }
    }
    path
}

/// Returns where `path` leads, having made what is missing, even behind a link.
fn make_folder(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == ErrorKind::NotFound => {
            let parent = make_folder(parent)?;
            let path = parent.join(name);
            match fs::read_link(&path) {
                Ok(target) => make_folder(&from_root(&parent.join(target))),
                Err(_) => fs::create_dir(&path).map(|()| path),
            }
        }
        (found, _) => found,
    }
}

/// The guest init's mount points cannot be removed, and every guest needs them.
fn remove(path: &Path) -> io::Result<()> {
    match crate::tools::delete(path) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(()),
        result => result,
    }
}

fn create(path: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
    let kind = entry.header().entry_type();
    match path.symlink_metadata() {
        Ok(present) if present.is_dir() && kind.is_dir() => return Ok(()),
        // Replacing a file, and not writing to it, leaves its other hard links as they were.
        Ok(_) => remove(path)?,
        Err(_) => {}
    }
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    let node = |kind, device| Ok(mknod(path, kind, Mode::empty(), device)?);
    let device = || {
        let (major, minor) = (entry.header().device_major()?, entry.header().device_minor()?);
        io::Result::Ok(makedev(major.unwrap_or(0).into(), minor.unwrap_or(0).into()))
    };
    match kind {
        EntryType::Directory => fs::create_dir(path),
        EntryType::Symlink => symlink(target, path),
        EntryType::Link => fs::hard_link(from_root(&target), path),
        EntryType::Char => node(SFlag::S_IFCHR, device()?),
        EntryType::Block => node(SFlag::S_IFBLK, device()?),
        EntryType::Fifo => node(SFlag::S_IFIFO, 0),
        _ => io::copy(entry, &mut File::create_new(path)?).map(drop),
    }
}

/// A change of owner clears the setuid bit and the capabilities, so it comes first.
fn set_metadata(path: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
    let id = |id: u64| u32::try_from(id).map(Some).map_err(io::Error::other);
    let header = entry.header();
    lchown(path, id(header.uid()?)?, id(header.gid()?)?)?;
    if !header.entry_type().is_symlink() {
        fs::set_permissions(path, Permissions::from_mode(header.mode()? & 0o7777))?;
    }
    for extension in entry.pax_extensions()?.into_iter().flatten() {
        let extension = extension?;
        if let Some(name) = extension.key_bytes().strip_prefix(ATTRIBUTE) {
            set_attribute(path, name, extension.value_bytes())?;
        }
    }
    Ok(())
}

/// Images made on macOS have attributes of kinds that Linux lacks.
fn set_attribute(path: &Path, name: &[u8], value: &[u8]) -> io::Result<()> {
    let (path, name) = (CString::new(path.as_os_str().as_bytes())?, CString::new(name)?);
    // SAFETY: both strings end in NUL, and `value` has the given length.
    let status =
        unsafe { libc::lsetxattr(path.as_ptr(), name.as_ptr(), value.as_ptr().cast(), value.len(), 0) };
    match Errno::result(status) {
        Ok(_) | Err(Errno::EOPNOTSUPP) => Ok(()),
        Err(error) => Err(error).context(name.to_string_lossy()),
    }
}

fn set_time(path: &Path, seconds: u64) -> io::Result<()> {
    let time = TimeSpec::new(seconds.try_into().unwrap_or(0), 0);
    Ok(utimensat(AT_FDCWD, path, &time, &time, UtimensatFlags::NoFollowSymlink)?)
}
