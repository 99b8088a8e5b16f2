//! Our own diff: a header that names both disks, a table of ranges, compressed chunks, and a checksum.

use std::ops::Range;

use blake3::{Hash, Hasher, OUT_LEN};
use rewarm_blockstore::{BLOCK_SIZE, Changes, ManifestId, Meter, Pin};

use super::layout::{Layout, Piece, check_count};
use super::output::{CHUNK_BYTES, Output};
use super::{Parsed, pieces_of};
use crate::decoded::Decoded;
use crate::error::{Error, Result};
use crate::source::Source;
use crate::{field, narrow};

pub(super) const MAGIC: &[u8] = b"RWRMDIFF";
const VERSION: u32 = 1;
const FIELD_BYTES: usize = 96;
const HEADER_BYTES: usize = FIELD_BYTES + OUT_LEN;
const RANGE_BYTES: usize = 9;
const ZEROS: u8 = 0;
const DATA: u8 = 1;
const BLOCK_BYTES: u64 = BLOCK_SIZE as u64;
/// More than zstd makes of a chunk that does not compress.
const MAX_STORED_BYTES: u64 = CHUNK_BYTES + CHUNK_BYTES / 64;
const LEVEL: i32 = 3;

pub(super) fn write(changes: &Changes<'_>, base: &Pin, target: &Pin, output: &mut Output<'_>) -> Result<()> {
    let pieces = pieces_of(changes);
    let mut front = [MAGIC, &VERSION.to_le_bytes()].concat();
    for disk in [base, target] {
        front.extend(disk.manifest().to_bytes());
        front.extend(disk.len().to_le_bytes());
    }
    front.extend(narrow::<u32, _>(check_count(pieces.len() as u64)?).to_le_bytes());
    front.extend(blake3::hash(&front).as_bytes());
    for Piece { bytes, data } in &pieces {
        front.push(if data.is_some() { DATA } else { ZEROS });
        for byte in [bytes.start, bytes.end - 1] {
            front.extend(narrow::<u32, _>(byte / BLOCK_BYTES).to_le_bytes());
        }
    }
    let mut hasher = Hasher::new();
    hasher.update(&front);
    output.write(&front)?;

    let data_len = pieces.iter().filter(|piece| piece.data.is_some()).map(Piece::len).sum();
    let encode = |position, mut chunk: Vec<u8>| {
        changes.read_at(&mut chunk, position)?;
        let stored = zstd::bulk::compress(&chunk, LEVEL).map_err(|cause| Error::Write { cause })?;
        Ok([&narrow::<u32, _>(stored.len()).to_le_bytes()[..], &stored].concat())
    };
    output.write_chunks(data_len, encode, |encoded| {
        hasher.update(encoded);
    })?;
    output.write(hasher.finalize().as_bytes())
}

pub(crate) struct Header {
    pub base: ManifestId,
    pub base_len: u64,
    pub target: ManifestId,
    target_len: u64,
    ranges: u64,
}

impl Header {
    /// The header has a checksum of its own, so that damage to it is never reported as a wrong base.
    pub(crate) fn read(source: &Source) -> Result<Self> {
        let found = u32::from_le_bytes(source.read_array(MAGIC.len() as u64, "its header")?);
        if found > VERSION {
            return Err(Error::NewerVersion { file: source.name.clone(), found, supported: VERSION });
        }
        let header: [u8; HEADER_BYTES] = source.read_array(0, "its header")?;
        if found != VERSION || !is_intact(blake3::hash(&header[..FIELD_BYTES]), field(&header, FIELD_BYTES)) {
            return Err(source.damaged(0, "the header does not match its checksum"));
        }
        Ok(Self {
            base: ManifestId::from_bytes(field(&header, 12)),
            base_len: source.check_disk_len(u64::from_le_bytes(field(&header, 44)))?,
            target: ManifestId::from_bytes(field(&header, 52)),
            target_len: source.check_disk_len(u64::from_le_bytes(field(&header, 84)))?,
            ranges: check_count(u32::from_le_bytes(field(&header, 92)).into())?,
        })
    }

    /// Reads the whole file to check it, and notes where its chunks are.
    pub(crate) fn read_body<'a>(&self, source: &'a Source, meter: &Meter) -> Result<Parsed<'a>> {
        meter.expect(source.len);
        let mut scan = Scan { source, meter, hasher: Hasher::new(), position: 0 };
        scan.take(HEADER_BYTES as u64, "its header")?;
        let table = scan.take(self.ranges * RANGE_BYTES as u64, "its table of ranges")?;
        let (layout, data_len) = self.parse_table(source, &table)?;
        let mut stored = Vec::new();
        for _ in 0..data_len.div_ceil(CHUNK_BYTES) {
            let at = scan.position;
            let len = u32::from_le_bytes(field(&scan.take(4, "its data")?, 0)).into();
            if !(1..=MAX_STORED_BYTES).contains(&len) {
                return Err(source.damaged(at, "a chunk's length is out of range"));
            }
            stored.push(scan.position..scan.position + len);
            scan.take(len, "its data")?;
        }
        let (at, computed) = (scan.position, scan.hasher.finalize());
        if !is_intact(computed, field(&scan.take(OUT_LEN as u64, "its checksum")?, 0)) {
            return Err(source.damaged(at, "the diff does not match its checksum"));
        }
        if scan.position < source.len {
            return Err(source.damaged(scan.position, "bytes follow the end of the diff"));
        }
        let chunks = Chunks { source, stored, data_len, decoded: Decoded::default() };
        let read_data = Box::new(move |buf: &mut [u8], position| chunks.read(buf, position));
        Ok(Parsed { len: self.target_len, layout, read_data })
    }

    /// Also returns the length of the data.
    fn parse_table(&self, source: &Source, table: &[u8]) -> Result<(Layout, u64)> {
        let (mut pieces, mut data_len, mut covered) = (Vec::new(), 0, 0);
        for (index, range) in table.chunks(RANGE_BYTES).enumerate() {
            let [first, last] =
                [1, 5].map(|at| u64::from(u32::from_le_bytes(field(range, at))) * BLOCK_BYTES);
            if range[0] > DATA || first < covered || last < first || last >= self.target_len {
                let at = HEADER_BYTES + index * RANGE_BYTES;
                return Err(source.damaged(at as u64, "a range is malformed or out of order"));
            }
            covered = self.target_len.min(last + BLOCK_BYTES);
            let data = (range[0] == DATA).then_some(data_len);
            data_len += data.map_or(0, |_| covered - first);
            pieces.push(Piece { bytes: first..covered, data });
        }
        Ok((Layout::new(pieces), data_len))
    }
}

/// A fuzzer cannot find checksums, and what lies behind them must withstand it too.
fn is_intact(computed: Hash, recorded: [u8; OUT_LEN]) -> bool {
    cfg!(fuzzing) || computed == recorded
}

/// Reads a file from front to back, hashing it.
struct Scan<'a> {
    source: &'a Source,
    meter: &'a Meter,
    hasher: Hasher,
    position: u64,
}

impl Scan<'_> {
    fn take(&mut self, len: u64, part: &'static str) -> Result<Vec<u8>> {
        let bytes = self.source.read_vec(self.position, len, part)?;
        self.hasher.update(&bytes);
        self.position += len;
        self.meter.advance(len)?;
        Ok(bytes)
    }
}

struct Chunks<'a> {
    source: &'a Source,
    stored: Vec<Range<u64>>,
    data_len: u64,
    decoded: Decoded,
}

impl Chunks<'_> {
    fn read(&self, buf: &mut [u8], position: u64) -> Result<()> {
        let end = position + buf.len() as u64;
        (position / CHUNK_BYTES..end.div_ceil(CHUNK_BYTES)).try_for_each(|number| {
            let start = number * CHUNK_BYTES;
            let len = CHUNK_BYTES.min(self.data_len - start);
            let (from, to) = (position.max(start), end.min(start + len));
            let part = &mut buf[narrow(from - position)..narrow(to - position)];
            self.decoded.read((0, number), narrow(len), part, narrow(from - start), |chunk| {
                self.decode(&self.stored[narrow::<usize, _>(number)], chunk)
            })
        })
    }

    fn decode(&self, stored: &Range<u64>, chunk: &mut [u8]) -> Result<()> {
        let input = self.source.read_vec(stored.start, stored.end - stored.start, "its data")?;
        match zstd::zstd_safe::decompress(chunk, &input) {
            Ok(len) if len == chunk.len() => Ok(()),
            _ => Err(self.source.damaged(stored.start, "a chunk does not decode")),
        }
    }
}
