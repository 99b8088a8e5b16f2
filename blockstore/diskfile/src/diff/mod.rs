//! The difference between two disks as a file, in our own format or as a .bdiff.

mod apply;
pub(crate) mod bdiff;
mod layout;
pub(crate) mod native;
mod output;

use std::io::Write;
use std::ops::Range;

use rewarm_blockstore::{Changes, Meter, Pin, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::apply::apply;
use self::layout::{Layout, Piece};
use self::output::Output;
use crate::error::Result;

/// The format of a diff.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DiffFormat {
    /// Compressed and checksummed. It names its base, and zeros take no room in it.
    #[default]
    Rewarm,
    /// That of Cognition's blockdiff, which is none of these.
    Bdiff,
}

impl DiffFormat {
    pub(crate) fn of(head: &[u8]) -> Option<Self> {
        [(native::MAGIC, Self::Rewarm), (bdiff::MAGIC, Self::Bdiff)]
            .into_iter()
            .find_map(|(magic, format)| head.starts_with(magic).then_some(format))
    }
}

/// What a diff holds. Disks are compared in whole blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diffed {
    /// How much of the target is data that differs from the base.
    pub changed_bytes: u64,
    /// How much of the target is zeros where the base has data.
    pub zeroed_bytes: u64,
    /// The length of the diff.
    pub file_bytes: u64,
}

/// Writes the diff that makes `target` of `base`, strictly from front to back, and flushes `output`. The cost
/// follows what changed.
pub fn diff(
    store: &Store,
    base: &Pin,
    target: &Pin,
    format: DiffFormat,
    output: &mut dyn Write,
    meter: &Meter,
) -> Result<Diffed> {
    let changes = store.changes(base, target, meter)?;
    let mut output = Output::new(output, meter);
    match format {
        DiffFormat::Rewarm => native::write(&changes, base, target, &mut output)?,
        DiffFormat::Bdiff => bdiff::write(&changes, base, target, &mut output)?,
    }
    let total = |ranges: &[Range<u64>]| ranges.iter().map(|range| range.end - range.start).sum();
    Ok(Diffed {
        changed_bytes: total(changes.written()),
        zeroed_bytes: total(changes.zeroed()),
        file_bytes: output.finish()?,
    })
}

/// The written and the zeroed ranges together, in order. Their data is that of [`Changes::read_at`].
fn pieces_of(changes: &Changes<'_>) -> Vec<Piece> {
    let written = changes.written().iter().scan(0, |position, bytes| {
        let piece = Piece { bytes: bytes.clone(), data: Some(*position) };
        *position += piece.len();
        Some(piece)
    });
    let zeroed = changes.zeroed().iter().map(|bytes| Piece { bytes: bytes.clone(), data: None });
    let mut pieces: Vec<_> = written.chain(zeroed).collect();
    pieces.sort_by_key(|piece| piece.bytes.start);
    pieces
}

/// Fills a buffer from a position in a diff's data.
type ReadData<'a> = Box<dyn Fn(&mut [u8], u64) -> Result<()> + Sync + 'a>;

/// A diff that has passed every check that its format allows.
pub(crate) struct Parsed<'a> {
    /// The length of the target.
    len: u64,
    pub layout: Layout,
    read_data: ReadData<'a>,
}

impl Parsed<'_> {
    /// Reads the target, with zeros in place of the base.
    pub(crate) fn read(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        self.layout.read(buf, offset, &self.read_data)
    }
}
