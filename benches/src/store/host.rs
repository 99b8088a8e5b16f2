//! Running and timing programs.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context as _, Result, ensure};

use super::sparse;

/// Returns the standard output.
pub(super) fn finish(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Seconds that `step` takes, with `inputs` in the page cache and nothing waiting to be written.
pub(super) fn time<T>(inputs: &[&Path], step: impl FnOnce() -> Result<T>) -> Result<f64> {
    // Each time anew, since borg drops what it has read from the cache.
    inputs.iter().try_for_each(|input| read_into_cache(input))?;
    nix::unistd::sync();
    let start = Instant::now();
    step()?;
    Ok(start.elapsed().as_secs_f64())
}

fn read_into_cache(path: &Path) -> Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| read_into_cache(&entry?.path()))?;
    } else if path.is_file() {
        // A daemon may delete a file of its index at any time.
        match fs::File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            file => sparse::read_data(&file?, |_, _| Ok(()))?,
        }
    }
    Ok(())
}

/// Bytes that the file system has allocated under `path`.
pub(super) fn disk_usage(path: &Path) -> Result<u64> {
    nix::unistd::sync();
    let output = finish(Command::new("du").args(["--summarize", "--block-size=1"]).arg(path))?;
    Ok(output.split('\t').next().unwrap_or_default().parse()?)
}

pub(super) fn is_installed(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(program).is_file())
}

pub(super) fn require_root(purpose: &str) -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "{purpose} takes a loop mount, so run this as root");
    Ok(())
}

pub(super) fn make_empty(dir: &Path) -> Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    Ok(fs::create_dir_all(dir)?)
}
