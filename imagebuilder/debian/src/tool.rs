//! Finds and runs the host's programs.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::error::{Error, IoContext, Result};

/// Each program with the package that holds it.
const PROGRAMS: [(&str, &str); 3] = [("apt-get", "apt"), ("dpkg-deb", "dpkg"), ("mke2fs", "e2fsprogs")];

const REPORTED_LINES: usize = 20;

/// The Debian names of the packages that this host needs before it can fetch a kernel or a base.
pub fn missing_tools() -> Vec<&'static str> {
    let path = search_path();
    PROGRAMS
        .into_iter()
        .filter(|(program, _)| !env::split_paths(&path).any(|dir| dir.join(program).is_file()))
        .map(|(_, package)| package)
        .collect()
}

/// An ordinary user's `PATH` lacks the folders that hold `mke2fs`.
fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    path
}

/// A command with untranslated output, which reads no input and none of the caller's apt settings.
pub(crate) fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", search_path()).env("LC_ALL", "C").env_remove("APT_CONFIG").stdin(Stdio::null());
    command
}

/// Returns the command's standard output, or the end of all it printed as [`Error::Tool`].
pub(crate) fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    run_or(command, |output| Error::Tool { program, output })
}

/// Like [`run`], with the caller's explanation of a failure.
pub(crate) fn run_or(command: &mut Command, explain: impl FnOnce(String) -> Error) -> Result<Vec<u8>> {
    let output = command.output().cannot("run", Path::new(command.get_program()))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    let lines: Vec<_> = printed.lines().collect();
    Err(explain(lines[lines.len().saturating_sub(REPORTED_LINES)..].join("\n")))
}
