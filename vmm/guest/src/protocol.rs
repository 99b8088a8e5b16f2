//! The messages. A snapshot holds the guest init that was running when it was taken, so a change to their
//! encoding needs a new [`VERSION`]. Variants are encoded by position: add new ones at the end.

mod access;
mod files;

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

pub use self::access::*;
pub use self::files::*;

/// The protocol's version, which every snapshot records.
pub const VERSION: u32 = 3;

/// The most payload in one `Input` or `Output` message.
pub const CHUNK_BYTES: usize = 32 * 1024;

/// How much of one command's input or output may be unacknowledged, counted by [`cost`]. A reader that
/// stalls therefore holds up its own command and no other.
pub const WINDOW_BYTES: usize = 256 * 1024;

/// The vsock port on which the guest init also answers, for VMMs that have no virtio-console.
pub const VSOCK_PORT: u32 = 1024;

/// The kernel modules that the guest init needs in its initramfs.
pub const MODULES: &[&str] =
    &["virtio_mmio", "virtio_blk", "virtio_console", "virtio_net", "virtio-rng", "virtio_balloon"];

/// What a payload takes from the window. The fixed part bounds the number of queued messages too.
pub fn cost(payload: &[u8]) -> usize {
    payload.len() + 64
}

/// Names a call, a connection or a client's hold on a command, within one epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(pub u64);

/// From the host to the guest init.
#[derive(Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum HostMessage {
    /// Starts an epoch. The previous one's connections and unsent messages are dropped, and its commands are
    /// killed unless they have a [`CommandId`].
    Open { epoch: u64 },
    /// Sets the clock, reseeds the kernel, takes on `identity`, and only then thaws the workload.
    Wake { unix_time_ns: u64, seed: [u8; 32], identity: Option<Identity> },
    /// Runs a command.
    Start { id: Id, command: Command, options: Options },
    /// Standard input for a command.
    Input {
        id: Id,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// Ends a command's standard input.
    CloseInput { id: Id },
    /// Signals a command's process group.
    Signal { id: Id, signal: i32 },
    /// Gives back part of a command's output window.
    Taken { id: Id, cost: usize },
    /// A client has gone. That resets a connection, and kills all that is in a command's cgroup unless the
    /// command is detached or has another client.
    Abandon { id: Id },
    /// Asks for one [`GuestMessage::Reply`].
    Call { id: Id, call: Call },
    /// Lets go of a command, which goes on.
    Release { id: Id },
    /// Gives a command's terminal a new size.
    Resize { id: Id, size: TerminalSize },
    /// Asks for one [`GuestMessage::Response`].
    Request { id: Id, request: Request },
}

/// From the guest init to the host.
#[derive(Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum GuestMessage {
    /// Everything after this belongs to `epoch`.
    Opened { epoch: u64 },
    /// A command's or a connection's output. An empty chunk ends a connection's.
    Output {
        id: Id,
        stream: Stream,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// Gives back part of a command's input window.
    Taken { id: Id, cost: usize },
    /// A command's last message. The status is 128 plus the signal if one ended it, as in a shell.
    /// A connection's last message too, with 1 if it was reset.
    Exited { id: Id, status: u8 },
    /// The result of a call.
    Reply { id: Id, result: Result<Answer, String> },
    /// The result of a request.
    Response { id: Id, result: Result<Response, String> },
}

/// Which output a chunk came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// What makes one clone differ from the next.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// The host name.
    pub host_name: String,
    /// The content of `/etc/machine-id`.
    pub machine_id: u128,
}

/// A process to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// The program, looked up in `PATH`, and its arguments. On a terminal, none means the user's shell.
    pub argv: Vec<Vec<u8>>,
    /// The environment, on top of `PATH`, `HOME`, `USER` and `LOGNAME`. Later entries win.
    pub env: Vec<(String, String)>,
    /// The working directory; `/` if absent.
    pub workdir: Option<String>,
    /// A user's name or number, perhaps with `:` and a group's; root if absent.
    pub user: Option<String>,
}

impl Command {
    /// A command with no environment of its own, run as root.
    pub fn new(argv: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// Tools built into the guest init, so that they work on any root file system. Each acts on the command's
/// working directory.
#[derive(Clone, Copy, Debug)]
pub enum Tool {
    /// Unpacks the tar stream on standard input, replacing what is in the way.
    Unpack,
    /// Removes the NUL-terminated paths on standard input, and the folders that this empties.
    Remove,
    /// Writes a tar stream of the paths that follow as arguments, each under its last component.
    Pack,
    /// Copies the tree on standard input to the path that follows, or into it under the name after that.
    Receive,
    /// Grows the root file system to its disk, and applies the OCI layer on standard input to it.
    Layer,
    /// Carries out the [`FileRequest`] on standard input.
    Files,
    /// Carries out the check of `rewarm doctor --vm` that follows.
    Probe,
    /// Covers the folder that follows with an empty one, and prints each name that is looked up in it, with a NUL.
    /// It prints an empty name once it is in place, and `/` for any other use of the folder.
    Decoy,
}

impl Tool {
    /// The argument that selects this tool.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unpack => "unpack",
            Self::Remove => "remove",
            Self::Pack => "pack",
            Self::Receive => "receive",
            Self::Layer => "layer",
            Self::Files => "files",
            Self::Probe => "probe",
            Self::Decoy => "decoy",
        }
    }

    /// The program and first argument that run this tool.
    pub fn argv(self) -> [&'static str; 2] {
        ["/proc/self/exe", self.name()]
    }
}

/// A request that the guest init serves itself.
#[derive(Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Call {
    /// Brings up the network, grows the root file system to its disk, and mounts the identity files.
    SetUp(Link),
    /// Starts a service, and starts it again whenever it ends.
    StartService { name: String, command: Command },
    /// Stops supervising a service and sends it SIGTERM, or SIGKILL with `force`.
    StopService { name: String, force: bool },
    /// Answers with [`Answer::Service`].
    ServiceStatus { name: String },
    /// Discards the root file system's free blocks. The guest is not expected to go on after the next `Freeze`.
    Trim,
    /// Makes the root file system read-only, which leaves its disk clean.
    Seal,
    /// Does the slow part of getting ready for a snapshot, while the workload runs: it flushes the disk and
    /// forks the processes for a clone's first command.
    Prepare,
    /// Freezes every command and service until the next `Wake`. If one does not stop within two seconds,
    /// this fails, and that process stops when it next leaves the kernel.
    Freeze,
}

/// The guest's side of its network link.
#[derive(Debug, Serialize, Deserialize)]
pub struct Link {
    /// The guest's address.
    pub address: Ipv4Addr,
    /// The length of the subnet's prefix.
    pub prefix_length: u8,
    /// The default route.
    pub gateway: Ipv4Addr,
    /// The largest IP packet.
    pub mtu: u16,
}

/// What a successful call returns.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The call has no result.
    Done,
    /// The result of [`Call::ServiceStatus`].
    Service(ServiceStatus),
}

/// How a service is doing.
#[derive(Debug, Serialize, Deserialize)]
pub struct ServiceStatus {
    /// Whether any of its processes is alive.
    pub running: bool,
    /// How often it has ended since it was started.
    pub exits: u32,
    /// The status of the latest of those exits.
    pub last_status: u8,
    /// The end of its log.
    pub log_tail: String,
}
