//! An overlay's log: its base, its length, and the blocks that it has claimed.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::files::Locked;
use crate::format::{Fields, Format, PREAMBLE_BYTES, checksum, narrow};
use crate::ranges::BlockSet;
use crate::{BLOCK_BYTES, MAX_DISK_BYTES, ManifestId};

pub(super) const FORMAT: Format = Format { name: "overlay", magic: *b"RWRMOVLY", version: 1 };
const FILE_NAME: &str = "log";
const CHECKSUM_BYTES: usize = 8;
const HEADER_BYTES: usize = 64;
/// Divides both the header and a sector, so power loss keeps or drops a record whole.
const RECORD_BYTES: usize = 16;

/// What a log says.
pub(crate) struct Contents {
    pub base: ManifestId,
    pub len: u64,
    pub claimed: BlockSet,
    /// Where the next record goes.
    end: u64,
}

impl Contents {
    /// Reads the log of an overlay that another process may have open.
    #[cfg(feature = "index")]
    pub(crate) fn load(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        Self::read(&File::open(&path).context("open overlay", &path)?, &path)
    }

    fn read(file: &File, path: &Path) -> Result<Self> {
        let header = FORMAT.read_header::<HEADER_BYTES>(file, path)?;
        let mut contents = Self::decode_header(&header)
            .ok_or_else(|| FORMAT.damaged(path, 0, "the header does not match its checksum"))?;
        let mut input = BufReader::with_capacity(64 << 10, file);
        input.seek(SeekFrom::Start(contents.end)).context("read", path)?;
        loop {
            let mut record = [0; RECORD_BYTES];
            match input.read_exact(&mut record) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(contents),
                result => result.context("read", path)?,
            }
            // Zeros are records that power loss dropped, from a flush that was never acknowledged.
            if record != [0; RECORD_BYTES] {
                let blocks = decode_record(&record)
                    .filter(|blocks| blocks.end <= contents.len.div_ceil(BLOCK_BYTES))
                    .ok_or_else(|| FORMAT.damaged(path, contents.end, "the record is invalid"))?;
                contents.claimed.insert(blocks);
            }
            contents.end += RECORD_BYTES as u64;
        }
    }

    fn decode_header(header: &[u8]) -> Option<Self> {
        let mut fields = Fields(&unseal(header)?[PREAMBLE_BYTES..]);
        let (_padding, base, len) = (fields.u32()?, ManifestId(fields.array()?), fields.u64()?);
        let (claimed, end) = (BlockSet::default(), HEADER_BYTES as u64);
        (len <= MAX_DISK_BYTES).then_some(Self { base, len, claimed, end })
    }
}

/// A log open for appending. Its lock keeps a second writer out of the overlay.
pub(super) struct Log {
    file: Locked,
    path: PathBuf,
    end: u64,
}

impl Log {
    pub(super) fn create(dir: &Path, base: ManifestId, len: u64) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let file = Locked::new(file.context("create overlay", &path)?, FORMAT.name, dir)?;
        let mut header = FORMAT.preamble();
        header.extend([0; 4]);
        header.extend(base.0);
        header.extend(len.to_le_bytes());
        seal(&mut header, 0);
        file.0.write_all_at(&header, 0).context("write", &path)?;
        Ok(Self { file, path, end: HEADER_BYTES as u64 })
    }

    pub(super) fn open(dir: &Path) -> Result<(Self, Contents)> {
        let path = dir.join(FILE_NAME);
        let file = File::options().read(true).write(true).open(&path).context("open overlay", &path)?;
        let file = Locked::new(file, FORMAT.name, dir)?;
        let contents = Contents::read(&file.0, &path)?;
        Ok((Self { file, path, end: contents.end }, contents))
    }

    /// Records `claims`, whose data must be durable already. Returns whether there were any.
    pub(super) fn append(&mut self, claims: &BlockSet) -> Result<bool> {
        let mut records = Vec::new();
        for blocks in claims.iter() {
            let start = records.len();
            records.extend(narrow::<u32, _>(blocks.start).to_le_bytes());
            records.extend(narrow::<u32, _>(blocks.end - 1).to_le_bytes());
            seal(&mut records, start);
        }
        self.file.0.write_all_at(&records, self.end).context("write", &self.path)?;
        self.end += records.len() as u64;
        Ok(!records.is_empty())
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.file.0.sync_data().context("sync", &self.path)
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
