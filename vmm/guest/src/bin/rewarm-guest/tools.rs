//! The file tools of [`Tool`], which run as commands of their own.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};
use rewarm_guest::protocol::{CHUNK_BYTES, Tool};
use rewarm_guest::tree;

use crate::Context;

pub(crate) fn run(arguments: &[OsString]) -> io::Result<()> {
    match arguments {
        [tool] if tool == Tool::Unpack.name() => unpack(),
        [tool] if tool == Tool::Layer.name() => crate::layer::apply(),
        [tool] if tool == Tool::Files.name() => crate::files::run(),
        [tool] if tool == Tool::Remove.name() => remove(),
        [tool, folder] if tool == Tool::Decoy.name() => crate::decoy::serve(Path::new(folder)),
        [tool, check @ ..] if tool == Tool::Probe.name() => crate::probe::run(check),
        [tool, paths @ ..] if tool == Tool::Pack.name() => pack(paths),
        [tool, destination, name @ ..] if tool == Tool::Receive.name() => {
            receive(Path::new(destination), name.first().map(Path::new))
        }
        _ => Err(io::Error::other("this program is the first process of a rewarm VM")),
    }
}

/// With more room, the tool and the guest init wake each other less often. Without, they are only slower.
fn widen(pipe: impl AsFd) {
    _ = fcntl(pipe, FcntlArg::F_SETPIPE_SZ(1 << 20));
}

fn unpack() -> io::Result<()> {
    widen(io::stdin());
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

pub(crate) fn delete(path: &Path) -> io::Result<()> {
    let deleted = match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        other => other,
    };
    deleted.context(path.display())
}

fn pack(paths: &[OsString]) -> io::Result<()> {
    widen(io::stdout());
    // The standard library's own handle would look for the ends of lines.
    let output =
        BufWriter::with_capacity(CHUNK_BYTES, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    tree::pack(&paths.iter().map(Path::new).collect::<Vec<_>>(), output, |path| {
        eprintln!("rewarm: left out {}, which is a socket, a pipe or a device", path.display());
    })
}

fn receive(destination: &Path, name: Option<&Path>) -> io::Result<()> {
    widen(io::stdin());
    let target = tree::target(destination, name)?;
    // Links in the guest are the user's own, so one at the target is followed.
    let input = BufReader::with_capacity(CHUNK_BYTES, io::stdin().lock());
    tree::unpack(input, &target.canonicalize().unwrap_or(target))
}
