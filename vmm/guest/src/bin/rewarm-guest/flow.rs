//! Flow control in both directions, for commands and connections alike.

use std::collections::VecDeque;
use std::io::{ErrorKind, Write};

use rewarm_guest::protocol::{CHUNK_BYTES, GuestMessage, Id, Stream, WINDOW_BYTES, cost};

use crate::channel::Channel;

/// How much more output the host will take under one id.
pub(crate) struct Window {
    pub(crate) id: Id,
    room: usize,
}

impl Window {
    pub(crate) fn new(id: Id) -> Self {
        Self { id, room: WINDOW_BYTES }
    }

    pub(crate) fn fits_a_chunk(&self) -> bool {
        self.room >= CHUNK_BYTES + cost(&[])
    }

    pub(crate) fn widen(&mut self, cost: usize) {
        self.room += cost;
    }

    pub(crate) fn send(&mut self, channel: &mut Channel, stream: Stream, bytes: &[u8]) {
        self.room -= cost(bytes);
        channel.send(&GuestMessage::Output { id: self.id, stream, bytes: bytes.to_vec() });
    }
}

/// Input that its reader has yet to take. Each sender's window bounds it.
#[derive(Default)]
pub(crate) struct Inbox {
    /// Each chunk with the id to acknowledge it to, unless that was of an earlier epoch.
    chunks: VecDeque<(Option<Id>, Vec<u8>)>,
    /// How much of the first chunk is written.
    written: usize,
    ended: bool,
    /// Nobody reads any more, so input is dropped as it comes.
    broken: bool,
}

impl Inbox {
    pub(crate) fn push(&mut self, id: Id, bytes: Vec<u8>) {
        self.chunks.push_back((Some(id), bytes));
    }

    pub(crate) fn end(&mut self) {
        self.ended = true;
    }

    /// A new epoch uses the same ids again.
    pub(crate) fn forget_senders(&mut self) {
        self.chunks.iter_mut().for_each(|(sender, _)| *sender = None);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.ended && self.is_empty()
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.broken
    }

    /// Writes what can be written without waiting.
    pub(crate) fn pump(&mut self, mut reader: Option<impl Write>, channel: &mut Channel) {
        while let Some((sender, chunk)) = self.chunks.front() {
            match reader.as_mut().filter(|_| !self.broken).map(|reader| reader.write(&chunk[self.written..]))
            {
                Some(Ok(length)) => self.written += length,
                Some(Err(error))
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::OutOfMemory) =>
                {
                    return;
                }
                Some(Err(_)) | None => (self.broken, self.written) = (true, chunk.len()),
            }
            if self.written == chunk.len() {
                if let Some(id) = *sender {
                    channel.send(&GuestMessage::Taken { id, cost: cost(chunk) });
                }
                self.chunks.pop_front();
                self.written = 0;
            }
        }
    }
}
