//! The messages between a VM process and its controller: JSON, one per packet, with descriptors.
//!
//! A VM outlives the daemon that started it, so a newer controller must still be able to send these.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rewarm_blockstore::{Frozen, Resolved};
use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Config;

/// In the VM's directory, once it is detached.
pub(crate) const SOCKET_NAME: &str = "control.sock";

const MAX_MESSAGE_BYTES: usize = 16 * 1024;
const MAX_DESCRIPTORS: usize = 7;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// As the first request, makes a KVM VM ahead of its guest. It has no answer, and `Enter` follows.
    Blank,
    /// Comes with the VM's directory and its log, which the process did not start with. It has no answer.
    Enter,
    /// Comes with the base's two files, memory, kernel and initramfs. Answered like `Attach`.
    Boot(Config, Resolved),
    /// Comes with the base's two files, memory, state, and those that it says of working set, stored changes
    /// and captured changes. Answered like `Attach`.
    Restore(Config, Resolved, [bool; 3]),
    /// Comes with the base's two files, the stored memory's two, state, and the working set if it says so. Answered
    /// like `Attach`.
    RestoreLazily(Config, Resolved, Resolved, bool),
    /// Comes with the flat file of a lazy memory.
    MapMemory,
    /// Answered with the host's ends of the channel, the link and the relay.
    Attach,
    /// Outlive the controller, and listen for the next.
    Detach,
    Pause,
    Resume,
    /// Comes with the file to write.
    Save,
    /// Comes with the file to write.
    SaveWorkingSet,
    /// The same, for a guest that has done more than start a command.
    SaveLargeWorkingSet,
    /// Comes with the file to write.
    TakeReads,
    /// Comes with a file on disk and one in memory, either of which takes the changed memory of the next `Capture`.
    PrepareCapture,
    /// Comes with the file for the state. Answered with the freeze, unless the guest is left paused.
    Capture {
        resume: bool,
    },
    /// Completes the last capture's memory file, and makes the overlay durable with its freeze.
    Flush,
    /// Says that the last capture is stored. Comes with the two files of the overlay's new base.
    Settle(Frozen, Resolved),
    /// Has no answer.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    /// The VM process's id.
    pub(crate) pid: i32,
    pub(crate) frozen: Option<Frozen>,
}

/// An error says why the VM process refused.
pub(crate) type Response = Result<Reply, String>;

pub(crate) struct Connection(pub(crate) OwnedFd);

impl Connection {
    pub(crate) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(ours), theirs))
    }

    pub(crate) fn socket() -> io::Result<OwnedFd> {
        Ok(rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
    }

    pub(crate) fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(descriptors));
        let data = [IoSlice::new(&bytes)];
        retry_on_intr(|| rustix::net::sendmsg(&self.0, &data, &mut ancillary, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    pub(crate) fn receive<M: DeserializeOwned>(&self) -> io::Result<(M, Vec<OwnedFd>)> {
        let mut bytes = vec![0; MAX_MESSAGE_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let data = &mut [IoSliceMut::new(&mut bytes)];
            rustix::net::recvmsg(&self.0, data, &mut ancillary, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut descriptors = Vec::new();
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = message {
                descriptors.extend(passed);
            }
        }
        Ok((serde_json::from_slice(&bytes[..received.bytes])?, descriptors))
    }
}
