//! Making an upload, on the client.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use rewarm_types::tree::{MAX_TREE_BYTES, WorkingTree};

use super::patch::{self, Originals};
use super::{INTENDED, MAX_PATHS, MAX_UNPACKED_BYTES, PACK, PATCHES, REMOVED, STAGED, too_large};
use crate::error::{Error, IoContext, Result};
use crate::git::Git;
use crate::repository::archive::Archive;
use crate::repository::git_state::Staged;
use crate::repository::{Changes, Repository};

/// How many of the largest files a refusal names.
const NAMED_FILES: usize = 3;

impl Repository {
    /// Packs all that the working tree has beyond `base`, one of its commits.
    pub fn upload_since(&self, base: &str) -> Result<(WorkingTree, File)> {
        let unknown =
            || Error::UnknownReference { repository: self.source.clone(), reference: base.to_owned() };
        let changes = self.changes_since(base, "")?.ok_or_else(unknown)?;
        let size_of = |path: &PathBuf| self.dir.join(path).symlink_metadata().map_or(0, |file| file.len());
        let mut sizes: Vec<_> = changes.written.iter().map(|path| (size_of(path), path)).collect();
        sizes.sort_by(|left, right| right.cmp(left));
        let refusal = |limit: String| too_large(format!("{limit}, the limit. {}", advice(&sizes)));
        if changes.written.len() + changes.removed.len() > MAX_PATHS {
            return Err(refusal(format!("{MAX_PATHS} files")));
        } else if sizes.iter().map(|(size, _)| size).sum::<u64>() > MAX_UNPACKED_BYTES {
            return Err(refusal(ByteSize(MAX_UNPACKED_BYTES).to_string()));
        }

        let mut file = Bounded { file: scratch_file()?, bytes: 0 };
        let written = self.write_upload(&changes, base, &mut file);
        if file.bytes > MAX_TREE_BYTES {
            return Err(refusal(format!("{} when compressed", ByteSize(MAX_TREE_BYTES))));
        }
        written?;
        let Bounded { mut file, bytes } = file;
        file.rewind().map_err(Error::Send)?;
        let tree = WorkingTree {
            base: base.to_owned(),
            head: self.commit.clone(),
            branch: self.branch.clone(),
            bytes,
        };
        Ok((tree, file))
    }

    fn write_upload(&self, changes: &Changes, base: &str, out: &mut dyn Write) -> Result<()> {
        let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL).map_err(Error::Send)?;
        let mut archive = Archive::new(&mut encoder);
        let staged = changes.git.as_ref().map(|state| state.staged.clone()).unwrap_or_default();
        let removed: Vec<_> =
            changes.removed.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect();
        for (name, content) in [(REMOVED, &removed), (STAGED, &staged.records), (INTENDED, &staged.intended)]
        {
            archive.add_file(Path::new(name), 0o644, content.len() as u64, &mut &**content)?;
        }
        let (mut pack, pack_bytes) = written_to_file(|out| self.write_unpushed(base, &staged, out))?;
        archive.add_file(Path::new(PACK), 0o644, pack_bytes, &mut pack)?;

        let (files, _) = written_to_file(|out| changes.write_tar(out))?;
        let mut finder = OriginalFinder::new(Originals::new(self, base), &changes.removed);
        for entry in tar::Archive::new(BufReader::new(files)).entries().map_err(Error::Send)? {
            add_smallest(&mut entry.map_err(Error::Send)?, &mut finder, &mut archive)?;
        }
        archive.finish()?;
        encoder.finish().map(drop).map_err(Error::Send)
    }

    /// Writes nothing if nothing is unpushed or staged.
    fn write_unpushed(&self, base: &str, staged: &Staged, out: &mut dyn Write) -> Result<()> {
        if self.commit == base && staged.blobs.is_empty() {
            return Ok(());
        }
        let mut revisions = format!("{}\n^{base}\n", self.commit);
        if !staged.blobs.is_empty() {
            // Excluding the base's tree leaves out what `git mv` has staged.
            revisions += &format!("^{base}^{{tree}}\n{}\n", staged.blobs.join("\n"));
        }
        Git::new(&self.dir, "pack-objects")
            .args(["--quiet", "--revs", "--thin", "--stdout"])
            .stream(&revisions, out)
    }
}

/// Adds a file as a patch if the base has one like it, and anything else as it is.
fn add_smallest(
    entry: &mut tar::Entry<'_, impl Read>,
    finder: &mut OriginalFinder<'_>,
    archive: &mut Archive<'_>,
) -> Result<()> {
    let path = entry.path().map_err(Error::Send)?.into_owned();
    let size = entry.size();
    let is_worth_a_patch = (patch::MIN_FILE_BYTES..=patch::MAX_FILE_BYTES).contains(&size);
    let original = if is_worth_a_patch { finder.find(&path, size)? } else { None };
    let Some((original_path, original)) = original else { return archive.add_entry(&path, entry) };
    let mode = entry.header().mode().map_err(Error::Send)?;
    let mut content = Vec::new();
    entry.read_to_end(&mut content).map_err(Error::Send)?;
    let patch = patch::make(&original_path, &original, &content).map_err(Error::Send)?;
    archive.add_file(&Path::new(PATCHES).join(path), mode, patch.len() as u64, &mut &*patch)
}

/// Guesses which of the base's files a file was made from. A wrong guess only makes a larger patch.
struct OriginalFinder<'a> {
    originals: Originals<'a>,
    removed: Vec<&'a str>,
    /// A file that has moved keeps its name.
    removed_by_name: HashMap<&'a OsStr, Vec<&'a str>>,
    /// One that is renamed keeps its size. This is filled when it is first needed.
    removed_by_size: Option<HashMap<u64, &'a str>>,
}

impl<'a> OriginalFinder<'a> {
    fn new(originals: Originals<'a>, removed: &'a [PathBuf]) -> Self {
        let removed: Vec<_> = removed.iter().filter_map(|path| path.to_str()).collect();
        let mut removed_by_name = HashMap::<_, Vec<_>>::new();
        for path in &removed {
            removed_by_name.entry(Path::new(*path).file_name().unwrap_or_default()).or_default().push(*path);
        }
        Self { originals, removed, removed_by_name, removed_by_size: None }
    }

    /// The original's path and its content.
    fn find(&mut self, path: &Path, size: u64) -> Result<Option<(String, Vec<u8>)>> {
        if let Some(name) = path.to_str()
            && let Some(content) = self.originals.read(name)?
        {
            return Ok(Some((name.to_owned(), content)));
        }
        let renamed = match self.moved_to(path) {
            Some(moved) => Some(moved),
            None => self.of_size(size)?,
        };
        let Some(name) = renamed else { return Ok(None) };
        Ok(self.originals.read(name)?.map(|content| (name.to_owned(), content)))
    }

    /// The removed file whose path ends most like this one.
    fn moved_to(&self, path: &Path) -> Option<&'a str> {
        let likeness = |old: &&str| {
            Path::new(old).iter().rev().zip(path.iter().rev()).take_while(|(old, new)| old == new).count()
        };
        self.removed_by_name.get(path.file_name()?)?.iter().copied().max_by_key(likeness)
    }

    fn of_size(&mut self, size: u64) -> Result<Option<&'a str>> {
        if self.removed_by_size.is_none() {
            let mut by_size = HashMap::new();
            for path in &self.removed {
                by_size.extend(self.originals.read(path)?.map(|content| (content.len() as u64, *path)));
            }
            self.removed_by_size = Some(by_size);
        }
        Ok(self.removed_by_size.as_ref().and_then(|by_size| by_size.get(&size).copied()))
    }
}

/// `sizes` has the largest file first.
fn advice(sizes: &[(u64, &PathBuf)]) -> String {
    let remedy = "Push your commits, or add what the VM does not need to .gitignore";
    let named = sizes
        .iter()
        .take(NAMED_FILES)
        .map(|(size, path)| format!("{} ({})", path.display(), ByteSize(*size)));
    match named.collect::<Vec<_>>().join(", ") {
        files if files.is_empty() => remedy.to_owned(),
        files => format!("{remedy}. The largest files: {files}"),
    }
}

/// A file that takes no more once it is past the limit.
struct Bounded {
    file: File,
    bytes: u64,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes > MAX_TREE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.write(bytes).inspect(|written| self.bytes += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn scratch_file() -> Result<File> {
    tempfile::tempfile().cannot("create a file in", &std::env::temp_dir())
}

/// What `write` writes, ready to be read, and its length.
fn written_to_file(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<(File, u64)> {
    let mut writer = BufWriter::new(scratch_file()?);
    write(&mut writer)?;
    let finish = || {
        let mut file = writer.into_inner()?;
        let bytes = file.stream_position()?;
        file.rewind().map(|()| (file, bytes))
    };
    finish().map_err(Error::Send)
}
