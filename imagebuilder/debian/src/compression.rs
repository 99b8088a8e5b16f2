//! The formats that kernels and their modules are compressed in.

use std::io::{self, ErrorKind, Read};

use flate2::read::GzDecoder;
use lzma_rust2::{LzmaReader, XzReader};

/// The format that `lz4 -l` writes, in blocks of this size.
const LZ4_BLOCK_BYTES: usize = 8 << 20;

/// Returns the ELF file that `bytes` are or hold. Whatever follows a compressed stream is ignored.
pub(crate) fn to_elf(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut reader: Box<dyn Read> = match bytes {
        [0x7f, b'E', b'L', b'F', ..] => Box::new(bytes),
        [0x1f, 0x8b, ..] => Box::new(GzDecoder::new(bytes)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(XzReader::new(bytes, false)),
        [0x5d, 0, 0, ..] => Box::new(LzmaReader::new_mem_limit(bytes, u32::MAX, None)?),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(bytes)?.single_frame()),
        [0x02, 0x21, 0x4c, 0x18, blocks @ ..] => return from_lz4(blocks),
        _ => return Err(io::Error::new(ErrorKind::InvalidData, "it is not in gzip, lz4, lzma, xz or zstd")),
    };
    let mut elf = Vec::new();
    reader.read_to_end(&mut elf)?;
    Ok(elf)
}

/// Each block follows its length. The format has no end mark, and a kernel's build appends one number to it.
fn from_lz4(mut blocks: &[u8]) -> io::Result<Vec<u8>> {
    let mut elf = Vec::new();
    while let Some((length, rest)) = blocks.split_first_chunk().filter(|(_, rest)| !rest.is_empty()) {
        let (block, rest) =
            rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(ErrorKind::UnexpectedEof)?;
        elf.extend(lz4_flex::block::decompress(block, LZ4_BLOCK_BYTES).map_err(io::Error::other)?);
        blocks = rest;
    }
    Ok(elf)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn each_compressor_of_a_kernels_build_is_undone_despite_the_appended_size() {
        let mut elf = b"\x7fELF".to_vec();
        elf.extend((0..LZ4_BLOCK_BYTES + 1000).map(|index| (index / 4096).to_le_bytes()[0]));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &elf).unwrap();
        let compressed = |command: &str| {
            let mut words = command.split(' ');
            let output = Command::new(words.next().unwrap()).args(words).arg("-c").arg(file.path()).output();
            [output.unwrap().stdout, u32::try_from(elf.len()).unwrap().to_le_bytes().to_vec()].concat()
        };
        for command in ["gzip -1", "lz4 -l", "lzma -0", "xz --check=crc32 --x86 --lzma2=preset=0", "zstd"] {
            let bytes = compressed(command);
            assert!(to_elf(&bytes).unwrap() == elf, "{command}");
            assert!(to_elf(&bytes[..bytes.len() / 2]).is_err(), "{command}");
        }
        assert!(to_elf(&compressed("bzip2")).unwrap_err().to_string().contains("gzip, lz4"));
    }
}
