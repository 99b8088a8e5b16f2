//! Storing a [`Delta`], and making one from two manifests.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rayon::prelude::*;

use super::cache::Kind;
use super::{Changes, Contents, Ingested, Patch, Pin, Store};
use crate::error::{Context, Result};
use crate::format::narrow;
use crate::{Delta, Meter};

/// What one task decodes.
const TASK_BYTES: u64 = 1 << 20;

impl Store {
    /// Stores `base` with `delta` applied, at a cost that follows the delta. The result is durable on return.
    pub fn ingest_delta(&self, base: &Pin, delta: &Delta) -> Result<Ingested> {
        let mut patch = Patch::over(base, base.len())?;
        delta.zeroed().iter().for_each(|bytes| patch.zero(bytes.clone()));
        delta.written().iter().for_each(|(bytes, _)| patch.write(bytes.clone()));
        self.ingest_patch(patch, &Written(delta), &Meter::default())
    }

    /// Finds in `cache/`, or builds there, the delta from `base` to `target`, which are whole blocks of one
    /// length. `None` if it would have to be built and holds more than `max_bytes`.
    pub fn delta(&self, base: &Pin, target: &Pin, max_bytes: u64) -> Result<Option<Delta>> {
        let id = target.manifest();
        let cached = || {
            let delta = Delta::open(self.cache.find(id, Kind::Delta)?, target.len()).ok()?;
            (delta.base == base.manifest()).then_some(delta)
        };
        if let Some(delta) = cached() {
            return Ok(Some(delta));
        }
        let changes = self.changes(base, target, &Meter::default())?;
        let bytes = changes.written().iter().map(|range| range.end - range.start).sum();
        if bytes > max_bytes {
            return Ok(None);
        }
        // One from another base may be in the way.
        if cached().is_none() {
            self.cache.evict(id, Kind::Delta)?;
        }
        self.cache.get(id, Kind::Delta, |file, path| {
            write_data(&changes, bytes, file, path)?;
            Delta::finish_over(file, base.manifest(), changes.written(), changes.zeroed())
        })?;
        Ok(cached())
    }
}

fn write_data(changes: &Changes<'_>, bytes: u64, file: &File, path: &Path) -> Result<()> {
    (0..bytes.div_ceil(TASK_BYTES)).into_par_iter().try_for_each_init(Vec::new, |buffer, task| {
        let position = task * TASK_BYTES;
        buffer.resize(narrow(TASK_BYTES.min(bytes - position)), 0);
        changes.read_at(buffer, position)?;
        file.write_all_at(buffer, Delta::DATA_START + position).context("write", path)
    })
}

struct Written<'a>(&'a Delta);

impl Contents for Written<'_> {
    fn read_at(&self, mut buf: &mut [u8], mut offset: u64) -> io::Result<()> {
        let written = self.0.written();
        let mut ranges = written[written.partition_point(|(range, _)| range.end <= offset)..].iter();
        while !buf.is_empty() {
            let (range, position) =
                ranges.next().filter(|(range, _)| range.contains(&offset)).ok_or(ErrorKind::UnexpectedEof)?;
            let (part, rest) = buf.split_at_mut(buf.len().min(narrow(range.end - offset)));
            self.0.file().read_exact_at(part, position + (offset - range.start))?;
            (buf, offset) = (rest, range.end);
        }
        Ok(())
    }
}
