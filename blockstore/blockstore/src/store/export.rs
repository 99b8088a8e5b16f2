//! Writing a manifest out as a flat, sparse file.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl};
use nix::sys::statfs::{EXT4_SUPER_MAGIC, fstatfs};
use nix::sys::uio::pwritev;
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::format::narrow;
use crate::map::{Map, Run};
use crate::pack::Packs;
use crate::reader::bytes_of_run;
use crate::{BLOCK_BYTES, Meter, Reader, blocks_touching};

/// How many runs are sorted together: 6 MiB of them.
const BATCH_RUNS: usize = 1 << 18;
/// How many frames one task decodes before it writes: few enough to stay in the processor's cache.
const TASK_FRAMES: usize = 16;
/// A shorter extent is not worth a call of its own.
const MIN_PREALLOCATED_BYTES: u64 = 256 << 10;
/// The kernel's limit for one vectored write.
const MAX_SLICES: usize = 1024;

impl Reader {
    /// Replaces the contents of the regular file `to` with those of the manifest, leaving holes for zeros.
    /// It does not sync the file.
    pub fn export(&self, to: &File, meter: &Meter) -> Result<()> {
        export(&self.map, &self.packs, to, meter)
    }
}

fn export(map: &Map, packs: &Packs, to: &File, meter: &Meter) -> Result<()> {
    reset(to, map.disk_len()).map_err(|cause| Error::Output { id: map.id(), cause })?;
    let mut batch = Vec::new();
    map.for_each_run(blocks_touching(0..map.disk_len()), |run| {
        batch.push(run);
        if batch.len() == BATCH_RUNS {
            write_batch(map, packs, to, &mut batch, meter)?;
            batch.clear();
        }
        Ok(())
    })?;
    write_batch(map, packs, to, &mut batch, meter)
}

/// Turns the file into one hole of `len` bytes.
fn reset(file: &File, len: u64) -> io::Result<()> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "the target is not a regular file"));
    }
    if OFlag::from_bits_retain(fcntl(file, FcntlArg::F_GETFL)?).contains(OFlag::O_APPEND) {
        return Err(io::Error::new(ErrorKind::InvalidInput, "the target is open for appending"));
    }
    // ext4 writes out a file on closing if it was truncated to nothing, so an empty one is spared that.
    if metadata.len() > 0 {
        file.set_len(0)?;
    }
    file.set_len(len)
}

/// Works in pack order, so that each frame is read and decoded once however scattered its blocks are.
fn write_batch(map: &Map, packs: &Packs, to: &File, runs: &mut [Run], meter: &Meter) -> Result<()> {
    meter.expect(bytes_in(runs));
    preallocate(to, runs);
    runs.par_sort_unstable_by_key(|run| run.frame);
    let by_frame: Vec<_> = runs.chunk_by(|left, right| left.frame == right.frame).collect();
    // Fresh buffers for each task would be handed back to the kernel and faulted in again every time.
    let buffers = || vec![Vec::new(); TASK_FRAMES];
    by_frame.par_chunks(TASK_FRAMES).try_for_each_init(buffers, |frames, task| {
        meter.advance(task.iter().map(|runs| bytes_in(runs)).sum())?;
        task.iter().zip(&mut *frames).try_for_each(|(runs, frame)| packs.read_into(runs[0].frame, frame))?;
        let mut pieces = Vec::new();
        for (runs, frame) in task.iter().zip(&*frames) {
            for &run in *runs {
                let (offset, bytes) = (run.range().start * BLOCK_BYTES, bytes_of_run(packs, frame, run)?);
                pieces.push((offset, &bytes[..bytes.len().min(narrow(map.disk_len() - offset))]));
            }
        }
        pieces.sort_unstable_by_key(|&(offset, _)| offset);
        pieces
            .chunk_by(|(offset, bytes), (next, _)| offset + bytes.len() as u64 == *next)
            .flat_map(|adjacent| adjacent.chunks(MAX_SLICES))
            .try_for_each(|adjacent| write_adjacent(to, adjacent))
            .map_err(|cause| Error::Output { id: map.id(), cause })
    })
}

fn bytes_in(runs: &[Run]) -> u64 {
    runs.iter().map(|run| u64::from(run.blocks) * BLOCK_BYTES).sum()
}

/// Spares ext4 reserving each block as it is written, which it does under the file's lock. Other file systems
/// are left alone: btrfs does not compress what was preallocated.
fn preallocate(file: &File, runs: &[Run]) {
    if !fstatfs(file).is_ok_and(|found| found.filesystem_type() == EXT4_SUPER_MAGIC) {
        return;
    }
    for adjacent in runs.chunk_by(|left, right| left.range().end == right.range().start) {
        let (offset, len) = (adjacent[0].range().start * BLOCK_BYTES, bytes_in(adjacent));
        if len >= MIN_PREALLOCATED_BYTES {
            // A failure that matters is reported by the write.
            let _ =
                fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, offset.cast_signed(), len.cast_signed());
        }
    }
}

fn write_adjacent(file: &File, pieces: &[(u64, &[u8])]) -> io::Result<()> {
    let mut offset = pieces[0].0;
    let mut slices: Vec<_> = pieces.iter().map(|(_, bytes)| IoSlice::new(bytes)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match pwritev(file, rest, offset.cast_signed()) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => {
                offset += written as u64;
                IoSlice::advance_slices(&mut rest, written);
            }
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}
