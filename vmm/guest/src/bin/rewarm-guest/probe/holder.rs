//! A process that keeps state in a vCPU itself, and says on request whether it is still there.
//!
//! A snapshot first freezes the workload, and the guest's kernel then puts each process's registers in memory. That
//! would hide a fault in saving the vCPU. So the holder leaves the workload's cgroup, and never stops running.

use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use rewarm_guest::protocol::Tool;

use super::inner_guest::InnerGuest;
use super::vectors;
use crate::Context;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const FAILED: &str = "failed: ";

/// How the holder and the code that spins talk. An inner guest has it as a page of its memory.
#[repr(C, align(4096))]
pub(super) struct Signals {
    pub(super) is_holding: AtomicBool,
    pub(super) must_stop: AtomicBool,
}

static SIGNALS: Signals = Signals { is_holding: AtomicBool::new(false), must_stop: AtomicBool::new(false) };

fn socket_of(what: &str) -> String {
    format!("/run/rewarm/probe-{what}")
}

/// Starts a holder of `vectors` or of a `guest`, and returns its first answer.
pub(super) fn start(what: &str) -> io::Result<String> {
    let [program, tool] = Tool::Probe.argv();
    let mut command = Command::new(program);
    command.args([tool, "serve", what]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut holder = command.spawn()?;
    loop {
        if let Ok(connection) = UnixStream::connect(socket_of(what)) {
            return answer_on(connection);
        }
        if let Some(status) = holder.try_wait()? {
            let said = String::from_utf8_lossy(&holder.wait_with_output()?.stderr).into_owned();
            return Err(io::Error::other(format!("the holder ended with {status}: {}", said.trim_end())));
        }
        thread::sleep(POLL_INTERVAL);
    }
}

pub(super) fn ask(what: &str) -> io::Result<String> {
    answer_on(UnixStream::connect(socket_of(what)).context("the holder has died")?)
}

fn answer_on(connection: UnixStream) -> io::Result<String> {
    let answer = io::read_to_string(connection)?;
    match answer.strip_prefix(FAILED) {
        Some(problem) => Err(io::Error::other(problem)),
        None if answer.is_empty() => Err(io::Error::other("the holder has died")),
        None => Ok(answer),
    }
}

pub(super) fn serve(what: &str) -> io::Result<()> {
    fs::write("/sys/fs/cgroup/cgroup.procs", "0").context("leaving the workload")?;
    match what {
        "vectors" => serve_with(what, || vectors::hold(&SIGNALS)),
        "guest" => {
            let mut guest = InnerGuest::new(&SIGNALS)?;
            serve_with(what, || guest.hold())
        }
        _ => Err(io::Error::other("there is no such state")),
    }
}

/// `hold` puts state in place, spins until it must stop, and then describes the state if that is whole. Each request
/// ends a hold, and is answered once the next has begun.
fn serve_with(what: &str, mut hold: impl FnMut() -> io::Result<String> + Send) -> io::Result<()> {
    let listener = UnixListener::bind(socket_of(what))?;
    let mut owed: Option<(UnixStream, String)> = None;
    loop {
        SIGNALS.is_holding.store(false, Ordering::SeqCst);
        SIGNALS.must_stop.store(false, Ordering::SeqCst);
        owed = Some(thread::scope(|scope| {
            let holding = scope.spawn(&mut hold);
            while !SIGNALS.is_holding.load(Ordering::SeqCst) && !holding.is_finished() {
                thread::sleep(POLL_INTERVAL);
            }
            if let Some((mut client, answer)) = owed.take() {
                _ = client.write_all(answer.as_bytes());
            }
            let accepted = listener.accept();
            SIGNALS.must_stop.store(true, Ordering::SeqCst);
            let held = holding.join().expect("a panic ends this process");
            accepted.map(|(client, _)| (client, held.unwrap_or_else(|error| format!("{FAILED}{error}"))))
        })?);
    }
}
