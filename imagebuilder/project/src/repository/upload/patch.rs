//! A file as its difference from one in the base commit, so that an edit or a rename of a large file sends little.
//!
//! A patch is the older file's path, a NUL, and a zstd frame that has that file as its prefix.

use std::io::{self, Read, Write};

use crate::error::Result;
use crate::git::Objects;
use crate::repository::Repository;

/// A smaller file is sent whole.
pub(super) const MIN_FILE_BYTES: u64 = 4 << 10;

/// Both files are held in memory.
pub(super) const MAX_FILE_BYTES: u64 = 64 << 20;

/// A window that spans both files.
const WINDOW_LOG: u32 = 27;

/// The files of a base commit.
pub(super) struct Originals<'a> {
    repository: &'a Repository,
    base: &'a str,
    /// Started when it is first needed.
    objects: Option<Objects>,
}

impl<'a> Originals<'a> {
    pub(super) fn new(repository: &'a Repository, base: &'a str) -> Self {
        Self { repository, base, objects: None }
    }

    /// The start of a file, if the commit has it and git can be asked for it on one line.
    pub(super) fn read(&mut self, path: &str) -> Result<Option<Vec<u8>>> {
        if path.contains(char::is_control) {
            return Ok(None);
        }
        let objects = match &mut self.objects {
            Some(objects) => objects,
            unstarted => unstarted.insert(Objects::new(&self.repository.dir)?),
        };
        objects.read_start(&format!("{}:{path}", self.base), "blob", MAX_FILE_BYTES)
    }
}

/// The patch that makes `content` from `original`, which is at `original_path`.
pub(super) fn make(original_path: &str, original: &[u8], content: &[u8]) -> io::Result<Vec<u8>> {
    let start = [original_path.as_bytes(), b"\0"].concat();
    let mut encoder = zstd::Encoder::with_ref_prefix(start, zstd::DEFAULT_COMPRESSION_LEVEL, original)?;
    encoder.set_pledged_src_size(Some(content.len() as u64))?;
    encoder.window_log(WINDOW_LOG)?;
    encoder.long_distance_matching(true)?;
    encoder.include_checksum(true)?;
    encoder.write_all(content)?;
    encoder.finish()
}

/// A patch's two parts: the path of its original, and its frame.
pub(super) fn split(patch: &[u8]) -> Option<(&str, &[u8])> {
    let end = patch.iter().position(|byte| *byte == 0)?;
    Some((str::from_utf8(&patch[..end]).ok()?, &patch[end + 1..]))
}

pub(super) fn apply(original: &[u8], frame: &[u8]) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    zstd::Decoder::with_ref_prefix(frame, original)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
    if content.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("a patch makes a file that is too large"));
    }
    Ok(content)
}
