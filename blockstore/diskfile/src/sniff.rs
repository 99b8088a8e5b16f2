//! Telling a raw disk from what is easily mistaken for one. Every signature has at least 32 bits.

use crate::diff::DiffFormat;
use crate::error::{Error, Result};
use crate::qcow2;
use crate::source::Source;

const VHD_COOKIE: &[u8] = b"conectix";
const VHD_FOOTER_BYTES: u64 = 512;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Raw,
    Qcow2,
    Foreign(Foreign),
}

/// A format that is not imported, with its name as a message has it.
#[derive(Clone, Copy)]
pub(crate) struct Foreign {
    pub name: &'static str,
    remedy: Remedy,
}

#[derive(Clone, Copy)]
enum Remedy {
    /// From the format that `qemu-img` knows by this name.
    Convert(&'static str),
    /// With this program.
    Decompress(&'static str),
    Unpack,
    Apply,
}

impl Foreign {
    pub(crate) fn refusal(self, file: &str) -> Error {
        let advice = match self.remedy {
            Remedy::Convert(format) => {
                format!("convert it with `qemu-img convert -f {format} -O qcow2 FILE NEW` and import that")
            }
            Remedy::Decompress(program) => {
                format!("import it with `{program} -dc FILE | rewarm disk import - NAME`")
            }
            Remedy::Unpack => "unpack it and import the disk that it holds".to_owned(),
            Remedy::Apply => "make a disk from it with `rewarm disk apply FILE NAME`".to_owned(),
        };
        Error::ForeignFormat { file: file.to_owned(), format: self.name, advice }
    }
}

/// Judges by the first bytes alone.
pub(crate) fn by_head(head: &[u8]) -> Kind {
    use Remedy::{Apply, Convert, Decompress, Unpack};
    let has = |at: usize, signature: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(signature));
    let starts = |signatures: &[&[u8]]| signatures.iter().any(|signature| head.starts_with(signature));
    let (name, remedy) = match head {
        _ if has(0, qcow2::MAGIC) => return Kind::Qcow2,
        _ if DiffFormat::of(head) == Some(DiffFormat::Rewarm) => ("a rewarm diff", Apply),
        _ if DiffFormat::of(head) == Some(DiffFormat::Bdiff) => ("a .bdiff diff", Apply),
        [b'K', b'D', b'M', b'V', 1..=3, 0, 0, 0, ..] => ("a VMDK image", Convert("vmdk")),
        _ if starts(&[b"COWD\x01\0\0\0", b"\xBE\xBA\xFE\xCA\0\0\0\0"]) => ("a VMDK image", Convert("vmdk")),
        _ if has(0, b"# Disk DescriptorFile") => ("a VMDK descriptor", Convert("vmdk")),
        _ if has(0, b"vhdxfile") => ("a VHDX image", Convert("vhdx")),
        _ if has(0, VHD_COOKIE) => ("a VHD image", Convert("vpc")),
        _ if has(64, b"\x7F\x10\xDA\xBE\x01\0\x01\0") => ("a VDI image", Convert("vdi")),
        _ if has(0, b"QED\0\0") => ("a QED image", Convert("qed")),
        _ if starts(&[b"WithoutFreeSpace", b"WithouFreSpacExt"]) => {
            ("a Parallels image", Convert("parallels"))
        }
        // The magic is short, so the flags, the level and the operating system must be known ones too.
        [0x1F, 0x8B, 8, ..0x20, _, _, _, _, 0 | 2 | 4, ..=19 | 255, ..] => {
            ("compressed with gzip", Decompress("gzip"))
        }
        _ if has(0, b"\xFD7zXZ\0") => ("compressed with xz", Decompress("xz")),
        // `pzstd` begins with a skippable frame.
        _ if starts(&[b"\x28\xB5\x2F\xFD", b"\x50\x2A\x4D\x18\x04\0\0\0"]) => {
            ("compressed with zstd", Decompress("zstd"))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', ..] if has(4, b"1AY&SY") => {
            ("compressed with bzip2", Decompress("bzip2"))
        }
        [0x04, 0x22, 0x4D, 0x18, 0x40..0x80, ..] | [0x02, 0x21, 0x4C, 0x18, ..] => {
            ("compressed with lz4", Decompress("lz4"))
        }
        _ if has(0, b"PK\x03\x04") => ("a zip archive", Unpack),
        _ if has(0, b"7z\xBC\xAF\x27\x1C") => ("a 7z archive", Unpack),
        _ if has(257, b"ustar\0") || has(257, b"ustar ") => ("a tar archive or an OVA", Unpack),
        _ => return Kind::Raw,
    };
    Kind::Foreign(Foreign { name, remedy })
}

/// Also finds a fixed VHD, which is a raw disk with a footer.
pub(crate) fn by_both_ends(source: &Source) -> Result<Kind> {
    let kind = by_head(&source.head()?);
    if let Kind::Raw = kind
        && let Some(footer) = source.len.checked_sub(VHD_FOOTER_BYTES)
        && source.read_array::<8>(footer, "its last bytes")? == VHD_COOKIE
    {
        return Ok(Kind::Foreign(Foreign { name: "a fixed VHD image", remedy: Remedy::Convert("vpc") }));
    }
    Ok(kind)
}
