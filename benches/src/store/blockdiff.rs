//! blockdiff, which compares where files lie on XFS and never reads them.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::Result;

use super::diffs::Diffs;
use super::host::{finish, require_root, time};
use super::series::{LAST, Series};
use super::{Bench, sparse};

const XFS_BYTES: u64 = 16 << 30;

pub(super) fn measure(bench: &Bench, program: &Path, series: &Series) -> Result<Diffs> {
    require_root("comparing with blockdiff")?;
    let root = mount_xfs(bench)?;
    let xfs = PathBuf::from(format!("/proc/{}/fd/{}", process::id(), root.as_raw_fd()));
    let disk = |state: usize| xfs.join(format!("{state}.raw"));

    // Each state is a reflink of the one before plus the blocks that differ: the least a VM could write.
    finish(Command::new("cp").arg("--sparse=always").arg(&series.disks[0]).arg(disk(0)))?;
    for state in 1..=LAST {
        finish(Command::new("cp").arg("--reflink=always").args([disk(state - 1), disk(state)]))?;
        let file = File::options().write(true).open(disk(state))?;
        let write = |offset, block: &[u8]| Ok(file.write_all_at(block, offset)?);
        sparse::differences(&series.disks[state - 1], &series.disks[state], write)?;
        file.sync_all()?;
    }

    let mut results = Diffs::default();
    for round in 1..=bench.rounds {
        eprintln!("Round {round} of {}: blockdiff", bench.rounds);
        let output = xfs.join("output");
        fs::create_dir(&output)?;
        let mut applied = disk(0);
        for state in 1..=LAST {
            let [diff, next] = ["bdiff", "raw"].map(|kind| output.join(format!("{state}.{kind}")));
            let run = |verb: &str, target: &Path, base: &Path| {
                let mut command = Command::new(program);
                time(&[], || finish(command.arg(verb).arg(&diff).arg(target).arg("--base").arg(base)))
            };
            let make_s = run("create", &disk(state), &disk(state - 1))?;
            let apply_s = run("apply", &next, &applied)?;
            results.push(state, &diff, make_s, apply_s)?;
            applied = next;
        }
        sparse::check_export("blockdiff", &series.disks[LAST], &applied)?;
        fs::remove_dir_all(output)?;
    }
    Ok(results)
}

/// Returns the root of a new XFS, which is all that keeps it, so that no mount outlives this process.
fn mount_xfs(bench: &Bench) -> Result<File> {
    let dir = bench.folder()?;
    let (image, mount_point) = (dir.path().join("image"), dir.path().join("root"));
    File::create(&image)?.set_len(XFS_BYTES)?;
    fs::create_dir(&mount_point)?;
    finish(Command::new("mkfs.xfs").args(["-m", "reflink=1"]).arg(&image))?;
    finish(Command::new("mount").args(["-o", "loop"]).args([&image, &mount_point]))?;
    let root = File::open(&mount_point);
    finish(Command::new("umount").arg("--lazy").arg(&mount_point))?;
    Ok(root?)
}
