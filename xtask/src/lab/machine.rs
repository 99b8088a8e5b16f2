//! The lab's processes on the host: QEMU and its file servers.

use std::arch::x86_64::_rdtsc;
use std::fs::{self, File, Permissions};
use std::io::{Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{geteuid, getppid};
use rewarm_debian::Kernel;
use tempfile::TempDir;

/// The virtiofs tag of the writable share.
pub(super) const OUT_TAG: &str = "out";
const ROOT_TAG: &str = "host";

const MODULES: [&str; 4] = ["virtio_blk", "virtio_net", "overlay", "kvm_amd"];
const SCRATCH_BYTES: u64 = 64 << 30;
const REPORTED_LINES: usize = 40;

/// Mitigations and hardening cost an emulated CPU much, and the lab guards nothing. Random addresses cost
/// the most, because the emulator translates a program anew for each address that it is loaded at.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 tsc=reliable no_timer_check mitigations=off \
                                init_on_alloc=0 norandmaps audit=0 cryptomgr.notests maxcpus=1 noreplace-smp";

/// A running lab. It stops when this is dropped, or when this process dies.
pub(super) struct Machine {
    /// Leads to the supervisor, and closes when QEMU exits.
    pub(super) port: UnixStream,
    processes: Vec<Child>,
    /// The serial console, and what QEMU and the file servers print.
    log: File,
    files: TempDir,
}

impl Machine {
    pub(super) fn start(kernel: &Kernel, memory: &str, out: Option<&Path>) -> Result<Self> {
        let tsc_khz = thread::spawn(measure_tsc_khz);
        // /tmp is often in memory, which is no place for the scratch disk.
        let files = tempfile::Builder::new()
            .prefix("rewarm-lab-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/var/tmp")?;
        let (port, far_end) = UnixStream::pair()?;
        let log = File::options().read(true).append(true).create(true).open(files.path().join("log"))?;
        let mut machine = Self { port, processes: Vec::new(), log, files };
        fs::write(machine.files.path().join("initramfs"), initramfs(kernel)?)?;
        make_scratch_disk(&machine.files.path().join("scratch"))?;

        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.current_dir(&machine.files)
            .args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
            .args(["-accel", "tcg", "-cpu", "max,la57=off,erms=off", "-smp", "3", "-m", memory])
            .args(["-machine", "q35,memory-backend=ram,sata=off,smbus=off,i8042=off"])
            .args(["-object", &format!("memory-backend-memfd,id=ram,share=on,size={memory}")])
            .args(["-initrd", "initramfs", "-kernel"])
            .arg(&kernel.vmlinux)
            .args(["-chardev", "file,id=log,path=log,append=on", "-serial", "chardev:log"])
            .args(["-drive", "file=scratch,format=raw,if=virtio,cache=unsafe,discard=unmap"])
            .args(["-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-pci,netdev=net,romfile="])
            .args(["-chardev", "socket,id=port,fd=0", "-device", "virtio-serial-pci,max_ports=2"])
            .args(["-device", "virtserialport,chardev=port"]);
        machine.share(&mut qemu, ROOT_TAG, Path::new("/"), "always")?;
        if let Some(out) = out {
            machine.share(&mut qemu, OUT_TAG, out, "auto")?;
        }
        let tsc_khz = tsc_khz.join().expect("measuring does not panic");
        qemu.args(["-append", &format!("{KERNEL_ARGUMENTS} tsc_early_khz={tsc_khz}")]);
        machine.spawn(qemu, far_end.into()).context("cannot run QEMU; install qemu-system-x86")?;
        Ok(machine)
    }

    /// Serves `dir` and gives QEMU the device for it.
    fn share(&mut self, qemu: &mut Command, tag: &str, dir: &Path, cache: &str) -> Result<()> {
        self.spawn(virtiofsd(dir, cache)?, UnixListener::bind(self.files.path().join(tag))?.into())
            .context("cannot run virtiofsd; install it, or qemu-system-common where that holds it")?;
        qemu.args(["-chardev", &format!("socket,id={tag},path={tag}")])
            .args(["-device", &format!("vhost-user-fs-pci,chardev={tag},tag={tag},queue-size=1024")]);
        Ok(())
    }

    /// Starts a process that has `socket` as descriptor 0 and dies with the calling thread.
    fn spawn(&mut self, mut command: Command, socket: OwnedFd) -> Result<()> {
        let parent = process::id().cast_signed();
        let die_with_parent = move || {
            set_pdeathsig(Signal::SIGKILL)?;
            if getppid().as_raw() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(die_with_parent) };
        command.stdin(socket).stdout(self.log.try_clone()?).stderr(self.log.try_clone()?);
        self.processes.push(command.spawn()?);
        Ok(())
    }

    /// Unlinks the files that QEMU has opened by now, so that nothing stays behind however this process ends.
    pub(super) fn unlink_files(&self) {
        // Dropping `files` tries again.
        let _ = fs::remove_dir_all(&self.files);
    }

    /// Says what happened to the lab, with the end of its log.
    pub(super) fn last_words(&self, what_happened: &str) -> Error {
        let mut bytes = Vec::new();
        let mut log = &self.log;
        if let Err(error) = log.rewind().and_then(|()| log.read_to_end(&mut bytes)) {
            return anyhow!("the lab {what_happened}, and its log cannot be read: {error}");
        }
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().collect();
        let end = lines[lines.len().saturating_sub(REPORTED_LINES)..].join("\n");
        anyhow!("the lab {what_happened}. Its log ends:\n{end}")
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            // Either call fails only for a process that is already gone.
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

/// A server of `dir`, listening on descriptor 0. It also exits when QEMU disconnects.
fn virtiofsd(dir: &Path, cache: &str) -> Result<Command> {
    const STANDALONE: &str = "/usr/libexec/virtiofsd";
    const PART_OF_QEMU_7: &str = "/usr/lib/qemu/virtiofsd";

    let mut command;
    if Path::new(STANDALONE).exists() {
        command = Command::new(STANDALONE);
        command.args(["--fd=0", "--sandbox=none", "--cache", cache, "--shared-dir"]).arg(dir);
    } else {
        ensure!(
            geteuid().is_root(),
            "{PART_OF_QEMU_7} needs root; install the virtiofsd package or run as root"
        );
        command = Command::new(PART_OF_QEMU_7);
        let source = dir.to_str().context("virtiofsd takes only UTF-8 paths")?;
        let source = source.replace('\\', r"\\").replace(',', r"\,");
        command.args([
            "--fd=0",
            "-o",
            &format!("source={source},sandbox=chroot,log_level=warn,cache={cache}"),
        ]);
    }
    Ok(command)
}

fn initramfs(kernel: &Kernel) -> Result<Vec<u8>> {
    let busybox = fs::read("/bin/busybox").context("cannot read /bin/busybox; install busybox-static")?;
    let supervisor = fs::read("/proc/self/exe")?;
    let programs = [("bin/busybox", busybox.as_slice()), ("supervisor", &supervisor)];
    Ok(kernel.initramfs(include_bytes!("init.sh"), &MODULES, &programs)?)
}

fn make_scratch_disk(path: &Path) -> Result<()> {
    File::create_new(path)?.set_len(SCRATCH_BYTES)?;
    let status = Command::new("/sbin/mke2fs")
        .args(["-q", "-t", "ext4", "-m", "0", "-O", "^has_journal,^resize_inode,sparse_super2"])
        .arg(path)
        .stdout(Stdio::null())
        .status()
        .context("cannot run mke2fs; install e2fsprogs")?;
    ensure!(status.success(), "mke2fs could not format the lab's scratch disk");
    Ok(())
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
