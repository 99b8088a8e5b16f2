//! A disk's worth of seeded data that compresses about as a development machine's does, and never repeats.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rand::rngs::SmallRng;
use rand::{Rng, RngCore, SeedableRng};

const DISK_BYTES: usize = 1 << 30;
const FILE_BYTES: usize = 256 << 10;
const WORDS: usize = 4096;

/// Writes the disk unless an earlier run did.
pub(super) fn make(path: &Path) -> Result<PathBuf> {
    if path.exists() {
        return Ok(path.to_owned());
    }
    let mut random = SmallRng::seed_from_u64(1);
    let words: Vec<Vec<u8>> = (0..WORDS)
        .map(|_| (0..random.random_range(2..14)).map(|_| random.random_range(b'a'..=b'z')).collect())
        .collect();
    let unfinished = path.with_extension("unfinished");
    let mut output = BufWriter::new(std::fs::File::create(&unfinished)?);
    for _ in 0..DISK_BYTES / FILE_BYTES {
        let mut file = Vec::new();
        match random.random_range(0..10) {
            0..6 => source_code(&mut random, &words, &mut file),
            6..9 => table(&mut random, &mut file),
            _ => {
                file.resize(FILE_BYTES, 0);
                random.fill_bytes(&mut file);
            }
        }
        output.write_all(&file[..FILE_BYTES])?;
    }
    output.flush()?;
    std::fs::rename(unfinished, path)?;
    Ok(path.to_owned())
}

/// Indented lines of words, a few of which are far more common than the rest.
fn source_code(random: &mut SmallRng, words: &[Vec<u8>], file: &mut Vec<u8>) {
    while file.len() < FILE_BYTES {
        file.resize(file.len() + 4 * random.random_range(0..4), b' ');
        for _ in 0..random.random_range(1..9) {
            file.extend(&words[random.random_range(0..WORDS) >> random.random_range(0..12)]);
            file.push(b"  _.(,"[random.random_range(0..6)]);
        }
        file.extend(b");\n");
    }
}

/// Records of a rising address and two small numbers, as in a symbol table.
fn table(random: &mut SmallRng, file: &mut Vec<u8>) {
    let mut address = u64::from(random.next_u32());
    while file.len() < FILE_BYTES {
        address += 8 * random.random_range(1..32);
        file.extend(
            [address, random.random_range(0..4), random.random_range(0..512)]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
    }
}
