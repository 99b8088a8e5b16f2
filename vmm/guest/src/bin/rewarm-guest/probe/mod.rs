//! The guest's side of `rewarm doctor --vm`. Each check prints what it found, for the host to judge.

mod holder;
mod inner_guest;
mod vectors;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpStream;

use nix::time::{ClockId, clock_gettime};

use crate::Context;

const FILE: &str = "/probe";
const LINES_IN_FILE: usize = 50_000;

pub(crate) fn run(arguments: &[OsString]) -> io::Result<()> {
    let words: Vec<_> = arguments.iter().filter_map(|word| word.to_str()).collect();
    let found = match words[..] {
        [] => return Ok(()),
        ["hold", what] => holder::start(what)?,
        ["serve", what] => return holder::serve(what),
        ["ask", what] => holder::ask(what)?,
        ["clocks"] => clocks()?,
        ["write", line] => return write_file(line),
        ["read"] => read_file()?,
        ["fetch", address] => io::read_to_string(TcpStream::connect(address).context(address)?)?,
        _ => return Err(io::Error::other("there is no such check")),
    };
    write!(io::stdout(), "{found}")
}

/// The wall clock and the monotonic one in microseconds, and their source.
fn clocks() -> io::Result<String> {
    let microseconds = |clock| clock_gettime(clock).map(|time| std::time::Duration::from(time).as_micros());
    let wall = microseconds(ClockId::CLOCK_REALTIME)?;
    let monotonic = microseconds(ClockId::CLOCK_MONOTONIC)?;
    let source = fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource")?;
    Ok(format!("{wall} {monotonic} {}", source.trim()))
}

/// Leaves nothing in the page cache, so that the next read goes to the disk.
fn write_file(line: &str) -> io::Result<()> {
    let mut file = File::create(FILE).context(FILE)?;
    file.write_all(format!("{line}\n").repeat(LINES_IN_FILE).as_bytes())?;
    file.sync_all()?;
    fs::write("/proc/sys/vm/drop_caches", "1")
}

/// The line that was written.
fn read_file() -> io::Result<String> {
    let text = fs::read_to_string(FILE).context(FILE)?;
    let line = text.lines().next().unwrap_or_default();
    if text != format!("{line}\n").repeat(LINES_IN_FILE) {
        return Err(io::Error::other("the file is not as it was written"));
    }
    Ok(line.to_owned())
}
