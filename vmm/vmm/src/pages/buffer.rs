//! The file that takes a capture's pages: in memory while they are few, and otherwise on disk.
//!
//! The kernel can write a file on disk out and drop its pages, so a large capture is no second copy that the host must
//! have memory for.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rewarm_blockstore::Delta;
use rustix::mm::Advice;
use vm_memory::MmapRegion;

use super::copy::{self, Destination};
use super::{Owner, Region, size};

/// The most that a capture keeps in memory.
pub(crate) const MAX_CAPTURE_IN_MEMORY_BYTES: u64 = 256 << 20;
const ZEROS_BYTES: usize = 1 << 20;

/// Two empty files, of which a capture fills one and leaves the other empty.
pub(crate) struct CaptureFiles {
    pub(crate) in_memory: File,
    pub(crate) on_disk: File,
    pub(crate) max_in_memory_bytes: u64,
}

pub(crate) struct Buffer {
    files: CaptureFiles,
    /// That of the file in memory, for as long as that is the one in use.
    mapping: Option<MmapRegion>,
    written: Vec<Range<u64>>,
    zeroed: Vec<Range<u64>>,
}

impl Buffer {
    /// The first `expected_bytes` are allocated now.
    pub(super) fn new(files: CaptureFiles, expected_bytes: u64) -> io::Result<Self> {
        let mut mapping = None;
        if expected_bytes <= files.max_in_memory_bytes {
            files.in_memory.set_len(Delta::DATA_START + files.max_in_memory_bytes)?;
            let mapped = copy::map(&files.in_memory, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED)?;
            // SAFETY: the range is this mapping's, and the advice changes no content. Before Linux 5.14 it fails.
            _ = unsafe {
                rustix::mm::madvise(mapped.as_ptr().cast(), size(expected_bytes), Advice::LinuxPopulateWrite)
            };
            mapping = Some(mapped);
        } else {
            let zeros = vec![0; ZEROS_BYTES];
            (0..expected_bytes)
                .step_by(ZEROS_BYTES)
                .try_for_each(|start| files.on_disk.write_all_at(&zeros, start))?;
        }
        Ok(Self { files, mapping, written: Vec::new(), zeroed: Vec::new() })
    }

    pub(super) fn fill(
        &mut self,
        owner: Owner,
        regions: &[Region],
        written: Vec<Range<u64>>,
        zeroed: Vec<Range<u64>>,
    ) -> io::Result<()> {
        // The guest may have changed far more than was expected.
        let bytes: u64 = written.iter().map(|range| range.end - range.start).sum();
        if bytes > self.files.max_in_memory_bytes {
            self.mapping = None;
            self.files.in_memory.set_len(0)?;
        }
        let destination =
            self.mapping.as_ref().map_or(Destination::File(&self.files.on_disk), Destination::Mapping);
        copy::out_of_guest(owner, regions, &written, &destination)?;
        (self.written, self.zeroed) = (written, zeroed);
        Ok(())
    }

    /// Makes the file a whole delta. The guest may be running again.
    pub(crate) fn finish(mut self) -> rewarm_blockstore::Result<()> {
        let is_in_memory = self.mapping.take().is_some();
        let file = if is_in_memory { &self.files.in_memory } else { &self.files.on_disk };
        Delta::finish(file, &self.written, &self.zeroed)
    }
}
