//! One running machine.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rewarm_blockstore::{Ingested, Reads};
use rewarm_guest::protocol::{self, Answer, CHUNK_BYTES, Call, Command, Identity, Link, Stream};
use rewarm_guest::{Event, Guest, Input};
use rewarm_network::{Denial, Network, Policy};
use rewarm_types::VmId;
use rewarm_vmm::{Platform, Ports, Vm};
use tokio::runtime::Handle;

use crate::capture::Origin;
use crate::process::Process;
use crate::relay::Relay;
use crate::{Error, Host, Result, Snapshot, Stored, blocking};

/// How long the guest init may take over a boot or a call. Both can be slow on a busy, emulating host.
const PATIENCE: Duration = Duration::from_secs(300);

/// Growing and trimming a file system take time in proportion to the disk.
const PATIENCE_PER_TIB: Duration = Duration::from_secs(120);

/// Lets the guest init return to its `poll` before a snapshot, so that no restore has to finish that.
const SETTLING_TIME: Duration = Duration::from_millis(200);
/// The same for a restored machine, which every rebuild waits for.
const RESETTLING_TIME: Duration = Duration::from_millis(40);

const _: () = assert!(rewarm_vmm::MAX_MTU <= rewarm_network::MTU);

/// Writes a command's standard input. It runs on a thread of its own, and may block.
pub type Feed =
    Box<dyn FnOnce(&mut dyn Write) -> Result<(), Box<dyn std::error::Error + Send + Sync>> + Send>;

/// A VM, its guest init and its network. Dropping it ends the VM, unless it is [detached](Self::detach).
pub struct Machine {
    id: VmId,
    host: Arc<Host>,
    guest: Guest,
    network: Network,
    _relay: Relay,
    process: Process,
    booted: Option<Booted>,
    origin: Origin,
    is_retired: AtomicBool,
    patience: Duration,
}

/// What a snapshot needs beyond the VM process.
struct Booted {
    platform: Platform,
    size: rewarm_vmm::Machine,
    memory: File,
}

impl Machine {
    pub(crate) fn connect(
        host: Arc<Host>,
        id: VmId,
        process: Process,
        ports: Ports,
        policy: Policy,
        origin: Origin,
    ) -> Result<Self> {
        let connect = || -> io::Result<(Guest, Network, Relay)> {
            ports.channel.set_nonblocking(true)?;
            let guest = Guest::open(tokio::net::UnixStream::from_std(ports.channel)?);
            let network = Network::start(ports.link, policy, id.to_string())?;
            Ok((guest, network, Relay::start(host.store(), ports.relay)?))
        };
        let (guest, network, _relay) = connect().map_err(Error::file(&process.directory.path))?;
        let is_retired = AtomicBool::new(false);
        Ok(Self {
            id,
            host,
            guest,
            network,
            _relay,
            process,
            booted: None,
            origin,
            is_retired,
            patience: PATIENCE,
        })
    }

    pub(crate) fn mark_booted(
        &mut self,
        platform: Platform,
        size: rewarm_vmm::Machine,
        memory: File,
        disk_bytes: u64,
    ) {
        self.patience += PATIENCE_PER_TIB * u32::try_from(disk_bytes >> 40).unwrap_or(u32::MAX);
        self.booted = Some(Booted { platform, size, memory });
    }

    pub(crate) fn wake_as_new(&self) {
        self.guest.wake(Some(Identity { host_name: self.id.to_string(), machine_id: rand::random() }));
    }

    /// The host that it runs on.
    pub fn host(&self) -> &Arc<Host> {
        &self.host
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The machine's id.
    pub fn id(&self) -> VmId {
        self.id
    }

    /// The VM process's id.
    pub fn pid(&self) -> u32 {
        self.process.vm.pid()
    }

    /// The channel to the guest init. Pass its errors through [`explain`](Self::explain).
    pub fn guest(&self) -> &Guest {
        &self.guest
    }

    /// Replaces the network policy. Connections that it does not allow are reset.
    pub fn set_policy(&self, policy: Policy) {
        self.network.set_policy(policy);
    }

    /// What the network policy has refused so far.
    pub fn denials(&self) -> Vec<Denial> {
        self.network.denials()
    }

    /// Why the latest few connections and lookups have failed. Each is returned once.
    pub fn take_network_failures(&self) -> Vec<String> {
        self.network.take_failures()
    }

    /// Waits for the guest init's first answer.
    pub async fn ready(&self) -> Result<()> {
        self.patiently(self.guest.opened()).await
    }

    /// The same for a machine that was just restored. If its guest dies first, the snapshot is to blame.
    pub(crate) async fn prove_restored(&self) -> Result<()> {
        match self.ready().await {
            Err(Error::Vm(error)) => Err(self.on_vm(|vm| vm.blame_snapshot(error)).await.into()),
            result => result,
        }
    }

    /// Makes a call to the guest init.
    pub async fn call(&self, call: Call) -> Result<Answer> {
        self.patiently(self.guest.call(call)).await
    }

    /// Gives a booted guest its network, the whole of its disk and its identity files.
    pub async fn set_up(&self) -> Result<()> {
        let Booted { platform, .. } = self.booted.as_ref().ok_or_else(not_booted)?;
        let link = Link {
            address: rewarm_network::GUEST_ADDRESS,
            prefix_length: rewarm_network::PREFIX_LENGTH,
            gateway: rewarm_network::GATEWAY_ADDRESS,
            mtu: platform.engine().mtu(),
        };
        self.call(Call::SetUp(link)).await.map(drop)
    }

    /// Runs a command to its end, and returns its status.
    pub async fn run(
        &self,
        command: Command,
        feed: Option<Feed>,
        mut output: impl FnMut(Stream, &[u8]) + Send,
    ) -> Result<u8> {
        let (input, mut process) = self.checked(self.guest.start(command)).await?;
        let feeding = feed.map(|feed| tokio::task::spawn_blocking(move || InputWriter::feed(input, feed)));
        self.ready().await?;
        let status = loop {
            match self.checked(process.next().await).await? {
                Event::Output(stream, bytes) => output(stream, &bytes),
                Event::Exited(status) => break status,
            }
        };
        if let Some(feeding) = feeding {
            feeding.await.map_err(|panic| Error::Feed(panic.into()))??;
        }
        Ok(status)
    }

    /// Turns a failure of the channel into its cause. A guest that broke the protocol is ended.
    pub async fn explain(&self, error: rewarm_guest::Error) -> Error {
        match error {
            rewarm_guest::Error::Closed if self.is_retired.load(Ordering::SeqCst) => Error::Paused,
            rewarm_guest::Error::Closed => self.on_vm(Vm::post_mortem).await.into(),
            rewarm_guest::Error::Protocol(_) => {
                self.stop().await;
                Error::Guest(error)
            }
            rewarm_guest::Error::Refused(_) | rewarm_guest::Error::TooLarge => Error::Guest(error),
        }
    }

    /// [`explain`](Self::explain) for a result.
    pub async fn checked<T>(&self, result: Result<T, rewarm_guest::Error>) -> Result<T> {
        match result {
            Ok(value) => Ok(value),
            Err(error) => Err(self.explain(error).await),
        }
    }

    /// Makes the overlay durable, and lets the VM outlive this value and this process, until [`Host::attach`] finds it again.
    pub async fn detach(&self) -> Result<()> {
        let directory = self.host.directory(self.id);
        self.on_vm(move |vm| {
            vm.flush()?;
            // The overlay is found through these two folders.
            for folder in [directory.clone(), directory.join("..")] {
                File::open(&folder).and_then(|folder| folder.sync_all()).map_err(Error::file(&folder))?;
            }
            Ok::<_, Error>(vm.detach()?)
        })
        .await?;
        self.process.mark_detached();
        Ok(())
    }

    /// Lets a paused VM go on, and sets its clock.
    pub async fn resume(&self) -> Result<()> {
        self.on_vm(Vm::resume).await?;
        self.guest.wake(None);
        Ok(())
    }

    /// Adds the blocks of the disk that the guest has read since the last call. The first starts the recording.
    pub async fn add_reads(&self, mut reads: Reads) -> Result<Reads> {
        Ok(self.on_vm(|vm| vm.take_reads(&mut reads).map(|()| reads)).await?)
    }

    /// Ends the VM now, and leaves its files.
    pub async fn stop(&self) {
        self.on_vm(Vm::stop).await;
    }

    /// Ends a VM that is stored. Whoever is still using it learns that it was paused.
    pub async fn retire(&self) {
        self.is_retired.store(true, Ordering::SeqCst);
        self.stop().await;
    }

    /// Ends the machine and stores its disk, trimmed. It is clean too, unless a process has a file open for writing.
    pub async fn into_disk(self) -> Result<Ingested> {
        self.call(Call::Trim).await?;
        if self.call(Call::Seal).await.is_err() {
            self.call(Call::Freeze).await?;
            self.call(Call::Prepare).await?;
        }
        Ok(self.end().await?.0)
    }

    /// Ends the machine and stores all of it, for others to restore. `origin` is what it was restored from, unless
    /// it was booted.
    pub async fn into_snapshot(mut self, origin: Option<&Snapshot>) -> Result<Stored> {
        let settling_time = if origin.is_some() { RESETTLING_TIME } else { SETTLING_TIME };
        self.call(Call::Trim).await?;
        self.call(Call::Prepare).await?;
        tokio::time::sleep(settling_time).await;
        self.call(Call::Freeze).await?;
        tokio::time::sleep(settling_time).await;
        if let Some(origin) = origin {
            return self.store_whole(origin).await;
        }
        let Booted { platform, size, memory } = self.booted.take().ok_or_else(not_booted)?;
        // The disk goes first, so that the guest's page cache is found in the store already.
        let (disk, state) = self.end().await?;
        let host = Arc::clone(&self.host);
        let ingest =
            move || Ok::<_, Error>((host.store().ingest_file(&memory)?, host.store().ingest_file(&state)?));
        let (memory, state) = blocking(ingest).await?;
        let snapshot = Snapshot {
            platform,
            protocol: protocol::VERSION,
            machine: size,
            disk_bytes: disk.len,
            disk: disk.manifest,
            memory: memory.manifest,
            memory_base: None,
            state: state.manifest,
            working_set: None,
            tests_working_set: None,
            reads: None,
        };
        let added_bytes = disk.added_bytes + memory.added_bytes + state.added_bytes;
        Ok(Stored {
            snapshot,
            changed_bytes: memory.len,
            added_bytes,
            pins: vec![disk.pin, memory.pin, state.pin],
        })
    }

    /// Ends the VM. Returns its disk, stored, and its saved state.
    async fn end(&self) -> Result<(Ingested, File)> {
        let host = Arc::clone(&self.host);
        self.on_vm(move |vm| {
            let state = rewarm_vmm::memory_file("rewarm-state")?;
            vm.pause()?;
            vm.save(&state)?;
            vm.stop();
            Ok((host.store().commit(&vm.overlay())?, state))
        })
        .await
    }

    /// Waits for an answer of the guest init's. A guest that stays silent for minutes is ended.
    pub async fn patiently<T>(
        &self,
        answer: impl Future<Output = Result<T, rewarm_guest::Error>>,
    ) -> Result<T> {
        match self.host.within(self.patience, answer).await {
            Some(result) => self.checked(result).await,
            None => Err(Error::Silent { waited: self.patience, stopped: self.on_vm(Vm::post_mortem).await }),
        }
    }

    pub(crate) fn weak_vm(&self) -> Weak<Vm> {
        Arc::downgrade(&self.process.vm)
    }

    pub(crate) async fn on_vm<T: Send + 'static>(&self, work: impl FnOnce(&Vm) -> T + Send + 'static) -> T {
        let vm = Arc::clone(&self.process.vm);
        blocking(move || work(&vm)).await
    }
}

fn not_booted() -> Error {
    Error::Incompatible("the machine was not booted".to_owned())
}

/// A command's standard input, for blocking code.
struct InputWriter {
    input: Input,
    command_ended: bool,
}

impl InputWriter {
    /// When the command ends early, its own status and output say more than the broken pipe would.
    fn feed(input: Input, feed: Feed) -> Result<()> {
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES, Self { input, command_ended: false });
        let fed = feed(&mut writer).and_then(|()| Ok(writer.flush()?));
        if writer.get_ref().command_ended { Ok(()) } else { fed.map_err(Error::Feed) }
    }
}

impl Write for InputWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.command_ended = !Handle::current().block_on(self.input.write(bytes));
        if self.command_ended { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
