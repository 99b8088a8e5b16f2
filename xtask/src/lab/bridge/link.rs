//! Messages between the host and the Intel lab. The same code runs at both ends.
//!
//! The *mailbox* is a disk, with one slot for each direction. Bochs copies it by DMA, which costs the lab few
//! instructions. The *doorbell* is a serial port. A sender fills its slot and rings with the message's channel and
//! length. The receiver reads the slot and answers that it is free again.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result, ensure};

/// Holds the largest FUSE message, which is a MiB of data and its headers.
pub(super) const MAX_MESSAGE_BYTES: usize = 2 << 20;
pub(super) const MAILBOX_BYTES: u64 = 2 * MAX_MESSAGE_BYTES as u64;
/// The lab bypasses its page cache, so it transfers whole sectors, from aligned memory.
const SECTOR_BYTES: usize = 512;
const PAGE_BYTES: usize = 4096;

/// A ring is a channel's number and then three bytes of length, or this.
const SLOT_IS_FREE: [u8; 4] = [0xff; 4];

/// What a message belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Channel {
    /// A piece of the stream between `xtask` and the supervisor.
    Port,
    /// One FUSE request or reply about the host's files.
    Root,
    /// One FUSE request or reply about the folder given with `--out`.
    Out,
    /// A piece of a stream of Ethernet frames, each after its length in four big-endian bytes.
    Network,
}

const CHANNELS: [Channel; 4] = [Channel::Port, Channel::Root, Channel::Out, Channel::Network];

#[derive(Clone, Copy)]
pub(super) enum End {
    Host,
    Lab,
}

/// Opens one end of the link.
pub(super) fn open(end: End, mailbox: &File, doorbell: File) -> Result<(Sender, Receiver)> {
    let (sending_offset, receiving_offset) = match end {
        End::Host => (0, MAILBOX_BYTES / 2),
        End::Lab => (MAILBOX_BYTES / 2, 0),
    };
    // Each queue holds one entry at most, since a slot holds one message.
    let (freed, free) = mpsc::sync_channel(1);
    let (rung, rings) = mpsc::sync_channel(1);
    freed.send(())?;
    let outbox = Outbox { slot: Slot::new(mailbox, sending_offset)?, doorbell: doorbell.try_clone()?, free };
    let receiver =
        Receiver { slot: Slot::new(mailbox, receiving_offset)?, doorbell: doorbell.try_clone()?, rings };
    // When this thread ends, both halves find their queue closed and report that.
    thread::spawn(move || listen(doorbell, &freed, &rung));
    Ok((Sender(Arc::new(Mutex::new(outbox))), receiver))
}

/// Sorts the rings. It has a thread of its own, so that whoever handles a message may wait to send another.
fn listen(mut doorbell: File, freed: &SyncSender<()>, rung: &SyncSender<[u8; 4]>) -> Result<()> {
    loop {
        let mut ring = [0; 4];
        doorbell.read_exact(&mut ring)?;
        if ring == SLOT_IS_FREE { freed.send(())? } else { rung.send(ring)? }
    }
}

#[derive(Clone)]
pub(super) struct Sender(Arc<Mutex<Outbox>>);

struct Outbox {
    slot: Slot,
    doorbell: File,
    free: mpsc::Receiver<()>,
}

impl Sender {
    /// Sends a message, once the other end has taken the previous one.
    pub(super) fn send(&self, channel: Channel, message: &[u8]) -> Result<()> {
        ensure!(message.len() <= MAX_MESSAGE_BYTES, "a message of {} bytes is too long", message.len());
        let mut outbox = self.0.lock().expect("sending does not panic");
        outbox.free.recv().context("the doorbell has closed")?;
        outbox.slot.write(message)?;
        let mut ring = u32::try_from(message.len())?.to_be_bytes();
        ring[0] = channel as u8;
        Ok(outbox.doorbell.write_all(&ring)?)
    }

    /// Sends the result of each read from `source` as a message, until its end.
    pub(super) fn forward(&self, channel: Channel, mut source: impl Read) -> Result<()> {
        let mut buffer = vec![0; MAX_MESSAGE_BYTES];
        loop {
            match source.read(&mut buffer).with_context(|| format!("cannot read for {channel:?}"))? {
                0 => return Ok(()),
                length => self.send(channel, &buffer[..length])?,
            }
        }
    }
}

pub(super) struct Receiver {
    slot: Slot,
    doorbell: File,
    rings: mpsc::Receiver<[u8; 4]>,
}

impl Receiver {
    /// Waits for the next message.
    pub(super) fn receive(&mut self) -> Result<(Channel, &[u8])> {
        let [channel, high, middle, low] = self.rings.recv().context("the doorbell has closed")?;
        let channel = *CHANNELS.get(usize::from(channel)).context("a ring names no channel")?;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        ensure!(length <= MAX_MESSAGE_BYTES, "a ring announces {length} bytes");
        let message = self.slot.read(length)?;
        self.doorbell.write_all(&SLOT_IS_FREE)?;
        Ok((channel, message))
    }
}

/// One half of the mailbox.
struct Slot {
    mailbox: File,
    offset: u64,
    buffer: Vec<u8>,
    /// Where the first whole page of `buffer` starts.
    start: usize,
}

impl Slot {
    fn new(mailbox: &File, offset: u64) -> Result<Self> {
        let buffer = vec![0; MAX_MESSAGE_BYTES + PAGE_BYTES];
        let start = buffer.as_ptr().align_offset(PAGE_BYTES);
        Ok(Self { mailbox: mailbox.try_clone()?, offset, buffer, start })
    }

    fn write(&mut self, message: &[u8]) -> Result<()> {
        let sectors = &mut self.buffer[self.start..][..message.len().next_multiple_of(SECTOR_BYTES)];
        sectors[..message.len()].copy_from_slice(message);
        self.mailbox.write_all_at(sectors, self.offset).context("cannot write to the mailbox")
    }

    fn read(&mut self, length: usize) -> Result<&[u8]> {
        let sectors = &mut self.buffer[self.start..][..length.next_multiple_of(SECTOR_BYTES)];
        self.mailbox.read_exact_at(sectors, self.offset).context("cannot read the mailbox")?;
        Ok(&sectors[..length])
    }
}
