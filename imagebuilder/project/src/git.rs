//! Runs git, out of reach of an environment that points it at another repository.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Output, Stdio};

use crate::error::{Error, IoContext, Result};

/// Set for hooks and aliases, among others, from which rewarm may be run.
const MISLEADING_VARIABLES: [&str; 17] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_CONFIG_PARAMETERS",
    "GIT_DIR",
    "GIT_GLOB_PATHSPECS",
    "GIT_GRAFT_FILE",
    "GIT_ICASE_PATHSPECS",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

const FIXED_VARIABLES: [(&str, &str); 9] = [
    ("LC_ALL", "C"),
    ("GIT_LITERAL_PATHSPECS", "1"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    // Otherwise `git status` refreshes the user's index.
    ("GIT_OPTIONAL_LOCKS", "0"),
    // Each way of prompting fails at once.
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("GCM_INTERACTIVE", "never"),
    ("SSH_ASKPASS", "false"),
    ("SSH_ASKPASS_REQUIRE", "force"),
];

/// One git command.
pub(crate) struct Git {
    command: Command,
    subcommand: &'static str,
}

impl Git {
    pub(crate) fn new(dir: &Path, subcommand: &'static str) -> Self {
        Self::with_settings(dir, &[], subcommand)
    }

    /// Each setting is `name=value`, and overrides the user's.
    pub(crate) fn with_settings(dir: &Path, settings: &[&str], subcommand: &'static str) -> Self {
        Self::with_options(dir, settings.iter().flat_map(|setting| ["-c", setting]), subcommand)
    }

    /// `options` are git's own, which come before the subcommand.
    pub(crate) fn with_options<'a>(
        dir: &Path,
        options: impl Iterator<Item = &'a str>,
        subcommand: &'static str,
    ) -> Self {
        let mut command = Command::new("git");
        for name in MISLEADING_VARIABLES {
            command.env_remove(name);
        }
        command.envs(FIXED_VARIABLES).arg("-C").arg(dir).args(["-c", "core.hooksPath=/dev/null"]);
        command.args(options).arg(subcommand);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { command, subcommand }
    }

    /// Leaves out the user's and the system's configuration, with their filters and line endings.
    pub(crate) fn unconfigured(mut self) -> Self {
        self.command.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_SYSTEM", "/dev/null")]);
        self.command.env("XDG_CONFIG_HOME", "/dev/null").env_remove("GIT_CONFIG_COUNT");
        self
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn input(mut self, input: impl Into<Stdio>) -> Self {
        self.command.stdin(input);
        self
    }

    pub(crate) fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub(crate) fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    /// Runs the command, whose failure is the caller's to judge.
    pub(crate) fn attempt(mut self) -> Result<Output> {
        self.command.output().map_err(Error::NoGit)
    }

    /// Runs the command and returns its standard output.
    pub(crate) fn run(self) -> Result<Vec<u8>> {
        let subcommand = self.subcommand;
        check(subcommand, self.attempt()?)
    }

    /// Runs the command on a few lines of input, and copies its output to `out`.
    pub(crate) fn stream(mut self, input: &str, out: &mut dyn Write) -> Result<()> {
        let mut child = self.command.stdin(Stdio::piped()).spawn().map_err(Error::NoGit)?;
        // If git is gone already, its status says why.
        let _ = child.stdin.take().expect("piped").write_all(input.as_bytes());
        let copied = io::copy(&mut child.stdout.take().expect("piped"), out);
        let output = child.wait_with_output().map_err(Error::NoGit)?;
        copied.map_err(Error::Send)?;
        check(self.subcommand, output).map(drop)
    }
}

pub(crate) fn check(subcommand: &'static str, output: Output) -> Result<Vec<u8>> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(Error::Git { subcommand, message: String::from_utf8_lossy(&output.stderr).trim_end().to_owned() })
}

/// A file to give a command as its input, which unlike a pipe holds any amount.
pub(crate) fn input_of(bytes: &[u8]) -> Result<File> {
    let write = || {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes)?;
        file.rewind().map(|()| file)
    };
    write().cannot("write in", &std::env::temp_dir())
}

/// The NUL-terminated fields of a command's output.
pub(crate) fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

/// Whether this is a full SHA-1 or SHA-256 object name.
pub(crate) fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The option that makes a new repository able to hold the object `id`.
pub(crate) fn object_format_option(id: &str) -> &'static str {
    if id.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" }
}

/// Reads any number of objects through one process.
pub(crate) struct Objects {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Objects {
    pub(crate) fn new(dir: &Path) -> Result<Self> {
        let mut git = Git::new(dir, "cat-file").args(["--batch", "--follow-symlinks"]);
        let mut process =
            git.command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().map_err(Error::NoGit)?;
        let replies = BufReader::new(process.stdout.take().expect("piped"));
        Ok(Self { process, replies })
    }

    /// Gives `consume` the size and content of the object `name`, if there is one of this kind.
    pub(crate) fn read<T>(
        &mut self,
        name: &str,
        kind: &str,
        consume: impl FnOnce(u64, &mut dyn Read) -> Result<T>,
    ) -> Result<Option<T>> {
        let failed =
            |cause: io::Error| Error::Git { subcommand: "cat-file", message: format!("{name}: {cause}") };
        self.process
            .stdin
            .as_mut()
            .expect("piped")
            .write_all(format!("{name}\n").as_bytes())
            .map_err(failed)?;
        let mut header = String::new();
        if self.replies.read_line(&mut header).map_err(failed)? == 0 {
            return Err(failed(io::ErrorKind::UnexpectedEof.into()));
        }
        // The header is `ID KIND SIZE`, `NAME missing`, or `PROBLEM SIZE` for a link that leads nowhere.
        let mut words = header.trim_end().rsplit(' ');
        let Some(size) = words.next().and_then(|size| size.parse().ok()) else {
            return Ok(None);
        };
        let mut content = (&mut self.replies).take(size);
        let value = (words.next() == Some(kind)).then(|| consume(size, &mut content)).transpose()?;
        io::copy(&mut content, &mut io::sink()).map_err(failed)?;
        self.replies.read_exact(&mut [0; b"\n".len()]).map_err(failed)?;
        Ok(value)
    }

    /// The first `limit` bytes of an object.
    pub(crate) fn read_start(&mut self, name: &str, kind: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        self.read(name, kind, |_, content| {
            let mut bytes = Vec::new();
            content.take(limit).read_to_end(&mut bytes).map_err(Error::NoGit)?;
            Ok(bytes)
        })
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        // It only reads, and may be blocked on a reply that nobody wants.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
