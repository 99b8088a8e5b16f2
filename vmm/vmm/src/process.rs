//! The VM process: starts the engine, then serves one controller at a time.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;
use std::sync::Arc;

use rewarm_blockstore::{Delta, Frozen, Overlay, Reader, Resolved};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::sockopt::set_socket_send_buffer_size;
use rustix::net::{SocketAddrUnix, SocketFlags};

use crate::control::{self, Connection, Reply, Request, Response};
use crate::engine::{Backends, Running, end, end_for_guest};
use crate::error::{Context, Error, Result};
use crate::pages::{Buffer, CaptureFiles, Changes, MAX_CAPTURE_IN_MEMORY_BYTES};
use crate::{Engine, Start, jail, kvm, qemu};

/// In the VM's directory.
pub(crate) const OVERLAY_NAME: &str = "overlay";

/// A guest that is busy from the start would otherwise make every restore map its whole heap.
const MAX_WORKING_SET_BYTES: usize = 32 << 20;
const MAX_LARGE_WORKING_SET_BYTES: usize = 256 << 20;

/// For the guest's frames on their way to the controller. The kernel lowers it to `net.core.wmem_max`.
const LINK_BUFFER_BYTES: usize = 1 << 20;

struct Process {
    engine: Engine,
    guest: Box<dyn Running>,
    paused: bool,
    /// A booted guest's memory is shared with the controller, and shows no changes.
    is_restored: bool,
    overlay: Arc<Overlay>,
    buffer: Option<Buffer>,
    /// That of the last capture.
    frozen: Option<Frozen>,
    /// The host's ends. Keeping them open means that the guest never sees a controller come or go.
    channel: UnixStream,
    link: UnixDatagram,
    relay: UnixDatagram,
    /// The other end of the relay, for each base of the overlay.
    fetching: UnixDatagram,
    /// Bound before the jail forbids that. It listens once the VM is detached.
    listener: OwnedFd,
    is_detached: bool,
}

/// The `main` of the VM process. Standard input is the controller, standard error is the log, and the
/// working directory is the VM's. A [`Blank`](crate::Blank) is given the last two later.
pub fn vm_main() -> ! {
    _ = rustix::thread::set_name(c"rewarm-vm");
    // The kernel hangs up on a stopped process whose parent dies, and a leased VM must outlive its daemon.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    // Each thread would otherwise map a heap of its own as it starts.
    // SAFETY: this process has one thread.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
    // SAFETY: nothing has opened a descriptor yet.
    match unsafe { jail::close_inherited() }.and_then(|()| run()) {
        Ok(()) => std::process::exit(0),
        Err(Error::State(reason)) => end_for_guest(reason),
        Err(error) => end(error),
    }
}

fn run() -> Result<()> {
    let mut controller =
        Connection(io::stdin().as_fd().try_clone_to_owned().context("finding the controller")?);
    let receive = || controller.receive().context("reading the configuration");
    let mut first = receive()?;
    let mut blank = None;
    if let (Request::Blank, _) = first {
        // After a failure the VM is made again with its guest, when there is a log to say why.
        blank = kvm::Blank::ahead().ok();
        enter(receive()?.1)?;
        first = receive()?;
    }
    let (request, files) = first;
    let mut process = Process::start(blank, request, files)?;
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

/// Takes the directory and the log of [`Request::Enter`].
fn enter(files: Vec<OwnedFd>) -> Result<()> {
    let [directory, log] = files.try_into().map_err(|_| not_passed())?;
    rustix::stdio::dup2_stderr(log).context("taking the log")?;
    rustix::process::fchdir(directory).context("entering the VM's directory")
}

impl Process {
    fn start(blank: Option<kvm::Blank>, request: Request, files: Vec<OwnedFd>) -> Result<Self> {
        let mut files = files.into_iter().map(File::from);
        let mut file = || files.next().ok_or_else(not_passed);
        let base_files = [file()?, file()?];
        let (config, base, mut start) = match request {
            Request::Boot(config, base) => {
                (config, base, Start::Boot { memory: file()?, kernel: file()?, initramfs: file()? })
            }
            Request::Restore(config, base, optional) => {
                let (memory, state) = (file()?, file()?);
                let [working_set, stored, captured] =
                    optional.map(|is_passed| is_passed.then(&mut file).transpose());
                let (working_set, stored, captured) = (working_set?, stored?, captured?);
                (config, base, Start::Restore { memory, state, working_set, stored, captured })
            }
            Request::RestoreLazily(config, base, memory, has_working_set) => {
                let memory = Box::new(Reader::inherit(&memory, [file()?, file()?])?);
                let state = file()?;
                let working_set = has_working_set.then(file).transpose()?;
                (config, base, Start::RestoreLazily { memory, state, working_set })
            }
            other => return Err(Error::Refused(format!("{other:?} came before the VM started"))),
        };
        let memory_bytes = match &start {
            Start::Boot { memory, .. } | Start::Restore { memory, .. } => {
                memory.metadata().context("the memory file")?.len()
            }
            Start::RestoreLazily { memory, .. } => memory.len(),
        };
        // Touching a mapping past the end of its file would be SIGBUS.
        if memory_bytes != config.machine.memory_bytes {
            return Err(Error::State("the memory file does not have the guest's size".to_owned()));
        }

        jail::yield_to_host(&config.limits)?;
        jail::limit_memory(&config.limits, config.machine.cpus, config.machine.memory_bytes)?;

        let mut changes = Changes::default();
        if let Start::Restore { stored, captured, .. } = &mut start {
            let open = |file: Option<File>| {
                file.map(|file| Delta::open(file, config.machine.memory_bytes)).transpose()
            };
            changes = Changes { stored: open(stored.take())?, captured: open(captured.take())? };
        }
        let is_restored = !matches!(start, Start::Boot { .. });

        let (relay, fetching) = UnixDatagram::pair().context("creating the relay")?;
        let engine = config.platform.engine();
        let path = Path::new(OVERLAY_NAME);
        let stored = reader(engine, &base, base_files, &fetching)?;
        let overlay = match changes.captured {
            Some(_) => Overlay::open(path, stored)?,
            None => Overlay::create(path, stored, config.disk.bytes)?,
        };
        let overlay = overlay.with_quota(config.limits.overlay_size.0, |error| {
            log(format_args!("{error}, the `overlay_size` under [limits], so the guest's writes fail"));
        });
        let overlay = Arc::new(
            overlay.waiting_for_room(|error| log(format_args!("{error}; the guest waits for room"))),
        );
        let listener = bind().context("creating the socket for a later controller")?;
        let (channel, guest_channel) = UnixStream::pair().context("creating the channel")?;
        let (link, guest_link) = UnixDatagram::pair().context("creating the network link")?;
        set_socket_send_buffer_size(&guest_link, LINK_BUFFER_BYTES).context("creating the network link")?;
        let backends = Backends {
            overlay: Arc::clone(&overlay),
            flushes: config.disk.flushes,
            channel: guest_channel,
            link: guest_link,
        };
        let guest: Box<dyn Running> = match engine {
            Engine::Kvm => Box::new(kvm::start_in_jail(blank, &config, &base, start, &changes, backends)?),
            Engine::Qemu => Box::new(qemu::start_in_jail(&config, &base, start, &changes, backends)?),
        };
        Ok(Self {
            engine,
            guest,
            paused: false,
            is_restored,
            overlay,
            buffer: None,
            frozen: None,
            channel,
            link,
            relay,
            fetching,
            listener,
            is_detached: false,
        })
    }

    /// A controller that has gone is noticed at the next read.
    fn answer(&mut self, controller: &Connection, request: &Request, files: Vec<OwnedFd>) {
        let pid = rustix::process::getpid().as_raw_nonzero().get();
        let applied = self.apply(request, files).map_err(|error| error.to_string());
        let response: Response = applied.map(|()| Reply { pid, frozen: self.frozen });
        let ports = [self.channel.as_fd(), self.link.as_fd(), self.relay.as_fd()];
        _ = controller.send(&response, if matches!(request, Request::Attach) { &ports } else { &[] });
    }

    fn apply(&mut self, request: &Request, mut files: Vec<OwnedFd>) -> Result<()> {
        match (request, self.paused, files.pop()) {
            (Request::Attach, ..) | (Request::Pause, true, _) | (Request::Resume, false, _) => {}
            (Request::Detach, ..) => {
                rustix::net::listen(&self.listener, 1).context("listening for a controller")?;
                self.is_detached = true;
            }
            (Request::Pause, false, _) => {
                self.guest.pause()?;
                self.paused = true;
            }
            (Request::Resume, true, _) => {
                self.guest.resume()?;
                self.paused = false;
            }
            (Request::Save, true, Some(state)) => {
                self.guest.save(state.into(), None)?;
                self.overlay.flush_now()?;
            }
            (Request::SaveWorkingSet, _, Some(file)) => {
                self.guest.save_working_set(file.into(), MAX_WORKING_SET_BYTES)?;
            }
            (Request::SaveLargeWorkingSet, _, Some(file)) => {
                self.guest.save_working_set(file.into(), MAX_LARGE_WORKING_SET_BYTES)?;
            }
            (Request::MapMemory, _, Some(flat)) => self.guest.map_memory(&flat.into())?,
            (Request::PrepareCapture, _, Some(in_memory)) if self.is_restored => {
                let files = CaptureFiles {
                    in_memory: in_memory.into(),
                    on_disk: files.pop().ok_or_else(not_passed)?.into(),
                    max_in_memory_bytes: MAX_CAPTURE_IN_MEMORY_BYTES,
                };
                self.buffer = Some(self.guest.pages()?.prepare(files)?);
            }
            (&Request::Capture { resume }, _, Some(state)) => self.capture(state.into(), resume)?,
            (Request::TakeReads, _, Some(file)) => {
                File::from(file)
                    .write_all(&self.overlay.take_reads().encode())
                    .context("listing the reads")?;
            }
            (Request::Flush, ..) => self.flush()?,
            (Request::Settle(frozen, base), _, Some(pack_list)) if self.frozen == Some(*frozen) => {
                self.guest.pages()?.settle();
                let map = files.pop().ok_or_else(not_passed)?;
                self.overlay.rebase(
                    frozen,
                    reader(self.engine, base, [map.into(), pack_list.into()], &self.fetching)?,
                )?;
            }
            (Request::Save, ..) => return Err(Error::Refused("only a paused VM can be saved".to_owned())),
            _ => return Err(Error::Refused(format!("{request:?} makes no sense now"))),
        }
        Ok(())
    }

    /// All that can wait is left to [`Self::flush`], since the guest's workload is frozen until this is answered.
    fn capture(&mut self, state: File, resume: bool) -> Result<()> {
        let buffer =
            self.buffer.as_mut().ok_or_else(|| Error::Refused("no capture is prepared".to_owned()))?;
        self.frozen = None;
        self.guest.pause()?;
        self.paused = true;
        let saved = self.guest.save(state, Some(buffer));
        if resume {
            let frozen = saved.and_then(|()| Ok(self.overlay.freeze()?));
            self.apply(&Request::Resume, Vec::new())?;
            self.frozen = Some(frozen?);
            return Ok(());
        }
        saved
    }

    fn flush(&mut self) -> Result<()> {
        self.buffer.take().map_or(Ok(()), Buffer::finish)?;
        Ok(self.overlay.flush_now()?)
    }

    /// Gives up if the VM was never detached, or once its directory is deleted and nobody can connect.
    fn next_controller(&self) -> Option<Connection> {
        let listener = self.is_detached.then_some(&self.listener)?;
        let patience = Timespec { tv_sec: 2, tv_nsec: 0 };
        while std::fs::metadata(".").is_ok_and(|directory| directory.nlink() > 0) {
            if rustix::event::poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&patience)) == Ok(1) {
                return rustix::net::accept_with(listener, SocketFlags::CLOEXEC).ok().map(Connection);
            }
        }
        None
    }
}

fn not_passed() -> Error {
    Error::Refused("a file was not passed".to_owned())
}

/// The log is on the same disk as the overlay, so writing to it may fail.
fn log(message: std::fmt::Arguments<'_>) {
    _ = writeln!(io::stderr(), "rewarm-vm: {message}");
}

fn reader(engine: Engine, resolved: &Resolved, files: [File; 2], relay: &UnixDatagram) -> Result<Reader> {
    let reader =
        Reader::inherit(resolved, files)?.with_relay(relay.try_clone().context("sharing the relay")?);
    Ok(match engine {
        Engine::Kvm => reader.with_read_only_cache(),
        // An emulated guest takes far longer over a block than its decoding does.
        Engine::Qemu => reader,
    })
}

fn bind() -> io::Result<OwnedFd> {
    let listener = Connection::socket()?;
    rustix::net::bind(&listener, &SocketAddrUnix::new(control::SOCKET_NAME)?)?;
    Ok(listener)
}
