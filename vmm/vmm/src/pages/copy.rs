//! Moving pages between a guest's memory and a delta file.

use std::fs::File;
use std::io;
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rewarm_blockstore::Delta;
use rustix::process::Pid;
use vm_memory::{FileOffset, MmapRegion};

use super::flat::{MAX_MAPPED_RUNS, clear, map_privately};
use super::{Owner, PAGE_BYTES, Region, size};

/// A shorter run is copied sooner than it is mapped.
const MIN_MAPPED_BYTES: usize = 8 * PAGE_BYTES;
/// With the kernel's 1,024 pieces a call, this keeps a call below its 2 GiB.
const MAX_PIECE_BYTES: usize = 1 << 20;
const PIECES_PER_CALL: usize = 1024;
const MIN_BYTES_PER_THREAD: usize = 4 << 20;
const MAX_THREADS: usize = 4;

/// A range of guest memory that lies within one region.
#[derive(Clone, Copy)]
struct Piece {
    /// In the owner's address space.
    address: usize,
    /// In the delta file.
    position: usize,
    bytes: usize,
}

/// Where the pages of a capture go.
pub(super) enum Destination<'a> {
    /// A mapping of the delta file, which must have room for all that is copied.
    Mapping(&'a MmapRegion),
    /// The delta file. Writing to its mapping would be SIGBUS on a full disk.
    File(&'a File),
}

/// Copies the `written` ranges of a paused guest, end to end, to their place in a delta.
pub(super) fn out_of_guest(
    owner: Owner,
    regions: &[Region],
    written: &[Range<u64>],
    destination: &Destination<'_>,
) -> io::Result<()> {
    let positioned = written.iter().scan(Delta::DATA_START, |next, range| {
        Some((range.clone(), std::mem::replace(next, *next + (range.end - range.start))))
    });
    let pieces = pieces(regions, positioned, MAX_PIECE_BYTES);
    match *destination {
        Destination::Mapping(mapping) => {
            let base = mapping.as_ptr() as usize;
            in_parallel(&pieces, |pieces| read(owner, base, pieces))
        }
        Destination::File(file) => in_parallel(&pieces, |pieces| write(owner, file, pieces)),
    }
}

/// Copies pieces to the memory of ours at `base`, which holds every piece's position.
fn read(owner: Owner, base: usize, pieces: &[Piece]) -> io::Result<()> {
    if let Owner::Child(pid) = owner {
        return transfer(libc::process_vm_readv, pid, base, pieces);
    }
    for &Piece { address, position, bytes } in pieces {
        // SAFETY: the guest is paused, and the caller has room for the piece.
        unsafe { std::ptr::copy_nonoverlapping(address as *const u8, (base + position) as *mut u8, bytes) };
    }
    Ok(())
}

/// Writes pieces whose positions follow each other, as many at a time as fit in a small buffer.
fn write(owner: Owner, file: &File, mut pieces: &[Piece]) -> io::Result<()> {
    let mut buffer = vec![0; MAX_PIECE_BYTES];
    while let Some(&Piece { position: start, .. }) = pieces.first() {
        let end_of = |piece: &Piece| piece.position + piece.bytes - start;
        let (batch, rest) = pieces.split_at(pieces.partition_point(|piece| end_of(piece) <= buffer.len()));
        let in_buffer: Vec<_> =
            batch.iter().map(|&piece| Piece { position: piece.position - start, ..piece }).collect();
        read(owner, buffer.as_mut_ptr() as usize, &in_buffer)?;
        file.write_all_at(&buffer[..batch.last().map_or(0, end_of)], start as u64)?;
        pieces = rest;
    }
    Ok(())
}

/// Applies `delta` to a guest that does not run yet.
pub(super) fn into_guest(owner: Owner, regions: &[Region], delta: &Delta) -> io::Result<()> {
    let zeroed =
        |max_bytes| pieces(regions, delta.zeroed().iter().map(|range| (range.clone(), 0)), max_bytes);
    let written = |max_bytes| pieces(regions, delta.written().iter().cloned(), max_bytes);
    let Owner::Child(pid) = owner else {
        return map_or_copy(delta.file(), &zeroed(usize::MAX), &written(usize::MAX));
    };

    let zeros = vec![0_u8; MAX_PIECE_BYTES];
    let zeroed: Vec<_> =
        zeroed(zeros.len()).into_iter().map(|piece| Piece { position: 0, ..piece }).collect();
    transfer(libc::process_vm_writev, pid, zeros.as_ptr() as usize, &zeroed)?;
    let mapping = map(delta.file(), libc::PROT_READ, libc::MAP_PRIVATE | libc::MAP_POPULATE)?;
    let base = mapping.as_ptr() as usize;
    in_parallel(&written(MAX_PIECE_BYTES), |pieces| transfer(libc::process_vm_writev, pid, base, pieces))
}

/// What is mapped costs no copy, and is shared with other VMs until it is written.
fn map_or_copy(file: &File, zeroed: &[Piece], written: &[Piece]) -> io::Result<()> {
    let mut mappings = 0..MAX_MAPPED_RUNS;
    let mut is_mapped = |bytes| bytes >= MIN_MAPPED_BYTES && mappings.next().is_some();
    for &Piece { address, bytes, .. } in zeroed {
        // SAFETY: the range is guest memory, which nothing uses yet.
        unsafe {
            if is_mapped(bytes) {
                clear(address as *mut u8, bytes)?
            } else {
                (address as *mut u8).write_bytes(0, bytes)
            }
        }
    }
    for &Piece { address, position, bytes } in written {
        // SAFETY: as above, and the delta's table was checked against its file's length.
        unsafe {
            if is_mapped(bytes) {
                map_privately(address as *mut u8, bytes, file, position as u64)?;
            } else {
                file.read_exact_at(std::slice::from_raw_parts_mut(address as _, bytes), position as u64)?;
            }
        }
    }
    Ok(())
}

pub(super) fn map(file: &File, protection: i32, flags: i32) -> io::Result<MmapRegion> {
    let (source, bytes) = (FileOffset::new(file.try_clone()?, 0), size(file.metadata()?.len()));
    MmapRegion::build(Some(source), bytes, protection, flags).map_err(io::Error::other)
}

/// Splits ranges, each with its position in the delta, at the regions' edges and at `max_bytes`.
fn pieces(
    regions: &[Region],
    ranges: impl Iterator<Item = (Range<u64>, u64)>,
    max_bytes: usize,
) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for (range, position) in ranges {
        for region in regions {
            let end = range.end.min(region.bytes.end);
            pieces.extend((range.start.max(region.bytes.start)..end).step_by(max_bytes).map(|start| Piece {
                address: size(region.address_of(start)),
                position: size(position + (start - range.start)),
                bytes: max_bytes.min(size(end - start)),
            }));
        }
    }
    pieces
}

/// The guest's cores are idle meanwhile, so several threads share the work.
fn in_parallel(pieces: &[Piece], copy: impl Fn(&[Piece]) -> io::Result<()> + Sync) -> io::Result<()> {
    let bytes: usize = pieces.iter().map(|piece| piece.bytes).sum();
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let share = bytes.div_ceil(cores.min(MAX_THREADS)).max(MIN_BYTES_PER_THREAD);
    let mut taken = 0;
    let mut shares = pieces.chunk_by(|piece, _| {
        let before = taken / share;
        taken += piece.bytes;
        before == taken / share
    });
    std::thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|pieces| scope.spawn(|| copy(pieces))).collect();
        let joined = |thread: std::thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        copy(own).and_then(|()| others.into_iter().try_for_each(joined))
    })
}

type Transfer = unsafe extern "C" fn(i32, *const libc::iovec, u64, *const libc::iovec, u64, u64) -> isize;

/// Copies between another process and the mapping of ours at `base`, which holds every piece's position.
fn transfer(call: Transfer, pid: Pid, base: usize, pieces: &[Piece]) -> io::Result<()> {
    for pieces in pieces.chunks(PIECES_PER_CALL) {
        let vector = |address: usize, iov_len| libc::iovec { iov_base: address as _, iov_len };
        let (ours, theirs): (Vec<_>, Vec<_>) = (pieces.iter())
            .map(|piece| (vector(base + piece.position, piece.bytes), vector(piece.address, piece.bytes)))
            .unzip();
        let count = pieces.len() as u64;
        // SAFETY: our side of each piece lies in the caller's mapping, and the kernel checks the other.
        let copied = unsafe { call(pid.as_raw_pid(), ours.as_ptr(), count, theirs.as_ptr(), count, 0) };
        let copied = usize::try_from(copied).map_err(|_| io::Error::last_os_error())?;
        if copied != pieces.iter().map(|piece| piece.bytes).sum::<usize>() {
            return Err(io::Error::other("part of it is out of reach"));
        }
    }
    Ok(())
}
