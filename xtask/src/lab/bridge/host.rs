//! The bridge's end on the host.

use std::fs::File;
use std::io::Write;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;

use super::file_server::FileServer;
use super::link::{self, Channel, End, MAILBOX_BYTES, Receiver, Sender};
use crate::lab::machine::{Machine, unnamed_file};
use crate::lab::{qemu, virtiofsd};

/// A running bridge, with the paths that Bochs is to open.
pub(in crate::lab) struct Bridge {
    pub(in crate::lab) mailbox_path: String,
    pub(in crate::lab) doorbell_path: String,
    pub(in crate::lab) tasks: Tasks,
}

impl Bridge {
    /// Starts the servers, and the threads that join them and `port` to the lab.
    pub(in crate::lab) fn start(machine: &mut Machine, port: UnixStream, out: Option<&Path>) -> Result<Self> {
        let root = virtiofsd::serve_root(machine)?;
        let out = out.map(|dir| virtiofsd::serve_out(machine, dir)).transpose()?;
        let network = serve_network(machine)?;

        let mailbox = unnamed_file()?;
        mailbox.set_len(MAILBOX_BYTES)?;
        let (doorbell, doorbell_for_bochs) = pseudo_terminal().context("cannot open a pseudo-terminal")?;
        let (sender, receiver) = link::open(End::Host, &mailbox, doorbell)?;

        let tasks = Tasks { port: Arc::new(port.try_clone()?), log: Arc::new(machine.log()?) };
        for (channel, source) in
            [(Channel::Port, port.try_clone()?), (Channel::Network, network.try_clone()?)]
        {
            let sender = sender.clone();
            tasks.spawn(move || sender.forward(channel, source));
        }
        tasks.spawn(move || {
            let root = FileServer::new(root).context("cannot talk to virtiofsd")?;
            let out = out.map(FileServer::new).transpose().context("cannot talk to virtiofsd")?;
            Servers { port, root, out, network }.serve(receiver, &sender)
        });
        Ok(Self {
            mailbox_path: machine.keep(mailbox),
            doorbell_path: machine.keep(doorbell_for_bochs),
            tasks,
        })
    }
}

/// Threads that the lab cannot do without. When one ends, the port closes and the log says why.
#[derive(Clone)]
pub(in crate::lab) struct Tasks {
    port: Arc<UnixStream>,
    log: Arc<File>,
}

impl Tasks {
    pub(in crate::lab) fn spawn(&self, task: impl FnOnce() -> Result<()> + Send + 'static) {
        let Self { port, log } = self.clone();
        thread::spawn(move || {
            // A failure to log or to close could be reported nowhere.
            if let Err(error) = task() {
                let _ = writeln!(&*log, "xtask: {error:#}");
            }
            let _ = port.shutdown(Shutdown::Both);
        });
    }
}

/// Where each channel's messages go.
struct Servers {
    port: UnixStream,
    root: FileServer,
    out: Option<FileServer>,
    network: UnixStream,
}

impl Servers {
    fn serve(mut self, mut receiver: Receiver, sender: &Sender) -> Result<()> {
        loop {
            let (channel, message) = receiver.receive()?;
            let reply = match channel {
                Channel::Port => self.port.write_all(message).map(|()| None)?,
                Channel::Network => self.network.write_all(message).map(|()| None)?,
                Channel::Root => self.root.ask(message)?,
                Channel::Out => {
                    self.out.as_mut().context("the lab has no folder to write to")?.ask(message)?
                }
            };
            if let Some(reply) = reply {
                sender.send(channel, &reply)?;
            }
        }
    }
}

/// Runs a QEMU without a machine, which only joins a socket to its user networking.
fn serve_network(machine: &mut Machine) -> Result<UnixStream> {
    let (network, far_end) = UnixStream::pair()?;
    let mut command = Command::new(qemu::PROGRAM);
    command.args(["-nodefaults", "-no-user-config", "-display", "none", "-machine", "none"]).args([
        "-net",
        "user,ipv6=off",
        "-net",
        &format!("socket,fd={}", far_end.as_raw_fd()),
    ]);
    machine.spawn(command, vec![far_end.into()]).context(qemu::CANNOT_RUN)?;
    Ok(network)
}

/// Returns the master and the slave of a new pseudo-terminal.
fn pseudo_terminal() -> Result<(File, File)> {
    let master = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx")?;
    // SAFETY: the call takes only a descriptor, which is open.
    Errno::result(unsafe { libc::unlockpt(master.as_raw_fd()) })?;
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: this request takes its flags by value, and touches no memory.
    let slave = Errno::result(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok((master, unsafe { File::from_raw_fd(slave) }))
}
