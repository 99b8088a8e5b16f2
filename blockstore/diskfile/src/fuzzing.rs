//! Entry points for fuzzing the parsers without a store. Checksums are not compared in such a build.

use std::fs::File;
use std::io::Write;
use std::ops::Range;

use nix::sys::memfd::{MFdFlags, memfd_create};
use rewarm_blockstore::{Contents, Meter};

use crate::diff::{self, Parsed};
use crate::narrow;
use crate::qcow2::Chain;
use crate::source::Source;

/// A few bytes can describe terabytes, so only the edges of the first ranges are read.
const READ_RANGES: usize = 8;
const EDGE_BYTES: u64 = 4 << 10;

/// Parses a qcow2 image, checks its tables and reads what it maps. No backing file is opened.
pub fn qcow2(bytes: &[u8]) {
    let Ok(chain) = Chain::alone(source(bytes)) else { return };
    let mut ranges = Vec::new();
    let checked = chain.for_each_allocated(&Meter::default(), &mut |range| {
        assert!(range.start < range.end && range.end <= chain.len());
        ranges.push(range);
    });
    // A file may change after its check, so reads must stand on their own.
    if checked.is_err() {
        ranges.push(0..chain.len());
    }
    read_edges(ranges.into_iter(), |buf, offset| drop(chain.read_at(buf, offset)));
}

/// Tells the format of a file.
pub fn sniff(bytes: &[u8]) {
    assert!(crate::sniff::by_both_ends(&source(bytes)).is_ok());
}

/// Parses one of our own diffs, whatever its magic, and reads its data.
pub fn diff(bytes: &[u8]) {
    let source = source(bytes);
    let header = diff::native::Header::read(&source);
    if let Ok(parsed) = header.and_then(|header| header.read_body(&source, &Meter::default())) {
        read_diff(&parsed);
    }
}

/// Parses a .bdiff, whatever its magic, and reads its data.
pub fn bdiff(bytes: &[u8]) {
    let source = source(bytes);
    if let Ok(parsed) = diff::bdiff::Header::read(&source).and_then(|header| header.read_body(&source)) {
        read_diff(&parsed);
    }
}

fn read_diff(parsed: &Parsed<'_>) {
    let ranges = parsed.layout.pieces().iter().map(|piece| piece.bytes.clone());
    assert!(ranges.clone().is_sorted_by(|left, right| left.start < left.end && left.end <= right.start));
    read_edges(ranges, |buf, offset| drop(parsed.read(buf, offset)));
}

/// Each read passes an edge, so that it meets the range's neighbours too.
fn read_edges(ranges: impl Iterator<Item = Range<u64>>, read: impl Fn(&mut [u8], u64)) {
    let mut buf = vec![0; narrow(EDGE_BYTES)];
    for edge in ranges.take(READ_RANGES).flat_map(|range| [range.start, range.end]) {
        read(&mut buf, edge.saturating_sub(EDGE_BYTES / 2));
    }
}

fn source(bytes: &[u8]) -> Source {
    let mut file = File::from(memfd_create("fuzzing", MFdFlags::MFD_CLOEXEC).expect("a memfd"));
    file.write_all(bytes).expect("room in the memfd");
    Source { name: String::new(), file, len: bytes.len() as u64 }
}
