//! A layer's data: sparse files that hold each byte at its offset on the disk.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use super::directory::data_path;
use super::log::{FORMAT, Header};
use crate::error::{Context, Result};
use crate::files::sync_dir;
use crate::format::narrow;
use crate::ranges::BlockSet;
use crate::sync::lock;
use crate::{BLOCK_BYTES, sparse};

/// ext4 cannot hold a file of a full 16 TiB, so the data is split.
const SEGMENT_BYTES: u64 = 1 << 40;

struct Segment {
    path: PathBuf,
    len: u64,
    /// Created by the first write.
    file: OnceLock<File>,
    is_dirty: AtomicBool,
}

pub(super) struct Data {
    dir: PathBuf,
    segments: Vec<Segment>,
    /// Whether the directory has entries to sync. Held while a segment is created.
    has_new_files: Mutex<bool>,
}

impl Data {
    pub(super) fn new(dir: &Path, header: Header) -> Self {
        let len = header.len.next_multiple_of(BLOCK_BYTES);
        let segments = (0..len.div_ceil(SEGMENT_BYTES)).map(|index| Segment {
            path: data_path(dir, header.layer, index),
            len: SEGMENT_BYTES.min(len - index * SEGMENT_BYTES),
            file: OnceLock::new(),
            is_dirty: AtomicBool::new(false),
        });
        Self { dir: dir.to_owned(), segments: segments.collect(), has_new_files: Mutex::new(true) }
    }

    /// Opens the segments that hold `claimed` blocks. What any other holds was never flushed.
    pub(super) fn open(dir: &Path, header: Header, claimed: &BlockSet, writable: bool) -> Result<Self> {
        let mut data = Self::new(dir, header);
        for (segment, start) in data.segments.iter_mut().zip(segment_starts()) {
            if claimed.within(crate::blocks_touching(start..start + segment.len)).next().is_none() {
                continue;
            }
            let path = &segment.path;
            let file = File::options().read(true).write(writable).open(path).context("open", path)?;
            let len = file.metadata().context("inspect", path)?.len();
            if len < segment.len {
                return Err(FORMAT.damaged(path, len, "the file is truncated"));
            }
            segment.file = file.into();
            // The last writer may have ended without a flush.
            segment.is_dirty = true.into();
        }
        Ok(data)
    }

    pub(super) fn read_at(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        for (segment, within, part) in self.pieces(offset, buf.len() as u64) {
            match segment.file.get() {
                Some(file) => FORMAT.read_exact(file, &segment.path, &mut buf[part], within.start)?,
                None => buf[part].fill(0),
            }
        }
        Ok(())
    }

    pub(super) fn write_at(&self, buf: &[u8], offset: u64) -> Result<()> {
        self.pieces(offset, buf.len() as u64).try_for_each(|(segment, within, part)| {
            self.change(segment, |file| file.write_all_at(&buf[part], within.start))
        })
    }

    pub(super) fn punch(&self, offset: u64, len: u64) -> Result<()> {
        self.pieces(offset, len)
            .try_for_each(|(segment, within, _)| self.change(segment, |file| sparse::punch(file, within)))
    }

    pub(super) fn allocated_bytes(&self) -> Result<u64> {
        let files = self.segments.iter().filter_map(|segment| Some((segment.file.get()?, &segment.path)));
        files.map(|(file, path)| Ok(file.metadata().context("inspect", path)?.blocks() * 512)).sum()
    }

    pub(super) fn sync(&self) -> Result<()> {
        for segment in &self.segments {
            if let Some(file) = segment.file.get()
                && segment.is_dirty.swap(false, Ordering::SeqCst)
            {
                file.sync_data().context("sync", &segment.path)?;
            }
        }
        if std::mem::take(&mut *lock(&self.has_new_files)) {
            sync_dir(&self.dir)?;
        }
        Ok(())
    }

    /// Calls `visit` with each part of `bytes` that is not a hole, in order.
    pub(super) fn for_each_extent(
        &self,
        bytes: Range<u64>,
        mut visit: impl FnMut(Range<u64>) -> Result<()>,
    ) -> Result<()> {
        for (segment, within, part) in self.pieces(bytes.start, bytes.end - bytes.start) {
            let Some(file) = segment.file.get() else { continue };
            let start = bytes.start + part.start as u64 - within.start;
            let mut visited = Ok(());
            let searched = sparse::for_each_extent(file, within, |extent| {
                visited = visit(start + extent.start..start + extent.end);
                if visited.is_ok() { Ok(()) } else { Err(ErrorKind::Interrupted.into()) }
            });
            visited?;
            searched.context("find the data in", &segment.path)?;
        }
        Ok(())
    }

    fn change(&self, segment: &Segment, apply: impl FnOnce(&File) -> std::io::Result<()>) -> Result<()> {
        let result = apply(self.file(segment)?);
        // Set afterwards: a flush in between would otherwise clear the mark and miss the change.
        segment.is_dirty.store(true, Ordering::SeqCst);
        result.context("write", &segment.path)
    }

    fn file<'a>(&self, segment: &'a Segment) -> Result<&'a File> {
        if let Some(file) = segment.file.get() {
            return Ok(file);
        }
        let mut has_new_files = lock(&self.has_new_files);
        if let Some(file) = segment.file.get() {
            return Ok(file);
        }
        let path = &segment.path;
        let file = File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path);
        let file = file.context("create", path)?;
        file.set_len(segment.len).context("extend", path)?;
        *has_new_files = true;
        Ok(segment.file.get_or_init(|| file))
    }

    /// Splits a request by segment: each piece's range in the segment, and its range in the request.
    fn pieces(&self, offset: u64, len: u64) -> impl Iterator<Item = (&Segment, Range<u64>, Range<usize>)> {
        self.segments.iter().zip(segment_starts()).filter_map(move |(segment, start)| {
            let (from, to) = (offset.max(start), (offset + len).min(start + segment.len));
            (from < to)
                .then(|| (segment, from - start..to - start, narrow(from - offset)..narrow(to - offset)))
        })
    }
}

fn segment_starts() -> impl Iterator<Item = u64> {
    (0..).map(|index| index * SEGMENT_BYTES)
}
