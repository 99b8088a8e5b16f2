//! PID 1 inside the lab: runs the command and relays its output.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::process::{self, Command, Stdio};
use std::time::UNIX_EPOCH;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use kvm_ioctls::{Kvm, VcpuFd, VmFd};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::mount::{MsFlags, mount};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::wait::{WaitStatus, wait};
use nix::time::{ClockId, clock_settime};
use nix::unistd::{Pid, sync};

use super::protocol::{self, Event, Request};
use super::{Cpu, heartbeat};

/// The capacity of the command's pipes, so that one read empties one.
const PIPE_BYTES: i32 = 1 << 20;

/// Where `init.sh` has mounted the folder given with `--out`.
const OUT_MOUNT: &str = "/lab/out";

/// In the AMD lab, no guest may run on CPU 0. Whenever another CPU restores its x87 state, QEMU 7.2 clears a flag of CPU 0
/// without a lock, in the word that also says whether nested paging is on. A guest there could then write to
/// the lab's own memory.
const WORKING_CPUS: [usize; 2] = [1, 2];

/// Serves one request on the port, which is standard input and output, then waits for the host to stop the lab.
pub(crate) fn supervise(cpu: Cpu) -> Result<Infallible> {
    ensure!(process::id() == 1, "lab-supervisor runs only inside the lab");
    let port = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let _idle_vm = (cpu == Cpu::Amd).then(settle_kernel).transpose().context("cannot prepare KVM")?;
    protocol::send(&port, &())?;
    let request: Request = protocol::receive(io::stdin())?;
    let status = match serve(&request, &port) {
        Ok(status) => status,
        Err(error) => {
            protocol::send(&port, &Event::Stderr(format!("xtask: {error:#}\n").into()))?;
            crate::OWN_FAILURE
        }
    };
    protocol::send(&port, &Event::Exited(status))?;
    loop {
        thread::park();
    }
}

/// Runs the request's command in its surroundings, and returns its status.
fn serve(request: &Request, port: &File) -> Result<u8> {
    clock_settime(ClockId::CLOCK_REALTIME, request.now.duration_since(UNIX_EPOCH)?.into())?;
    if let Some(out) = &request.out {
        mount(Some(OUT_MOUNT), out, None::<&str>, MsFlags::MS_BIND, None::<&str>)
            .with_context(|| format!("cannot mount {}", out.display()))?;
    }
    env::set_current_dir(&request.working_dir)
        .with_context(|| format!("cannot enter {}", request.working_dir.display()))?;

    let status = run(request, port)?;
    if request.out.is_some() {
        sync();
    }
    Ok(status)
}

/// Moves to the working CPUs, and starts them only once the kernel has no more reason to patch its own code.
///
/// QEMU 7.2 can keep a stale translation of code that one CPU patches while another translates it, and
/// the kernel then dies on a leftover breakpoint. KVM patches the scheduler whenever its first VM comes or
/// its last one goes, so the VM that this returns must stay.
fn settle_kernel() -> Result<(VmFd, VcpuFd)> {
    let vm = Kvm::new()?.create_vm()?;
    vm.create_irq_chip()?;
    let vcpu = vm.create_vcpu(0)?;
    for cpu in WORKING_CPUS {
        std::fs::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), "1")?;
    }
    heartbeat::start(&WORKING_CPUS);
    heartbeat::move_to(&WORKING_CPUS)?;
    Ok((vm, vcpu))
}

fn run(request: &Request, port: &File) -> Result<u8> {
    let (program, arguments) = request.command.split_first().context("no command was given")?;
    // The writing ends stay open here, so a pipe is readable only when it holds output.
    let (stdout, stdout_writer) = io::pipe()?;
    let (stderr, stderr_writer) = io::pipe()?;
    for pipe in [&stdout, &stderr] {
        fcntl(pipe, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES))?;
    }
    let spawned = Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(&request.environment)
        .stdin(Stdio::null())
        .stdout(stdout_writer.try_clone()?)
        .stderr(stderr_writer.try_clone()?)
        .spawn();
    let child = match spawned {
        Ok(child) => Pid::from_raw(child.id().cast_signed()),
        Err(error) => {
            let message = format!("xtask: cannot run {}: {error}\n", program.display());
            protocol::send(port, &Event::Stderr(message.into()))?;
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };

    let (exited, closed_on_exit) = io::pipe()?;
    let reaper = thread::spawn(move || {
        let _closed_on_exit = closed_on_exit;
        reap_until(child)
    });
    relay(&stdout, &stderr, &exited, port)?;
    reaper.join().expect("the reaper does not panic")
}

/// Reaps orphans until `child` ends, and returns its status.
fn reap_until(child: Pid) -> Result<u8> {
    loop {
        match wait() {
            Ok(WaitStatus::Exited(pid, code)) if pid == child => return Ok(u8::try_from(code)?),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == child => return Ok(128 + signal as u8),
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Sends all that was written before `exited` closed. Processes left in the background are not waited for.
fn relay(stdout: &PipeReader, stderr: &PipeReader, exited: &PipeReader, port: &File) -> Result<()> {
    let mut buffer = vec![0; PIPE_BYTES as usize];
    loop {
        // The kernel checks in this order, so output from before the exit is seen no later than the exit.
        let mut watched = [exited, stdout, stderr].map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        poll(&mut watched, PollTimeout::NONE)?;
        let [has_exited, has_stdout, has_stderr] = watched.map(|pipe| pipe.any() == Some(true));
        let mut forward = |mut pipe: &PipeReader, event: fn(Vec<u8>) -> Event| {
            let length = pipe.read(&mut buffer)?;
            protocol::send(port, &event(buffer[..length].to_vec()))
        };
        if has_stdout {
            forward(stdout, Event::Stdout)?;
        }
        if has_stderr {
            forward(stderr, Event::Stderr)?;
        }
        if has_exited {
            return Ok(());
        }
    }
}
