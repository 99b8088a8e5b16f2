//! Keys for what is stored to be used again.

use std::fmt::Debug;

/// For keys of things that can be made again, so it need not be the same in every release.
pub(crate) fn digest_of(parts: &impl Debug) -> String {
    blake3::hash(format!("{parts:?}").as_bytes()).to_string()
}
