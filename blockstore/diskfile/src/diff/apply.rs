//! Making a disk from a diff and its base.

use std::io;
use std::ops::Range;

use rewarm_blockstore::{BLOCK_SIZE, Contents, Ingested, ManifestId, Meter, Patch, Pin, Reader, Store};

use super::{DiffFormat, Parsed, bdiff, native};
use crate::error::{Error, Result};
use crate::narrow;
use crate::source::{Input, STREAM_NAME, Source, read_head};

/// Stores the disk that a diff of either format makes of its base, at a cost that follows the diff's size.
///
/// With no `base`, our own diff finds its base in the store, and a .bdiff applies over zeros.
pub fn apply(store: &Store, input: Input<'_>, base: Option<&Pin>, meter: &Meter) -> Result<Ingested> {
    let format_of = |head: &[u8], file: &str| {
        let expected = "a rewarm diff or a .bdiff";
        DiffFormat::of(head).ok_or_else(|| Error::WrongFormat { file: file.to_owned(), expected })
    };
    let (format, source) = match input {
        Input::Path(path) => {
            let source = Source::open(path)?;
            (format_of(&source.head()?, &source.name)?, source)
        }
        Input::Stream(stream) => {
            let head = read_head(stream)?;
            (format_of(&head, STREAM_NAME)?, Source::spool(store, &head, stream, meter)?)
        }
    };
    match format {
        DiffFormat::Rewarm => apply_native(store, &source, base, meter),
        DiffFormat::Bdiff => {
            let header = bdiff::Header::read(&source)?;
            // blockdiff records "no base" as a base of the target's size.
            if header.base_len != base.map_or(header.target_len, Pin::len) {
                return Err(wrong_base(&source, None, header.base_len, base));
            }
            ingest(store, &header.read_body(&source)?, base, meter)
        }
    }
}

fn apply_native(store: &Store, source: &Source, given: Option<&Pin>, meter: &Meter) -> Result<Ingested> {
    let header = native::Header::read(source)?;
    let refusal = || wrong_base(source, Some(header.base), header.base_len, given);
    let base = match given {
        Some(given) if given.manifest() == header.base => Some(given.clone()),
        Some(_) => return Err(refusal()),
        None if header.base == ManifestId::of_zeros(header.base_len) => None,
        None => match store.pin(header.base) {
            Err(rewarm_blockstore::Error::UnknownManifest { .. }) => return Err(refusal()),
            found => Some(found?),
        },
    };
    let made = ingest(store, &header.read_body(source, meter)?, base.as_ref(), meter)?;
    if made.manifest != header.target {
        let file = source.name.clone();
        return Err(Error::WrongResult { file, expected: header.target, made: made.manifest });
    }
    Ok(made)
}

fn wrong_base(source: &Source, needed: Option<ManifestId>, needed_len: u64, given: Option<&Pin>) -> Error {
    let given = given.map(|pin| (pin.manifest(), pin.len()));
    Error::WrongBase { file: source.name.clone(), needed, needed_len, given }
}

fn ingest(store: &Store, diff: &Parsed<'_>, base: Option<&Pin>, meter: &Meter) -> Result<Ingested> {
    let mut patch = base.map_or_else(|| Patch::new(diff.len), |base| Patch::over(base, diff.len))?;
    for piece in diff.layout.pieces() {
        match piece.data {
            Some(_) => patch.write(piece.bytes.clone()),
            None => patch.zero(piece.bytes.clone()),
        }
    }
    // A reader costs what the whole base holds, so there is one only if a block needs it. It is not opened
    // on first use, since resolving waits for the thread pool whose threads would be waiting for it.
    let base = base.filter(|base| mixes_with_base(diff, base.len()));
    let base = base.map(|base| store.reader(base)).transpose()?;
    Ok(store.ingest_patch(patch, &Patched { diff, base }, meter)?)
}

/// Whether any block that must be stored anew keeps some bytes of the base.
fn mixes_with_base(diff: &Parsed<'_>, base_len: u64) -> bool {
    let splits_block = |offset: u64| !offset.is_multiple_of(BLOCK_SIZE as u64);
    let shrinks = diff.len < base_len;
    diff.layout
        .gaps(0..diff.len)
        .take_while(|gap| gap.start < base_len)
        .any(|Range { start, end }| splits_block(start) || (splits_block(end) && (end < diff.len || shrinks)))
}

/// The blocks of the result that the diff touches.
struct Patched<'a> {
    diff: &'a Parsed<'a>,
    base: Option<Reader>,
}

impl Patched<'_> {
    fn read(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        self.diff.read(buf, offset)?;
        let Some(base) = &self.base else { return Ok(()) };
        let end = base.len().clamp(offset, offset + buf.len() as u64);
        self.diff.layout.gaps(offset..end).try_for_each(|gap| {
            Ok(base.read_at(&mut buf[narrow(gap.start - offset)..narrow(gap.end - offset)], gap.start)?)
        })
    }
}

impl Contents for Patched<'_> {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()> {
        self.read(buf, offset).map_err(io::Error::other)
    }
}
