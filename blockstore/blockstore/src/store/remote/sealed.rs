//! The envelope of the small objects: a magic, a version, the contents, and a checksum of all that.

use std::path::Path;

use crate::error::Result;
use crate::format::{Fields, Format, checksum};

const CHECKSUM_BYTES: usize = 16;

pub(super) fn seal(format: &Format, contents: &[u8]) -> Vec<u8> {
    let mut bytes = format.preamble();
    bytes.extend_from_slice(contents);
    bytes.extend(checksum::<CHECKSUM_BYTES>(&[&bytes]));
    bytes
}

/// Checks the envelope, and has `decode` read the contents. `path` is for messages.
pub(super) fn unseal<T>(
    format: &Format,
    bytes: &[u8],
    path: &Path,
    decode: impl FnOnce(Fields<'_>) -> Option<T>,
) -> Result<T> {
    match format.check(bytes, path)?.0.split_last_chunk::<CHECKSUM_BYTES>() {
        Some((contents, expected)) if *expected == checksum(&[&format.preamble(), contents]) => {
            decode(Fields(contents)).ok_or_else(|| format.damaged(path, 0, "its contents are invalid"))
        }
        _ => Err(format.damaged(path, 0, "it does not match its checksum")),
    }
}
