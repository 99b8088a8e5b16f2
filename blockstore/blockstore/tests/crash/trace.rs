//! Recording what a process does to the files under one directory, with `strace`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Calls that change no file's contents or name. Any other that touches the directory must be one that [`Parser`] knows.
const HARMLESS: &str = "read,pread64,readahead,fadvise64,getdents64,flock,futex,fstat,newfstatat,statx,statfs,\
                        fstatfs,?stat,?lstat,?access,faccessat,?faccessat2,?readlink,readlinkat,\
                        sync_file_range,utimensat";

/// Paths are relative to the directory.
#[derive(Debug)]
pub(crate) enum Call {
    /// `path` is `None` for a file with no name.
    Open {
        fd: u64,
        path: Option<PathBuf>,
        truncates: bool,
        appends: bool,
    },
    Duplicate {
        fd: u64,
        copy: u64,
    },
    Seek {
        fd: u64,
        position: u64,
    },
    Write {
        fd: u64,
        offset: Option<u64>,
        bytes: Vec<u8>,
    },
    SetLen {
        fd: u64,
        len: u64,
    },
    Punch {
        fd: u64,
        offset: u64,
        len: u64,
    },
    /// A sync covers what was done before it began, and counts once it has ended.
    BeginSync {
        thread: u64,
        fd: u64,
        path: PathBuf,
    },
    EndSync {
        thread: u64,
    },
    MakeDir {
        path: PathBuf,
    },
    Remove {
        path: PathBuf,
    },
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    Link {
        from: PathBuf,
        to: PathBuf,
    },
    /// A write to the journal.
    Note(String),
}

/// Runs `command`, and returns its successful calls on `dir` and its writes to `journal`, in order.
pub(crate) fn record(command: &Command, dir: &Path, journal: &Path) -> Vec<Call> {
    let trace_path = journal.with_extension("trace");
    let output = Command::new("strace")
        .args(["--follow-forks", "--seccomp-bpf", "--decode-fds=path", "-qq", "-xx", "--signal=none"])
        .args(["--string-limit=100000000", &format!("--trace=!{HARMLESS}"), "--output"])
        .arg(&trace_path)
        .arg(command.get_program())
        .args(command.get_args())
        .envs(command.get_envs().map(|(name, value)| (name, value.unwrap())))
        .output()
        .expect("strace must be installed: run scripts/setup");
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "the workload failed: {}", String::from_utf8_lossy(&printed));
    parse(&fs::read_to_string(trace_path).unwrap(), dir, journal)
}

fn parse(trace: &str, dir: &Path, journal: &Path) -> Vec<Call> {
    let escaped_dir = dir.as_os_str().as_bytes().iter().map(|byte| format!("\\x{byte:02x}")).collect();
    let mut parser = Parser { dir, escaped_dir, journal, calls: Vec::new() };
    let mut unfinished = HashMap::new();
    for line in trace.lines() {
        let (thread, text) = line.split_once(' ').unwrap();
        let (thread, text) = (thread.parse().unwrap(), text.trim_start());
        if let Some(start) = text.strip_suffix(" <unfinished ...>") {
            parser.begin(thread, start);
            unfinished.insert(thread, start);
        } else if let Some((_, rest)) = text.split_once(" resumed>") {
            parser.end(thread, &[unfinished.remove(&thread).unwrap(), rest].concat());
        } else {
            parser.begin(thread, text);
            parser.end(thread, text);
        }
    }
    parser.calls
}

struct Parser<'a> {
    dir: &'a Path,
    escaped_dir: String,
    journal: &'a Path,
    calls: Vec<Call>,
}

impl Parser<'_> {
    fn begin(&mut self, thread: u64, text: &str) {
        if let Some(("fsync" | "fdatasync", fd)) = text.split_once('(')
            && let Ok(path) = path_in(fd).strip_prefix(self.dir)
        {
            self.calls.push(Call::BeginSync { thread, fd: number(fd), path: path.to_owned() });
        }
    }

    fn end(&mut self, thread: u64, text: &str) {
        // Without a result, the process ended during the call.
        let Some((call, result)) = text.rsplit_once(" = ") else { return };
        if result.starts_with(['-', '?']) {
            return;
        }
        let (name, arguments) = call.trim_end().strip_suffix(')').unwrap().split_once('(').unwrap();
        let arguments: Vec<_> = arguments.split(", ").collect();
        if name == "write" && path_in(arguments[0]) == self.journal {
            return self.calls.push(Call::Note(String::from_utf8(unescape(arguments[1])).unwrap()));
        }
        if !text.contains(&self.escaped_dir) {
            return;
        }
        let inside = |dir: &str, name: &str| match path_in(dir).join(path_in(name)).strip_prefix(self.dir) {
            Ok(path) => path.to_owned(),
            Err(_) => panic!("this call leaves the simulated disk: {text}"),
        };
        let open = |dir, name, flags: &str| Call::Open {
            fd: number(result),
            path: (!flags.contains("O_TMPFILE")).then(|| inside(dir, name)),
            truncates: flags.contains("O_TRUNC"),
            appends: flags.contains("O_APPEND"),
        };
        let written = |bytes| unescape(bytes)[..number(result) as usize].to_vec();
        self.calls.push(match (name, &arguments[..]) {
            ("openat", &[dir, name, flags, ..]) => open(dir, name, flags),
            ("open", &[name, flags, ..]) => open("", name, flags),
            ("fcntl", &[fd, "F_DUPFD" | "F_DUPFD_CLOEXEC", _]) => {
                Call::Duplicate { fd: number(fd), copy: number(result) }
            }
            ("fcntl", &[_, command, ..]) if command != "F_SETFL" => return,
            ("mmap", &[_, _, "PROT_READ", ..]) | ("close" | "execve", _) => return,
            // A message that only mentions the directory.
            ("write", &[fd, ..]) if !fd.contains(&self.escaped_dir) => return,
            ("lseek", &[fd, ..]) => Call::Seek { fd: number(fd), position: number(result) },
            ("write", &[fd, bytes, _]) => Call::Write { fd: number(fd), offset: None, bytes: written(bytes) },
            ("pwrite64", &[fd, bytes, _, offset]) => {
                Call::Write { fd: number(fd), offset: Some(number(offset)), bytes: written(bytes) }
            }
            ("ftruncate", &[fd, len]) => Call::SetLen { fd: number(fd), len: number(len) },
            ("fallocate", &[fd, "FALLOC_FL_KEEP_SIZE|FALLOC_FL_PUNCH_HOLE", offset, len]) => {
                Call::Punch { fd: number(fd), offset: number(offset), len: number(len) }
            }
            ("fsync" | "fdatasync", _) => Call::EndSync { thread },
            ("mkdir", &[name, _]) => Call::MakeDir { path: inside("", name) },
            ("mkdirat", &[dir, name, _]) => Call::MakeDir { path: inside(dir, name) },
            ("unlink" | "rmdir", &[name]) => Call::Remove { path: inside("", name) },
            ("unlinkat", &[dir, name, _]) => Call::Remove { path: inside(dir, name) },
            ("rename", &[from, to]) => Call::Rename { from: inside("", from), to: inside("", to) },
            ("renameat", &[from_dir, from, to_dir, to])
            | ("renameat2", &[from_dir, from, to_dir, to, "0" | "RENAME_NOREPLACE"]) => {
                Call::Rename { from: inside(from_dir, from), to: inside(to_dir, to) }
            }
            ("linkat", &[from_dir, from, to_dir, to, "0"]) => {
                Call::Link { from: inside(from_dir, from), to: inside(to_dir, to) }
            }
            _ => panic!("the simulated disk does not know this call: {text:.500}"),
        });
    }
}

/// The digits at the start of `text`.
fn number(text: &str) -> u64 {
    text.split(|character: char| !character.is_ascii_digit()).next().unwrap().parse().unwrap()
}

/// The bytes of a string, or of the path that follows a descriptor. All of them are written as `\xNN`.
fn unescape(text: &str) -> Vec<u8> {
    text.split("\\x").skip(1).map(|digits| u8::from_str_radix(&digits[..2], 16).unwrap()).collect()
}

fn path_in(text: &str) -> PathBuf {
    OsString::from_vec(unescape(text)).into()
}

#[test]
#[should_panic = "does not know this call"]
fn a_call_that_the_simulation_does_not_know_fails_it() {
    parse(r#"7 truncate("\x2f\x64\x2f\x66", 0) = 0"#, Path::new("/d"), Path::new("/journal"));
}
