//! A VM's one log: its serial console, and the last words of its process.
//!
//! It is the VM process's standard error. The guest decides how much is written, so it is bounded.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub(crate) const FILE_NAME: &str = "console.log";

const MAX_BYTES: u64 = 1024 * 1024;

/// Appends to standard error, and drops the older half of it at [`MAX_BYTES`].
#[derive(Default)]
pub(crate) struct ConsoleLog {
    bytes: u64,
}

impl Write for ConsoleLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes >= MAX_BYTES {
            let mut file = File::from(io::stderr().as_fd().try_clone_to_owned()?);
            self.bytes = halve(&mut file)?;
        }
        // A full host disk costs the log, not the VM.
        _ = io::stderr().write_all(bytes);
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn create(directory: &Path) -> io::Result<File> {
    File::options().create(true).read(true).append(true).open(directory.join(FILE_NAME))
}

fn halve(file: &mut File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let mut kept = vec![0; length.min(MAX_BYTES / 2).try_into().map_err(io::Error::other)?];
    let start = length - kept.len() as u64;
    file.read_exact_at(&mut kept, start)?;
    file.set_len(0)?;
    file.write_all(&kept)?;
    Ok(kept.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_log_keeps_its_newer_half() {
        let directory = tempfile::tempdir().unwrap();
        let mut file = create(directory.path()).unwrap();
        file.write_all(&vec![b'o'; 512 * 1024]).unwrap();
        file.write_all(&vec![b'n'; 512 * 1024]).unwrap();
        assert_eq!(halve(&mut file).unwrap(), 512 * 1024);
        assert_eq!(std::fs::read(directory.path().join(FILE_NAME)).unwrap(), vec![b'n'; 512 * 1024]);
    }
}
