//! The file tools of [`Tool`], which run as commands of their own.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, BufRead, BufWriter, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rewarm_guest::protocol::Tool;

use crate::Context;

pub(crate) fn run(arguments: &[OsString]) -> io::Result<()> {
    match arguments {
        [tool] if tool == Tool::Unpack.name() => unpack(),
        [tool] if tool == Tool::Remove.name() => remove(),
        [tool, paths @ ..] if tool == Tool::Pack.name() => pack(paths),
        _ => Err(io::Error::other("this program is the first process of a rewarm VM")),
    }
}

fn unpack() -> io::Result<()> {
    let mut archive = tar::Archive::new(io::stdin().lock());
    // Build tools must see a file that was just brought in as newer than what they made from it.
    archive.set_preserve_mtime(false);
    for entry in archive.entries()? {
        let mut entry = entry?;
        // Without a folder's trailing slash, which would hide a file of that name.
        let path: PathBuf = entry.path()?.components().collect();
        let is_folder = entry.header().entry_type().is_dir();
        if fs::symlink_metadata(&path).is_ok_and(|present| present.is_dir() != is_folder) {
            delete(&path)?;
        }
        entry.unpack_in(".").context(path.display())?;
    }
    Ok(())
}

fn remove() -> io::Result<()> {
    for path in io::stdin().lock().split(0) {
        let path = path?;
        let path = Path::new(OsStr::from_bytes(&path));
        delete(path)?;
        _ = path.ancestors().skip(1).try_for_each(fs::remove_dir);
    }
    Ok(())
}

fn delete(path: &Path) -> io::Result<()> {
    let deleted = match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        other => other,
    };
    deleted.context(path.display())
}

fn pack(paths: &[OsString]) -> io::Result<()> {
    let mut archive = tar::Builder::new(BufWriter::new(io::stdout().lock()));
    archive.follow_symlinks(false);
    archive.sparse(false);
    for path in paths.iter().map(Path::new) {
        let real = path.canonicalize().context(path.display())?;
        let name = path.file_name().or(real.file_name()).unwrap_or(OsStr::new("root"));
        let appended = if real.is_dir() {
            archive.append_dir_all(name, &real)
        } else {
            archive.append_path_with_name(&real, name)
        };
        appended.context(path.display())?;
    }
    archive.into_inner()?.flush()
}
