//! Starting a process inside a cgroup.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::SigSet;
use nix::unistd::{self, Gid, Pid, Uid};
use rewarm_guest::protocol::Command;

use crate::Context;
use crate::cgroup::Cgroup;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const CLONE_INTO_CGROUP: u64 = 1 << 33;
const DEFAULT_PIPE_BYTES: usize = 64 * 1024;

/// The status of a command that could not be set up, and those that shells use for a program that
/// cannot be run or found.
pub(crate) const SETUP_FAILED: u8 = 125;
const NOT_RUNNABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

nix::ioctl_write_int_bad!(take_terminal, libc::TIOCSCTTY);

/// A process that leads a new session, and waits to be told which command to become.
///
/// The two steps are apart so that the first can be done before a snapshot. Forking is a fifth of the
/// code that a restored guest would otherwise run for its first command.
pub(crate) struct Forked {
    pid: Pid,
    orders: PipeWriter,
}

impl Forked {
    pub(crate) fn new(cgroup: &Cgroup, stdio: [BorrowedFd<'_>; 3]) -> io::Result<Self> {
        let (their_orders, orders) = io::pipe()?;
        let cgroup = cgroup.open()?;
        // Moving a process into a cgroup waits for an RCU grace period. Being born there does not.
        // SAFETY: `clone_args` is integers, all valid as zeros.
        let mut arguments: libc::clone_args = unsafe { std::mem::zeroed() };
        arguments.flags = CLONE_INTO_CGROUP;
        arguments.exit_signal = libc::SIGCHLD as u64;
        arguments.cgroup = cgroup.as_raw_fd().cast_unsigned().into();
        // SAFETY: without `CLONE_VM` this is `fork`, and the guest init has one thread, so the child may go on
        // running Rust.
        let pid = unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) };
        match Errno::result(pid).context("starting a process")? {
            0 => {
                let (status, message) = become_command(their_orders, stdio);
                eprintln!("rewarm: {message}");
                std::process::exit(status.into())
            }
            pid => Ok(Self { pid: Pid::from_raw(pid.try_into().map_err(io::Error::other)?), orders }),
        }
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }

    /// A command that cannot start says why on its own standard error and exits, so this does not wait
    /// for the `exec`. It fails if the process was killed meanwhile.
    pub(crate) fn run(mut self, command: &Command) -> io::Result<Pid> {
        let bytes = postcard::to_stdvec(command).map_err(io::Error::other)?;
        if bytes.len() > DEFAULT_PIPE_BYTES {
            // The process may be frozen, and only the guest init can thaw it. So this write must not wait.
            let size = bytes.len().try_into().map_err(io::Error::other)?;
            fcntl(&self.orders, FcntlArg::F_SETPIPE_SZ(size)).context("passing the command on")?;
        }
        self.orders.write_all(&bytes)?;
        Ok(self.pid)
    }
}

/// For a child of the guest init. While it held the guest init's ends of pipes and sockets, none could reach its end.
///
/// # Safety
///
/// The owners of descriptors other than `kept` and the standard three must never be used or dropped again.
pub(crate) unsafe fn close_all_but(kept: BorrowedFd<'_>) {
    let kept = kept.as_raw_fd().cast_unsigned();
    for (first, last) in [(3, kept - 1), (kept + 1, u32::MAX)] {
        // SAFETY: the caller has given those descriptors up.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    }
}

/// Returns only on failure.
fn become_command(orders: PipeReader, stdio: [BorrowedFd<'_>; 3]) -> (u8, String) {
    let mut process = match await_command(orders, stdio).and_then(|command| prepare(&command)) {
        Ok(process) => process,
        Err(error) => return (SETUP_FAILED, error.to_string()),
    };
    let error = process.exec();
    let program = process.get_program().display();
    if error.kind() == ErrorKind::NotFound {
        let hint = "add its package to `[base] packages` in rewarm.toml, or install it in `[build] setup`";
        (NOT_FOUND, format!("`{program}` was not found in the VM; {hint}"))
    } else {
        (NOT_RUNNABLE, format!("cannot run `{program}`: {error}"))
    }
}

fn await_command(
    mut orders: PipeReader,
    [input, output, errors]: [BorrowedFd<'_>; 3],
) -> io::Result<Command> {
    unistd::dup2_stdin(input)?;
    unistd::dup2_stdout(output)?;
    unistd::dup2_stderr(errors)?;
    // SAFETY: this process never returns to the guest init's code.
    unsafe { close_all_but(orders.as_fd()) };
    unistd::setsid()?;
    if io::stdin().is_terminal() {
        // SAFETY: the request takes a number.
        unsafe { take_terminal(libc::STDIN_FILENO, 0) }.context("taking the terminal")?;
    }
    SigSet::empty().thread_set_mask()?;
    let mut bytes = Vec::new();
    orders.read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

fn prepare(command: &Command) -> io::Result<std::process::Command> {
    let (name, home) = match &command.user {
        Some(user) => switch_user(user)?,
        None => ("root".to_owned(), "/root".to_owned()),
    };
    if let Some(workdir) = &command.workdir {
        std::env::set_current_dir(workdir).context(format_args!("cannot enter {workdir}"))?;
    }
    let mut process;
    if let Some((program, arguments)) = command.argv.split_first() {
        process = std::process::Command::new(OsStr::from_bytes(program));
        process.args(arguments.iter().map(|argument| OsStr::from_bytes(argument))).env_clear();
    } else if io::stdin().is_terminal() {
        let shell = shell_of(&name);
        process = std::process::Command::new(&shell);
        process.env_clear().env("SHELL", shell);
    } else {
        return Err(io::Error::other("no command"));
    }
    process.envs([("PATH", DEFAULT_PATH), ("HOME", &home), ("USER", &name), ("LOGNAME", &name)]);
    process.envs(command.env.iter().map(|(name, value)| (name, value)));
    Ok(process)
}

/// Takes on a user's ids and returns the name and home. A static binary cannot load the C library's
/// name service, so this reads the files.
fn switch_user(user: &str) -> io::Result<(String, String)> {
    let number = |field: &str| field.parse::<u32>().map_err(io::Error::other).context("reading the accounts");
    let (user, group) = user.split_once(':').map_or((user, None), |(user, group)| (user, Some(group)));
    // A small image may have neither.
    let [passwd, group_file] =
        ["/etc/passwd", "/etc/group"].map(|path| std::fs::read_to_string(path).unwrap_or_default());
    let account =
        records(&passwd).find(|fields| fields.len() == 7 && (fields[0] == user || fields[2] == user));
    let (name, uid, gid, home) = match (account, user.parse()) {
        (Some(fields), _) => (fields[0], number(fields[2])?, number(fields[3])?, fields[5]),
        (None, Ok(uid)) => (user, uid, uid, "/"),
        (None, Err(_)) if user == "root" => (user, 0, 0, "/root"),
        (None, Err(_)) => return Err(io::Error::other(format!("the VM has no user `{user}`"))),
    };
    let gid = match group {
        Some(group) => {
            let named = records(&group_file).find(|fields| fields.len() == 4 && fields[0] == group);
            let unknown = |_| io::Error::other(format!("the VM has no group `{group}`"));
            number(named.map_or(group, |fields| fields[2])).map_err(unknown)?
        }
        None => gid,
    };
    let mut groups = vec![Gid::from_raw(gid)];
    for fields in records(&group_file) {
        if fields.len() == 4 && fields[3].split(',').any(|member| member == name) {
            groups.push(Gid::from_raw(number(fields[2])?));
        }
    }
    // Opening /dev/stdout checks the owner of the pipe or terminal behind it.
    for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
        if stream.is_terminal() || nix::sys::stat::fstat(stream)?.st_mode & libc::S_IFMT != libc::S_IFCHR {
            unistd::fchown(stream, Some(Uid::from_raw(uid)), None)?;
        }
    }
    unistd::setgroups(&groups)?;
    unistd::setgid(Gid::from_raw(gid))?;
    unistd::setuid(Uid::from_raw(uid))?;
    Ok((name.to_owned(), home.to_owned()))
}

/// The account's own shell, unless that is missing or only there to refuse logins.
fn shell_of(name: &str) -> String {
    let passwd = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let own = records(&passwd).find(|fields| fields.len() == 7 && fields[0] == name).map(|fields| fields[6]);
    let works = |shell: &&str| {
        !shell.ends_with("/nologin") && !shell.ends_with("/false") && std::path::Path::new(shell).is_file()
    };
    own.into_iter().chain(["/bin/bash"]).find(works).unwrap_or("/bin/sh").to_owned()
}

pub(crate) fn records(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.split(':').collect())
}
