//! A layer's log: what lies beneath the layer, the disk's length, and the blocks that the layer has claimed.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::format::{Fields, Format, PREAMBLE_BYTES, checksum, narrow};
use crate::ranges::BlockSet;
use crate::{BLOCK_BYTES, MAX_DISK_BYTES};

pub(super) const FORMAT: Format = Format { name: "overlay", magic: *b"RWRMOVLY", version: 1 };
const CHECKSUM_BYTES: usize = 8;
const HEADER_BYTES: usize = 64;
/// Divides both the header and a sector, so power loss keeps or drops a record whole.
const RECORD_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Header {
    /// In `log`, the lowest layer that the base does not include. In `log.K`, K.
    pub layer: u32,
    /// In `log`, the base's manifest id. In `log.K`, the mark of the freeze that began the layer.
    pub beneath: [u8; 32],
    pub len: u64,
}

impl Header {
    /// `None` if the log is missing, or a crash left it without a header before it was first synced.
    pub(super) fn load(path: &Path) -> Result<Option<Self>> {
        Ok(Log::open(path, false)?.map(|(_, header)| header))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = FORMAT.preamble();
        bytes.extend(self.layer.to_le_bytes());
        bytes.extend(self.beneath);
        bytes.extend(self.len.to_le_bytes());
        seal(&mut bytes, 0);
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(&unseal(bytes)?[PREAMBLE_BYTES..]);
        let (layer, beneath, len) = (fields.u32()?, fields.array()?, fields.u64()?);
        (len <= MAX_DISK_BYTES).then_some(Self { layer, beneath, len })
    }
}

pub(super) struct Log {
    file: File,
    path: PathBuf,
    /// Where the next record goes.
    end: u64,
    is_synced: bool,
}

impl Log {
    /// Replaces whatever is at `path`.
    pub(super) fn create(path: &Path, header: Header) -> Result<Self> {
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        let file = file.context("create overlay", path)?;
        file.write_all_at(&header.encode(), 0).context("write", path)?;
        Ok(Self::new(file, path))
    }

    /// `None` as for [`Header::load`]. The records must be read before any is appended.
    pub(super) fn open(path: &Path, writable: bool) -> Result<Option<(Self, Header)>> {
        let file = match File::options().read(true).write(writable).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.context("open overlay", path)?,
        };
        let mut start = [0; HEADER_BYTES];
        let read = file.read_at(&mut start, 0).context("read", path)?;
        if start[..read].iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        let header = Header::decode(&FORMAT.read_header::<HEADER_BYTES>(&file, path)?)
            .ok_or_else(|| FORMAT.damaged(path, 0, "the header does not match its checksum"))?;
        Ok(Some((Self::new(file, path), header)))
    }

    fn new(file: File, path: &Path) -> Self {
        // The last writer of a log that is reopened may have ended before its sync.
        Self { file, path: path.to_owned(), end: HEADER_BYTES as u64, is_synced: false }
    }

    pub(super) fn read_claims(&mut self, disk_len: u64) -> Result<BlockSet> {
        let (path, mut claimed) = (&self.path, BlockSet::default());
        let mut input = BufReader::with_capacity(64 << 10, &self.file);
        input.seek(SeekFrom::Start(self.end)).context("read", path)?;
        loop {
            let mut record = [0; RECORD_BYTES];
            match input.read_exact(&mut record) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(claimed),
                result => result.context("read", path)?,
            }
            // Zeros are records that power loss dropped, from a flush that was never acknowledged.
            if record != [0; RECORD_BYTES] {
                let blocks = decode_record(&record)
                    .filter(|blocks| blocks.end <= disk_len.div_ceil(BLOCK_BYTES))
                    .ok_or_else(|| FORMAT.damaged(path, self.end, "the record is invalid"))?;
                claimed.insert(blocks);
            }
            self.end += RECORD_BYTES as u64;
        }
    }

    /// Records `claims`, whose data must be durable already.
    pub(super) fn append(&mut self, claims: &BlockSet) -> Result<()> {
        let mut records = Vec::new();
        for blocks in claims.iter() {
            let start = records.len();
            records.extend(narrow::<u32, _>(blocks.start).to_le_bytes());
            records.extend(narrow::<u32, _>(blocks.end - 1).to_le_bytes());
            seal(&mut records, start);
        }
        self.is_synced &= records.is_empty();
        self.file.write_all_at(&records, self.end).context("write", &self.path)?;
        self.end += records.len() as u64;
        Ok(())
    }

    pub(super) fn sync(&mut self) -> Result<()> {
        if !self.is_synced {
            self.file.sync_data().context("sync", &self.path)?;
            self.is_synced = true;
        }
        Ok(())
    }
}

fn decode_record(record: &[u8]) -> Option<Range<u64>> {
    let mut fields = Fields(unseal(record)?);
    Some(fields.u32()?.into()..u64::from(fields.u32()?) + 1)
}

/// Appends the checksum of the bytes from `start` on.
fn seal(bytes: &mut Vec<u8>, start: usize) {
    bytes.extend(checksum::<CHECKSUM_BYTES>(&[&bytes[start..]]));
}

fn unseal(sealed: &[u8]) -> Option<&[u8]> {
    let (body, expected) = sealed.split_last_chunk::<CHECKSUM_BYTES>()?;
    (*expected == checksum(&[body])).then_some(body)
}
