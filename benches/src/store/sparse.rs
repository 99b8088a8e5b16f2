//! Reading and comparing sparse files without reading their holes.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

pub(super) const BLOCK_BYTES: usize = 4096;
const PIECE_BYTES: usize = 1 << 20;

/// Hands `visit` the offset and bytes of everything but the holes, piece by piece.
pub(super) fn read_data(file: &File, mut visit: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<()> {
    let mut buffer = vec![0; PIECE_BYTES];
    let mut end = 0;
    loop {
        let start = match lseek(file, end, Whence::SeekData) {
            Err(Errno::ENXIO) => return Ok(()),
            start => start?,
        };
        end = lseek(file, start, Whence::SeekHole)?;
        for offset in (start..end).step_by(PIECE_BYTES) {
            let piece = &mut buffer[..usize::try_from(end - offset)?.min(PIECE_BYTES)];
            file.read_exact_at(piece, offset.cast_unsigned())?;
            visit(offset.cast_unsigned(), piece)?;
        }
    }
}

/// Hands `visit` each block of `new` that differs from `old`, some of them twice.
pub(super) fn differences(
    old: &Path,
    new: &Path,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let (old, new) = (File::open(old)?, File::open(new)?);
    let (old_len, new_len) = (old.metadata()?.len(), new.metadata()?.len());
    ensure!(old_len == new_len, "its length is {new_len}, not {old_len}");
    let mut buffer = vec![0; PIECE_BYTES];
    // Either file may have data where the other has a hole.
    for (walked, other, walks_new) in [(&new, &old, true), (&old, &new, false)] {
        read_data(walked, |start, piece| {
            let counterpart = &mut buffer[..piece.len()];
            other.read_exact_at(counterpart, start)?;
            let blocks = piece.chunks(BLOCK_BYTES).zip(counterpart.chunks(BLOCK_BYTES));
            for (offset, (walked, other)) in (start..).step_by(BLOCK_BYTES).zip(blocks) {
                if walked != other {
                    visit(offset, if walks_new { walked } else { other })?;
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Fails unless what `tool` exported is the same as `source`.
pub(super) fn check_export(tool: &str, source: &Path, export: &Path) -> Result<()> {
    differences(source, export, |offset, _| bail!("the block at byte {offset} differs"))
        .with_context(|| format!("{tool} did not give {} back", source.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_export_with_lost_added_or_changed_data_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let make = |name: &str, len: u64, bytes: &[(u64, u8)]| {
            let path = dir.path().join(name);
            let file = File::create(&path).unwrap();
            file.set_len(len).unwrap();
            bytes.iter().for_each(|&(offset, byte)| file.write_all_at(&[byte], offset).unwrap());
            path
        };
        let len = 1 << 30;
        let source = make("source", len, &[(5, 1), (len - 1, 2)]);
        let accepts = |len, bytes: &[_]| check_export("a tool", &source, &make("export", len, bytes)).is_ok();
        assert!(accepts(len, &[(5, 1), (1 << 20, 0), (len - 1, 2)]));
        assert!(!accepts(len, &[(5, 1)]));
        assert!(!accepts(len, &[(5, 1), (1 << 20, 3), (len - 1, 2)]));
        assert!(!accepts(len, &[(5, 9), (len - 1, 2)]));
        assert!(!accepts(len + 1, &[(5, 1), (len - 1, 2)]));
    }
}
