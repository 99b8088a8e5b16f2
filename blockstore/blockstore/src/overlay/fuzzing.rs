//! Fuzzing a layer's log.

use std::fs;
use std::path::Path;

use super::log::Log;
use crate::BLOCK_BYTES;

pub(crate) fn log(bytes: &[u8], path: &Path) {
    fs::write(path, bytes).expect("room for a file");
    let Ok(Some((mut log, header))) = Log::open(path, false) else { return };
    assert!(bytes.starts_with(&header.encode()));
    let Ok(claimed) = log.read_claims(header.len) else { return };
    let ranges: Vec<_> = claimed.iter().collect();
    assert!(ranges.is_sorted_by(|left, right| left.end < right.start));
    assert!(ranges.iter().all(|blocks| !blocks.is_empty() && blocks.end <= header.len.div_ceil(BLOCK_BYTES)));
}
