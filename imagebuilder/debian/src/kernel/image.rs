//! Reads a kernel's file.

use elf::ElfBytes;
use elf::abi::{EM_X86_64, PT_NOTE};
use elf::endian::LittleEndian;
use memchr::memmem;

use crate::compression;

/// A kernel that both engines can enter.
pub(super) struct Image {
    pub(super) elf: Vec<u8>,
    pub(super) release: String,
}

impl Image {
    /// Takes an ELF file or a bzImage. An error says what is wrong with it.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let packed = if is_elf(bytes) { Some(bytes) } else { payload(bytes) };
        let packed = packed.ok_or("it is neither an ELF file nor a whole bzImage")?;
        let elf = compression::to_elf(packed).map_err(|error| format!("decompressing it failed: {error}"))?;
        let parsed = ElfBytes::<LittleEndian>::minimal_parse(&elf).ok();
        let parsed =
            parsed.filter(|parsed| parsed.ehdr.e_machine == EM_X86_64).ok_or("it is not for x86-64")?;
        let release = release(&elf).ok_or("it is not Linux")?;
        if !has_pvh_entry(&parsed) {
            return Err("it has no PVH entry point; build it with CONFIG_PVH=y".to_owned());
        }
        Ok(Self { elf, release })
    }
}

pub(super) fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF")
}

/// The compressed ELF inside a bzImage, found as the x86 boot protocol describes.
pub(crate) fn payload(bzimage: &[u8]) -> Option<&[u8]> {
    const SETUP_SECTS: usize = 0x1f1;
    const PAYLOAD_OFFSET: usize = 0x248;
    const PAYLOAD_LENGTH: usize = 0x24c;
    const SECTOR_BYTES: usize = 512;

    let field = |offset: usize| Some(u32::from_le_bytes(*bzimage.get(offset..)?.first_chunk()?) as usize);
    let start = (usize::from(*bzimage.get(SETUP_SECTS)?) + 1) * SECTOR_BYTES + field(PAYLOAD_OFFSET)?;
    bzimage.get(start..start + field(PAYLOAD_LENGTH)?).filter(|payload| !payload.is_empty())
}

/// From the line that the kernel prints first.
fn release(elf: &[u8]) -> Option<String> {
    const BANNER: &[u8] = b"Linux version ";
    memmem::find_iter(elf, BANNER).find_map(|start| {
        let word = elf[start + BANNER.len()..].split(|byte| !byte.is_ascii_graphic()).next()?;
        word.first()?.is_ascii_digit().then(|| String::from_utf8_lossy(word).into_owned())
    })
}

/// Looks for the note `XEN_ELFNOTE_PHYS32_ENTRY`, whose type is 18, by its type and its owner's name.
fn has_pvh_entry(elf: &ElfBytes<LittleEndian>) -> bool {
    let notes = elf.segments().into_iter().flatten().filter(|segment| segment.p_type == PT_NOTE);
    notes
        .filter_map(|segment| elf.segment_data(&segment).ok())
        .any(|notes| memmem::find(notes, b"\x12\0\0\0Xen\0").is_some())
}

/// Whether a virtio driver is built in. Each registers under its own name, with '-' or '_'.
pub(super) fn has_driver(elf: &[u8], module: &str) -> bool {
    ["_", "-"].iter().any(|joint| {
        let name = format!("{}\0", module.replace(['_', '-'], joint));
        memmem::find(elf, name.as_bytes()).is_some()
    })
}
