//! A qcow2 header and its extensions. Integers are big-endian.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::check_magic;
use crate::error::{Error, Result};
use crate::source::Source;
use crate::{field, narrow};

const V2_BYTES: u64 = 72;
const V3_BYTES: u64 = 104;
pub(super) const SECTOR_BYTES: u64 = 512;
/// These two limits are QEMU's.
const MAX_L1_ENTRIES: u64 = 4 << 20;
const MAX_BACKING_NAME_BYTES: u64 = 1023;

/// Only reference counts are stale in a dirty image, and reading needs none.
const DIRTY: u64 = 1;
const CORRUPT: u64 = 1 << 1;
const EXTERNAL_DATA: u64 = 1 << 2;
const COMPRESSION_TYPE: u64 = 1 << 3;
const EXTENDED_L2: u64 = 1 << 4;

const END_OF_EXTENSIONS: u32 = 0;
const BACKING_FORMAT: u32 = 0xE279_2ACA;

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Deflate,
    Zstd,
}

pub(super) struct Backing {
    pub name: PathBuf,
    pub format: Option<String>,
}

pub(super) struct Header {
    pub version: u32,
    /// The length of the disk.
    pub len: u64,
    pub cluster_bits: u32,
    pub is_extended: bool,
    pub codec: Codec,
    pub l1_offset: u64,
    pub backing: Option<Backing>,
}

impl Header {
    pub(super) fn read(source: &Source) -> Result<Self> {
        check_magic(&source.head()?, &source.name)?;
        let version = u32::from_be_bytes(source.read_array(4, "its header")?);
        let fixed = match version {
            1 => return Err(unsupported(source, "it is qcow version 1; convert it with `qemu-img convert`")),
            2 => source.read_vec(0, V2_BYTES, "its header")?,
            3 => source.read_vec(0, V3_BYTES, "its header")?,
            _ => return Err(unsupported(source, &format!("qcow version {version} is unknown"))),
        };
        let u32_at = |at| u32::from_be_bytes(field(&fixed, at));
        let u64_at = |at| u64::from_be_bytes(field(&fixed, at));
        let (features, header_len) =
            if version == 2 { (0, V2_BYTES) } else { (u64_at(72), u32_at(100).into()) };
        check_features(source, features, u32_at(32))?;

        let (cluster_bits, is_extended) = (u32_at(20), features & EXTENDED_L2 != 0);
        if !(if is_extended { 14 } else { 9 }..=21).contains(&cluster_bits) {
            return Err(source.damaged(20, "the cluster size is out of range"));
        }
        if !(fixed.len() as u64..=1 << cluster_bits).contains(&header_len) {
            return Err(source.damaged(100, "the header's length is out of range"));
        }
        let header = Self {
            version,
            // QEMU drops a last, partial sector.
            len: source.check_disk_len(u64_at(24))? / SECTOR_BYTES * SECTOR_BYTES,
            cluster_bits,
            is_extended,
            codec: read_codec(source, features, header_len)?,
            l1_offset: u64_at(40),
            backing: read_backing(source, u64_at(8), u32_at(16).into(), header_len, 1 << cluster_bits)?,
        };
        if !(header.tables()..=MAX_L1_ENTRIES).contains(&u32_at(36).into()) {
            return Err(source.damaged(36, "the L1 table's size does not suit the disk's"));
        }
        if !header.l1_offset.is_multiple_of(header.cluster_bytes()) {
            return Err(source.damaged(40, "the L1 table does not start at a cluster"));
        }
        source.require(header.l1_offset, header.tables() * 8, "its L1 table")?;
        Ok(header)
    }

    pub(super) fn cluster_bytes(&self) -> u64 {
        1 << self.cluster_bits
    }

    pub(super) fn entry_bytes(&self) -> u64 {
        if self.is_extended { 16 } else { 8 }
    }

    /// How much of the disk one L2 table maps.
    pub(super) fn table_span(&self) -> u64 {
        (self.cluster_bytes() / self.entry_bytes()) << self.cluster_bits
    }

    /// How many entries of the L1 table map the disk. Any more belong to a snapshot's machine state.
    pub(super) fn tables(&self) -> u64 {
        self.len.div_ceil(self.table_span())
    }
}

fn check_features(source: &Source, features: u64, encryption: u32) -> Result<()> {
    let unknown = features & !(DIRTY | CORRUPT | EXTERNAL_DATA | COMPRESSION_TYPE | EXTENDED_L2);
    let cause = if unknown != 0 {
        &format!("it needs qcow2 features that are unknown (incompatible bits {unknown:#x})")
    } else if encryption != 0 {
        "it is encrypted; decrypt it with `qemu-img convert`"
    } else if features & CORRUPT != 0 {
        "QEMU has marked it as corrupt; repair it with `qemu-img check -r all`"
    } else if features & EXTERNAL_DATA != 0 {
        "it has an external data file; make one file of them with `qemu-img convert`"
    } else {
        return Ok(());
    };
    Err(unsupported(source, cause))
}

fn read_codec(source: &Source, features: u64, header_len: u64) -> Result<Codec> {
    let [codec] = if header_len > V3_BYTES { source.read_array(V3_BYTES, "its header")? } else { [0] };
    match (codec, features & COMPRESSION_TYPE != 0) {
        (0, false) => Ok(Codec::Deflate),
        (1, true) => Ok(Codec::Zstd),
        (0 | 1, _) => Err(source.damaged(V3_BYTES, "the compression type contradicts its feature bit")),
        _ => Err(unsupported(source, &format!("compression type {codec} is unknown"))),
    }
}

/// The extensions lie between the header and the backing file's name, which starts in the first cluster.
fn read_backing(
    source: &Source,
    name_offset: u64,
    name_len: u64,
    header_len: u64,
    cluster_bytes: u64,
) -> Result<Option<Backing>> {
    if name_offset == 0 || name_len == 0 {
        return Ok(None);
    }
    if name_len > MAX_BACKING_NAME_BYTES || name_offset > cluster_bytes - name_len.min(cluster_bytes) {
        return Err(source.damaged(8, "the backing file's name is too long or out of place"));
    }
    let first = source.read_vec(0, name_offset + name_len, "its backing file's name")?;
    let (before, name) = first.split_at(narrow(name_offset));
    let mut backing = Backing { name: OsStr::from_bytes(name).into(), format: None };
    let mut at: usize = narrow(header_len);
    while let Some((start, rest)) = before.get(at..).and_then(<[u8]>::split_first_chunk::<8>) {
        let (kind, len) = (u32::from_be_bytes(field(start, 0)), u32::from_be_bytes(field(start, 4)) as usize);
        let data = rest.get(..len).ok_or_else(|| source.damaged(at as u64, "an extension is too long"))?;
        match kind {
            END_OF_EXTENSIONS => break,
            BACKING_FORMAT if len > 15 => return Err(source.damaged(at as u64, "an extension is too long")),
            BACKING_FORMAT if len > 0 => backing.format = Some(String::from_utf8_lossy(data).into_owned()),
            _ => {}
        }
        at += start.len() + len.next_multiple_of(8);
    }
    Ok(Some(backing))
}

fn unsupported(source: &Source, cause: &str) -> Error {
    Error::Unsupported { file: source.name.clone(), cause: cause.to_owned() }
}
