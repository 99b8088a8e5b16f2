//! Writing a tree.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use super::about;

const PAGE_BYTES: u64 = 4096;
const MAX_UNSIZED_BYTES: u64 = 32 * 1024 * 1024;

/// Writes a tree for each of `sources`, under its last component. A source that is a link is followed, and
/// links in a folder are kept. Sockets, pipes and devices in a folder are left out, and told to `skipped`.
pub fn pack(sources: &[&Path], output: impl Write, mut skipped: impl FnMut(&Path)) -> io::Result<()> {
    let mut archive = Builder::new(Output { inner: output, failed: false });
    if let Err(error) = sources.iter().try_for_each(|source| walk(&mut archive, source, &mut skipped)) {
        archive.get_mut().failed = true;
        return Err(error);
    }
    archive.into_inner()?.flush()
}

fn walk(archive: &mut Builder<impl Write>, source: &Path, skipped: &mut impl FnMut(&Path)) -> io::Result<()> {
    let real = source.canonicalize().map_err(about(source))?;
    let name = source.file_name().or(real.file_name()).map_or_else(|| "root".into(), PathBuf::from);
    let mut pending = vec![(real.clone(), name)];
    while let Some((path, name)) = pending.pop() {
        let metadata = path.symlink_metadata().map_err(about(&path))?;
        if metadata.is_dir() {
            for entry in fs::read_dir(&path).map_err(about(&path))? {
                let child = entry.map_err(about(&path))?.file_name();
                pending.push((path.join(&child), name.join(&child)));
            }
        } else if !metadata.is_file() && !metadata.is_symlink() {
            if path == real {
                return Err(about(source)(io::Error::other("it is neither a file nor a folder")));
            }
            skipped(&path);
            continue;
        }
        append(archive, &path, &name, &metadata).map_err(about(&path))?;
    }
    Ok(())
}

fn append(
    archive: &mut Builder<impl Write>,
    path: &Path,
    name: &Path,
    metadata: &Metadata,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_mode(metadata.mode() & 0o777);
    header.set_mtime(metadata.mtime().try_into().unwrap_or(0));
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    if metadata.is_dir() {
        header.set_entry_type(EntryType::Directory);
        archive.append_data(&mut header, name, io::empty())
    } else if metadata.is_symlink() {
        header.set_entry_type(EntryType::Symlink);
        // `append_link` would tidy a short link's text.
        let link = fs::read_link(path)?;
        match header.set_link_name_literal(link.as_os_str().as_bytes()) {
            Ok(()) => archive.append_data(&mut header, name, io::empty()),
            Err(_) => archive.append_link(&mut header, name, link),
        }
    } else if metadata.len() <= PAGE_BYTES {
        // Files under /proc and /sys claim no bytes, or a page, whatever they hold.
        let mut content = Vec::new();
        if File::open(path)?.take(MAX_UNSIZED_BYTES).read_to_end(&mut content)? as u64 == MAX_UNSIZED_BYTES {
            return Err(io::Error::other("it is far longer than its size"));
        }
        header.set_entry_type(EntryType::Regular);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, &content[..])
    } else {
        header.set_entry_type(EntryType::Regular);
        header.set_size(metadata.len());
        archive.append_data(&mut header, name, Exactly(File::open(path)?.take(metadata.len())))
    }
}

/// A file that changes meanwhile must still be as long as its header says.
struct Exactly(io::Take<File>);

impl Read for Exactly {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buf)? {
            0 if self.0.limit() > 0 && !buf.is_empty() => {
                Err(io::Error::other("it is shorter than its size"))
            }
            length => Ok(length),
        }
    }
}

/// A dropped [`Builder`] writes the zeros that end an archive. After a failure, they could pass for the
/// rest of a file.
struct Output<W> {
    inner: W,
    failed: bool,
}

impl<W: Write> Write for Output<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.failed { Ok(bytes.len()) } else { self.inner.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
