//! Results on standard output, as text or JSON, and failures with their hints on standard error.

use std::io::{ErrorKind, Write, stderr, stdout};
use std::time::SystemTime;

use anyhow::Result;
use rewarm_api::{Code, Failure};
use serde::Serialize;
use serde_json::json;

/// Prints results in the form that was asked for.
#[derive(Clone, Copy)]
pub(crate) struct Printer {
    pub(crate) json: bool,
}

impl Printer {
    pub(crate) fn print<T: Serialize>(self, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<()> {
        let mut text = if self.json { serde_json::to_string_pretty(value)? } else { as_text(value) };
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        write(text.as_bytes())
    }
}

/// A reader that has seen enough, such as `head`, is no failure.
pub(crate) fn write(bytes: &[u8]) -> Result<()> {
    match stdout().write_all(bytes) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Text from a model or a guest, without what would command a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(|each: char| each.is_control() && each != '\n' && each != '\t', "")
}

pub(crate) fn report_failure(error: &anyhow::Error, json: bool) {
    let code = error.downcast_ref::<Failure>().map_or(Code::Internal, |failure| failure.code);
    let message = format!("{error:#}");
    _ = writeln!(stderr(), "error: {message}");
    // The hint for damage is about blocks. A damaged record or database names its own remedy.
    let has_remedy = code == Code::Damaged && message.contains("`rewarm ");
    if let Some(hint) = hint(code).filter(|_| !has_remedy) {
        _ = writeln!(stderr(), "hint: {hint}");
    }
    if json {
        _ = writeln!(stdout(), "{:#}", json!({ "error": Failure { code, message } }));
    }
}

fn hint(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::UnknownImage => {
            "`rewarm image list` shows the images, and `rewarm image build REPO` makes one; a path starts with . or /"
        }
        Code::UnknownDisk => "`rewarm disk list` shows the disks, and `rewarm image list` the images",
        Code::WrongBase => {
            "`rewarm disk list` shows each disk's size and manifest; name the base with --base"
        }
        Code::Damaged => {
            "`rewarm store verify` names what is affected; import, build or pull that again, or remove it"
        }
        Code::IndexDamaged => "`rewarm store verify --rebuild-index` makes the index anew from the packs",
        Code::NoSpace => {
            "remove what is no longer needed and run `rewarm store gc`, which works on a full disk"
        }
        Code::Unauthorized => "`rewarm token create USER` makes a token, on the daemon's host",
        Code::QuotaExceeded => "remove one, or have an admin raise the limit under [quotas] in config.toml",
        Code::UnknownVm => "`rewarm vm list` shows the VMs",
        Code::UnknownSession => "`rewarm session list` shows the sessions",
        Code::HostFull => "pause or remove a VM, or raise `max_vms` under [leases] in config.toml",
        Code::UnknownSnapshot => "`rewarm snapshot list` shows the snapshots",
        Code::EngineUnavailable => {
            "`rewarm doctor` says what this host lacks; `--engine qemu` emulates where KVM cannot run"
        }
        Code::BaseUnavailable => {
            "`rewarm doctor` checks the tools that fetch from Debian, and `docker login` signs in to a registry"
        }
        Code::Incompatible => {
            "`rewarm vm start SNAPSHOT --reboot` boots a snapshot's disk afresh; an image named without @N is built \
             again for this host"
        }
        Code::VmFailed => {
            "other VMs are unaffected; `rewarm vm logs ID` shows a leased VM's console. If the guest ran out of \
             memory, raise `[machine] memory` in rewarm.toml; otherwise start another VM"
        }
        Code::Busy => {
            "wait, or use `rewarm shutdown --force`, which ends it all and keeps only the VMs' disks"
        }
        Code::NoDaemon | Code::Interrupted => "the daemon's log is logs/daemon.log in the data directory",
        _ => return None,
    })
}

/// Rows in aligned columns.
pub(crate) fn table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    let line = |row: &[String; COLUMNS]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// A table with a row of headings.
pub(crate) fn listing<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    table(std::iter::once(headings.map(str::to_owned)).chain(rows))
}

/// A name and a value on each line.
pub(crate) fn fields<const COUNT: usize>(fields: [(&str, String); COUNT]) -> String {
    table(fields.map(|(name, value)| [name.to_owned(), value]))
}

pub(crate) fn bytes(count: u64) -> String {
    indicatif::BinaryBytes(count).to_string()
}

/// Such as `5 minutes ago` or `in 2 hours`.
pub(crate) fn relative(time: SystemTime) -> String {
    match time.elapsed() {
        Ok(past) => format!("{} ago", indicatif::HumanDuration(past)),
        Err(future) => format!("in {}", indicatif::HumanDuration(future.duration())),
    }
}
