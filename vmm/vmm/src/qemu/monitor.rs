//! The few QMP exchanges that the engine needs.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use serde_json::{Value, json};

use crate::error::{Context, Result};

pub(super) struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// Whether QEMU has closed its end, which it does only as it exits.
    pub(super) fn has_ended(&self) -> bool {
        let mut socket = [PollFd::new(self.0.get_ref(), PollFlags::RDHUP)];
        retry_on_intr(|| poll(&mut socket, Some(&Timespec::default()))).is_ok_and(|ready| ready > 0)
    }

    /// QEMU starts the guest by itself once it has loaded the kernel or the saved state.
    pub(super) fn wait_until_running(&mut self) -> Result<()> {
        let mut running = false;
        self.send("query-status", json!({}))?;
        // Both the answer and the event are awaited, so that no answer is left for the next command.
        let mut answered = false;
        while !(running && answered) {
            let message = self.read()?;
            answered |= message.get("return").is_some();
            running |= message["return"]["running"] == true || message["event"] == "RESUME";
        }
        Ok(())
    }

    /// Where QEMU has mapped the guest's memory.
    pub(super) fn memory_address(&mut self) -> Result<u64> {
        let answer = self.execute("human-monitor-command", json!({ "command-line": "gpa2hva 0" }))?;
        let digits = answer.as_str().and_then(|text| Some(text.trim_end().rsplit_once(" is 0x")?.1));
        let address = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        address.ok_or_else(|| answer.to_string()).context("asking QEMU where the guest's memory is")
    }

    pub(super) fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        self.send(command, arguments)?;
        loop {
            let mut message = self.read()?;
            if let Some(result) = message.get_mut("return") {
                return Ok(result.take());
            }
            if let Some(reason) = message["error"]["desc"].as_str() {
                return Err(reason).context(format_args!("QEMU's `{command}`"));
            }
        }
    }

    fn send(&mut self, command: &str, arguments: Value) -> Result<()> {
        let request = json!({ "execute": command, "arguments": arguments }).to_string();
        self.0.get_mut().write_all(request.as_bytes()).context("writing to QEMU")
    }

    fn read(&mut self) -> Result<Value> {
        let mut line = String::new();
        match self.0.read_line(&mut line).context("reading from QEMU")? {
            0 => Err("it has ended").context("reading from QEMU"),
            _ => serde_json::from_str(&line).context("reading from QEMU"),
        }
    }
}
