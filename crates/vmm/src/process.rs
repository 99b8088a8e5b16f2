//! The VM process: starts the engine, then serves one controller at a time.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;
use std::sync::Arc;

use rewarm_blockstore::{Overlay, Reader};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{SocketAddrUnix, SocketFlags};

use crate::control::{self, Connection, Request, Response};
use crate::engine::{Backends, Running, end};
use crate::error::{Context, Error, Result};
use crate::{Engine, Start, kvm, qemu};

/// In the VM's directory.
pub(crate) const OVERLAY_NAME: &str = "overlay";

struct Process {
    guest: Box<dyn Running>,
    paused: bool,
    overlay: Arc<Overlay>,
    /// The host's ends. Keeping them open means that the guest never sees a controller come or go.
    channel: UnixStream,
    link: UnixDatagram,
    listener: Option<OwnedFd>,
}

/// The `main` of the VM process. Standard input is the controller, standard error is the log, and the
/// working directory is the VM's.
pub fn vm_main() -> ! {
    _ = rustix::thread::set_name(c"rewarm-vm");
    match run() {
        Ok(()) => std::process::exit(0),
        Err(error) => end(error),
    }
}

fn run() -> Result<()> {
    let mut controller =
        Connection(io::stdin().as_fd().try_clone_to_owned().context("finding the controller")?);
    let (request, files) = controller.receive().context("reading the configuration")?;
    let mut process = Process::start(request, files)?;
    let mut next = Ok((Request::Attach, Vec::new()));
    loop {
        match next {
            Ok((Request::Stop, _)) => break,
            Ok((request, files)) => process.answer(&controller, &request, files),
            Err(_) => match process.next_controller() {
                Some(connection) => controller = connection,
                None => break,
            },
        }
        next = controller.receive();
    }
    process.guest.stop();
    Ok(())
}

impl Process {
    fn start(request: Request, files: Vec<OwnedFd>) -> Result<Self> {
        let mut files = files.into_iter().map(File::from);
        let mut file = || files.next().ok_or_else(|| Error::Refused("a file was not passed".to_owned()));
        let base_files = [file()?, file()?];
        let (config, base, start) = match request {
            Request::Boot(config, base) => {
                (config, base, Start::Boot { memory: file()?, kernel: file()?, initramfs: file()? })
            }
            Request::Restore(config, base) => {
                (config, base, Start::Restore { memory: file()?, state: file()?, working_set: file().ok() })
            }
            other => return Err(Error::Refused(format!("{other:?} came before the VM started"))),
        };
        let (Start::Boot { memory, .. } | Start::Restore { memory, .. }) = &start;
        // Touching a mapping past the end of its file would be SIGBUS.
        if memory.metadata().context("the memory file")?.len() != config.machine.memory_bytes {
            return Err(Error::State("the memory file does not have the guest's size".to_owned()));
        }

        let base = Reader::inherit(&base, base_files)?;
        let overlay = Arc::new(Overlay::create(Path::new(OVERLAY_NAME), base, config.disk.bytes)?);
        let (channel, guest_channel) = UnixStream::pair().context("creating the channel")?;
        let (link, guest_link) = UnixDatagram::pair().context("creating the network link")?;
        let backends = Backends {
            overlay: Arc::clone(&overlay),
            flushes: config.disk.flushes,
            channel: guest_channel,
            link: guest_link,
        };
        let guest: Box<dyn Running> = match config.platform.engine() {
            Engine::Kvm => Box::new(kvm::start(&config, start, backends)?),
            Engine::Qemu => Box::new(qemu::start(&config, start, backends)?),
        };
        Ok(Self { guest, paused: false, overlay, channel, link, listener: None })
    }

    /// A controller that has gone is noticed at the next read.
    fn answer(&mut self, controller: &Connection, request: &Request, files: Vec<OwnedFd>) {
        let pid = rustix::process::getpid().as_raw_nonzero().get();
        let response: Response = self.apply(request, files).map(|()| pid).map_err(|error| error.to_string());
        let ports = [self.channel.as_fd(), self.link.as_fd()];
        _ = controller.send(&response, if matches!(request, Request::Attach) { &ports } else { &[] });
    }

    fn apply(&mut self, request: &Request, mut files: Vec<OwnedFd>) -> Result<()> {
        match (request, self.paused, files.pop()) {
            (Request::Attach, ..) | (Request::Pause, true, _) | (Request::Resume, false, _) => {}
            (Request::Detach, ..) => self.listener = Some(listen().context("listening for a controller")?),
            (Request::Pause, false, _) => {
                self.guest.pause()?;
                self.paused = true;
            }
            (Request::Resume, true, _) => {
                self.guest.resume()?;
                self.paused = false;
            }
            (Request::Save, true, Some(state)) => {
                self.guest.save(state.into())?;
                self.overlay.flush()?;
            }
            (Request::SaveWorkingSet, _, Some(file)) => self.guest.save_working_set(file.into())?,
            (Request::Save, ..) => return Err(Error::Refused("only a paused VM can be saved".to_owned())),
            _ => return Err(Error::Refused(format!("{request:?} makes no sense now"))),
        }
        Ok(())
    }

    /// Gives up if the VM was never detached, or once its directory is deleted and nobody can connect.
    fn next_controller(&self) -> Option<Connection> {
        let listener = self.listener.as_ref()?;
        let patience = Timespec { tv_sec: 2, tv_nsec: 0 };
        while std::fs::metadata(".").is_ok_and(|directory| directory.nlink() > 0) {
            if rustix::event::poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&patience)) == Ok(1) {
                return rustix::net::accept_with(listener, SocketFlags::CLOEXEC).ok().map(Connection);
            }
        }
        None
    }
}

fn listen() -> io::Result<OwnedFd> {
    let listener = Connection::socket()?;
    rustix::net::bind(&listener, &SocketAddrUnix::new(control::SOCKET_NAME)?)?;
    rustix::net::listen(&listener, 1)?;
    Ok(listener)
}
