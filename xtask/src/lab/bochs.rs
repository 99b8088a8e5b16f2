//! The Intel lab: Bochs's emulation of VT-x. The [bridge](super::bridge) stands in for virtio devices.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use nix::libc;

use super::boot::Boot;
use super::bridge::host::Bridge;
use super::machine::{Machine, unnamed_file};

/// The most memory that Bochs 2.7 gives a machine without swapping it to a file.
pub(super) const MAX_MEMORY_MIB: u64 = 2048;

/// The lab's clock advances a second for this many instructions, however long the host takes over them.
const INSTRUCTIONS_PER_SECOND: u64 = 400_000_000;

/// A panic reboots by a triple fault, which ends Bochs. Zeroing each allocation would only cost time.
const KERNEL_ARGUMENTS: &str = "reboot=t init_on_alloc=0";

const HOW_TO_INSTALL: &str = "`scripts/setup full` installs what the Intel lab needs";

pub(super) fn start(boot: &Boot) -> Result<Machine> {
    let (mut machine, port) = Machine::new()?;
    let cdrom = add_boot_cdrom(&mut machine, boot)?;
    let scratch = machine.add_scratch_disk()?;
    let bridge = Bridge::start(&mut machine, port, boot.out)?;
    let console = machine.console_path();
    let memory_mib = boot.memory_mib;
    let mailbox = &bridge.mailbox_path;
    let doorbell = &bridge.doorbell_path;

    // Skylake's model reports a wrong size for the XSAVE area, so this is the newest one that fits.
    let settings = format!(
        "cpu: model=broadwell_ult, count=1, ips={INSTRUCTIONS_PER_SECOND}, reset_on_triple_fault=0
         clock: sync=none, time0=utc
         memory: guest={memory_mib}, host={memory_mib}
         romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
         vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
         display_library: term
         speaker: enabled=0
         sound: driver=dummy
         ata0-master: type=disk, mode=flat, path={scratch}
         ata0-slave: type=cdrom, status=inserted, path={cdrom}
         ata1-master: type=disk, mode=flat, path={mailbox}
         boot: cdrom
         com1: enabled=1, mode=file, dev={console}
         com2: enabled=1, mode=term, dev={doorbell}
         panic: action=fatal
         error: action=ignore
         info: action=ignore
        "
    );
    let settings = machine.add_file(settings.as_bytes())?;
    // Debian's build starts in its debugger, and returns there when the machine stops.
    let debugger_commands = machine.add_file(b"continue\nquit\n")?;

    let mut bochs = Command::new("bochs");
    bochs.args(["-q", "-f", &settings, "-rc", &debugger_commands]).env("TERM", "vt100");
    let (output, output_writer) = io::pipe()?;
    machine
        .spawn_printing_to(output_writer.into(), bochs, Vec::new())
        .with_context(|| format!("cannot run Bochs; {HOW_TO_INSTALL}"))?;
    let log = machine.log()?;
    bridge.tasks.spawn(move || watch(output, log));
    Ok(machine)
}

/// Returns the path of a CD that boots the lab's kernel.
fn add_boot_cdrom(machine: &mut Machine, boot: &Boot) -> Result<String> {
    let initramfs = machine.add_file(&boot.initramfs()?)?;
    let cdrom = unnamed_file()?;
    let output = Command::new("/bin/sh")
        .args(["-c", include_str!("boot_cdrom.sh"), "boot_cdrom.sh"])
        .arg(&boot.kernel.bzimage)
        .args([initramfs, format!("{} {KERNEL_ARGUMENTS}", boot.kernel_arguments())])
        .stdout(cdrom.try_clone()?)
        // A signal to this process's group must not keep the script from cleaning up.
        .process_group(0)
        .output()?;
    ensure!(
        output.status.success(),
        "cannot make the lab's boot CD; {HOW_TO_INSTALL}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(machine.keep(cdrom))
}

/// Copies what Bochs prints to the log, until it exits.
fn watch(output: PipeReader, mut log: File) -> Result<()> {
    for line in BufReader::new(output).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        writeln!(log, "{line}")?;
        // Bochs draws its screen on a terminal of its own, and stops when nobody reads that.
        if let Some(path) = line.strip_prefix("Bochs connected to screen ") {
            let mut screen =
                File::options().read(true).custom_flags(libc::O_NOCTTY).open(path.trim_matches('"'))?;
            thread::spawn(move || io::copy(&mut screen, &mut io::sink()));
        }
    }
    bail!("Bochs has exited")
}
