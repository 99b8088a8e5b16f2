//! The AMD lab: QEMU's emulation of AMD-V, with virtio devices.

use std::arch::x86_64::_rdtsc;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::boot::Boot;
use super::machine::Machine;
use super::virtiofsd;

pub(super) const PROGRAM: &str = "qemu-system-x86_64";
pub(super) const CANNOT_RUN: &str = "cannot run QEMU; install qemu-system-x86";
/// The supervisor starts the other CPUs, and says why.
const KERNEL_ARGUMENTS: &str = "maxcpus=1 noreplace-smp";

/// Five levels of paging and string instructions are slow to emulate. Linux assumes that FSRM comes only with ERMS.
const CPU: &str = "max,la57=off,erms=off,fsrm=off";

/// Returns the host's own QEMU, or the version that `scripts/qemu` unpacks on first use.
pub(super) fn program(version: Option<&str>) -> Result<PathBuf> {
    const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/qemu");

    let Some(version) = version else { return Ok(PROGRAM.into()) };
    let output = Command::new(SCRIPT).arg(version).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {SCRIPT}"))?;
    ensure!(output.status.success(), "cannot get QEMU {version}");
    Ok(Path::new(String::from_utf8(output.stdout)?.trim_end()).join(PROGRAM))
}

pub(super) fn start(program: &Path, boot: &Boot) -> Result<Machine> {
    let tsc_khz = thread::spawn(measure_tsc_khz);
    let (mut machine, port) = Machine::new()?;
    let initramfs = machine.add_file(&boot.initramfs()?)?;
    let scratch = machine.add_scratch_disk()?;
    let console = machine.console_path();
    let memory = format!("{}M", boot.memory_mib);

    let mut qemu = Command::new(program);
    qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
        .args(["-accel", "tcg", "-cpu", CPU, "-smp", "3", "-m", &memory])
        .args(["-machine", "q35,memory-backend=ram,sata=off,smbus=off,i8042=off"])
        .args(["-object", &format!("memory-backend-memfd,id=ram,share=on,size={memory}")])
        .args(["-initrd", &initramfs, "-kernel"])
        .arg(&boot.kernel.vmlinux)
        .args(["-chardev", &format!("file,id=console,path={console}"), "-serial", "chardev:console"])
        .args(["-drive", &format!("file={scratch},format=raw,if=virtio,cache=unsafe,discard=unmap")])
        .args(["-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-pci,netdev=net,romfile="])
        .args(["-chardev", &format!("socket,id=port,fd={}", port.as_raw_fd())])
        .args(["-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=port"]);

    let mut shares = vec![("host", virtiofsd::serve_root(&mut machine)?)];
    if let Some(out) = boot.out {
        shares.push(("out", virtiofsd::serve_out(&mut machine, out)?));
    }
    let mut sockets = vec![OwnedFd::from(port)];
    for (tag, socket) in shares {
        qemu.args(["-chardev", &format!("socket,id={tag},fd={}", socket.as_raw_fd())])
            .args(["-device", &format!("vhost-user-fs-pci,chardev={tag},tag={tag},queue-size=1024")]);
        sockets.push(socket.into());
    }

    let tsc_khz = tsc_khz.join().expect("measuring does not panic");
    let arguments = boot.kernel_arguments();
    let init_on_alloc = u8::from(must_zero_pages(program)?);
    qemu.arg("-append");
    qemu.arg(format!("{arguments} {KERNEL_ARGUMENTS} tsc_early_khz={tsc_khz} init_on_alloc={init_on_alloc}"));
    machine.spawn(qemu, sockets).context(CANNOT_RUN)?;
    Ok(machine)
}

/// Whether the lab's kernel must zero each page that it allocates, which costs time.
///
/// QEMU does not see virtiofsd write a program into a page, and so keeps its translation of the page's former code.
/// From version 8 it runs that translation at any address. Zeroing is a write that it sees.
fn must_zero_pages(program: &Path) -> Result<bool> {
    let output = Command::new(program).arg("--version").output().context(CANNOT_RUN)?;
    let output = String::from_utf8_lossy(&output.stdout);
    let major = output.strip_prefix("QEMU emulator version ").and_then(|version| version.split('.').next());
    let major: u32 = major.and_then(|major| major.parse().ok()).context("cannot read QEMU's version")?;
    Ok(major >= 8)
}

/// The emulated CPU shares the host's time stamp counter, and on a busy host fails to calibrate it.
fn measure_tsc_khz() -> u128 {
    // SAFETY: every x86-64 CPU has this instruction, and it touches no memory.
    let ticks = || unsafe { _rdtsc() };
    // The tightest of several readings is one that the scheduler did not interrupt.
    let sample = || {
        let readings = (0..8).map(|_| (ticks(), Instant::now(), ticks()));
        readings.min_by_key(|(before, _, after)| after.wrapping_sub(*before)).expect("there are readings")
    };
    let (start_ticks, start, _) = sample();
    thread::sleep(Duration::from_millis(50));
    let (end_ticks, end, _) = sample();
    u128::from(end_ticks - start_ticks) * 1_000_000 / (end - start).as_nanos()
}
