//! The part of the VM process's control protocol that a restored VM needs.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use anyhow::Result;
use rewarm_blockstore::{Frozen, Resolved};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub(crate) enum Request {
    Restore(Value, Resolved, [bool; 3]),
    Detach,
    Pause,
    Resume,
    PrepareCapture,
    Capture { resume: bool },
    Flush,
    Settle(Frozen, Resolved),
    Stop,
}

pub(crate) struct Controller(pub(crate) OwnedFd);

impl Controller {
    pub(crate) fn receive(&self) -> Result<(Request, Vec<File>)> {
        let (mut bytes, mut space) = (vec![0; 1 << 16], [MaybeUninit::uninit(); 256]);
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let data = &mut [IoSliceMut::new(&mut bytes)];
        let length = rustix::net::recvmsg(&self.0, data, &mut ancillary, RecvFlags::CMSG_CLOEXEC)?.bytes;
        let files = match ancillary.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.map(File::from).collect(),
            _ => Vec::new(),
        };
        Ok((serde_json::from_slice(&bytes[..length])?, files))
    }

    pub(crate) fn answer(&self, frozen: Option<Frozen>, ports: &[BorrowedFd<'_>]) -> Result<()> {
        let answer = json!({ "Ok": { "pid": std::process::id(), "frozen": frozen } }).to_string();
        let mut space = [MaybeUninit::uninit(); 256];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(ports));
        rustix::net::sendmsg(
            &self.0,
            &[IoSlice::new(answer.as_bytes())],
            &mut ancillary,
            SendFlags::NOSIGNAL,
        )?;
        Ok(())
    }
}
