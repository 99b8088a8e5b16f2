//! Restores with no `cache/`, no daemon, and none of the store in the page cache.

use std::fs::{self, File};
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::samples::{Samples, print_comparisons};
use crate::subject::{FULL, STANDARD, Subject};

/// A small guest and one with 2 GiB in use, in turn.
pub(crate) fn run(subject: &Subject, count: usize) -> Result<()> {
    let images = [STANDARD, FULL];
    images.into_iter().try_for_each(|image| subject.prepare(image))?;
    let mut rows = ["cold", "cold, with 2 GiB in Redis"].map(Samples::new);
    for _ in 0..count {
        for (image, samples) in images.into_iter().zip(&mut rows) {
            subject.rewarm(&["shutdown"])?;
            fs::remove_dir_all(subject.data_dir().join("cache"))?;
            nix::unistd::sync();
            evict(&subject.data_dir())?;
            samples.record(Instant::now(), subject.rewarm(&["run", image.name, "--", "true"]));
        }
    }
    let [small, full] = &rows;
    print_comparisons([(full, small)]);
    Ok(())
}

fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| evict(&entry?.path()));
    }
    Ok(posix_fadvise(File::open(path)?, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?)
}
