//! The request phase of an NBD connection.

use std::io::{self, ErrorKind};

use rewarm_blockstore::{Error as DiskError, Flushes, Overlay};

use super::reply::{Errno, Reply};
use super::{Connection, MAX_PAYLOAD_BYTES, Terms, allocation};
use crate::{Error, Result};

const REQUEST_MAGIC: u32 = 0x2560_9513;
/// The payload buffer is given back after a longer request.
const KEPT_BUFFER_BYTES: usize = 2 << 20;
/// A client asks again for what one reply leaves out.
const MAX_EXTENTS: usize = 16 << 10;

const READ: u16 = 0;
const WRITE: u16 = 1;
const DISCONNECT: u16 = 2;
const FLUSH: u16 = 3;
const TRIM: u16 = 4;
const CACHE: u16 = 5;
const WRITE_ZEROES: u16 = 6;
const BLOCK_STATUS: u16 = 7;

const FLAG_FUA: u16 = 1 << 0;
/// Accepted and ignored: an overlay reserves no space for any block.
const FLAG_NO_HOLE: u16 = 1 << 1;
/// Always met: a read is answered in one chunk.
const FLAG_DONT_FRAGMENT: u16 = 1 << 2;
const FLAG_ONE_EXTENT: u16 = 1 << 3;
/// Always met: zeroing writes no more than the blocks at its two ends.
const FLAG_FAST_ZERO: u16 = 1 << 4;

struct Request {
    flags: u16,
    command: u16,
    cookie: [u8; 8],
    offset: u64,
    len: u32,
}

impl Request {
    fn receive(connection: &mut Connection<'_>) -> Result<Self> {
        if u32::from_be_bytes(connection.receive()?) != REQUEST_MAGIC {
            return Err(Error::NbdProtocol { cause: "a request has the wrong magic" });
        }
        Ok(Self {
            flags: u16::from_be_bytes(connection.receive()?),
            command: u16::from_be_bytes(connection.receive()?),
            cookie: connection.receive()?,
            offset: u64::from_be_bytes(connection.receive()?),
            len: u32::from_be_bytes(connection.receive()?),
        })
    }

    fn check(&self, terms: Terms, disk_len: u64) -> std::result::Result<(), Errno> {
        let own_flags = match self.command {
            READ if terms.structured_replies => FLAG_DONT_FRAGMENT,
            READ | WRITE | FLUSH | TRIM | CACHE => 0,
            WRITE_ZEROES => FLAG_NO_HOLE | FLAG_FAST_ZERO,
            BLOCK_STATUS if terms.block_status && self.len > 0 => FLAG_ONE_EXTENT,
            _ => return Err(Errno::Invalid),
        };
        if self.flags & !(FLAG_FUA | own_flags) != 0 {
            return Err(Errno::Invalid);
        }
        match self.command {
            _ if self.offset.saturating_add(self.len.into()) <= disk_len => Ok(()),
            WRITE | WRITE_ZEROES => Err(Errno::NoSpace),
            _ => Err(Errno::Invalid),
        }
    }

    fn asks_for_flush(&self) -> bool {
        match self.command {
            WRITE | TRIM | WRITE_ZEROES => self.flags & FLAG_FUA != 0,
            command => command == FLUSH,
        }
    }

    fn execute<'a>(
        &self,
        payload: &'a mut [u8],
        overlay: &Overlay,
        flush: bool,
    ) -> std::result::Result<Reply<'a>, DiskError> {
        let (offset, len) = (self.offset, u64::from(self.len));
        match self.command {
            READ => return overlay.read_at(payload, offset).map(|()| Reply::Data { offset, bytes: payload }),
            BLOCK_STATUS => {
                let limit = if self.flags & FLAG_ONE_EXTENT == 0 { MAX_EXTENTS } else { 1 };
                return allocation::extents(overlay, offset..offset + len, limit).map(Reply::Extents);
            }
            CACHE => overlay.read_at(payload, offset)?,
            WRITE => overlay.write_at(payload, offset)?,
            TRIM | WRITE_ZEROES => overlay.write_zeroes(offset, len)?,
            _ => {}
        }
        if flush {
            overlay.flush()?;
        }
        Ok(Reply::Done)
    }

    fn failed(&self, error: DiskError) -> Reply<'static> {
        tracing::warn!(self.command, self.offset, self.len, %error, "an NBD request failed");
        Reply::Failed(match io::Error::from(error).kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => Errno::NoSpace,
            _ => Errno::Io,
        })
    }
}

pub(super) fn run(
    connection: &mut Connection<'_>,
    terms: Terms,
    overlay: &Overlay,
    flushes: Flushes,
) -> Result<()> {
    let mut buffer = Vec::new();
    loop {
        let request = Request::receive(connection)?;
        let payload_len = match request.command {
            DISCONNECT => return Ok(()),
            READ | WRITE => request.len,
            // It is only advice, so it costs no more than the longest read.
            CACHE => request.len.min(MAX_PAYLOAD_BYTES),
            _ => 0,
        };
        let checked = if payload_len > MAX_PAYLOAD_BYTES {
            Err(Errno::Invalid)
        } else {
            request.check(terms, overlay.len())
        };
        if let Err(errno) = checked {
            if request.command == WRITE {
                connection.skip(payload_len)?;
            }
            Reply::Failed(errno).send(connection, terms, request.cookie)?;
            continue;
        }

        buffer.resize(buffer.len().max(payload_len as usize), 0);
        let payload = &mut buffer[..payload_len as usize];
        if request.command == WRITE {
            connection.receive_into(payload)?;
        }
        let flush = flushes == Flushes::Honour && request.asks_for_flush();
        // Earlier replies do not wait for a slow request. Sending is also how a server that is stopping
        // finds out, with many such requests already in the buffer.
        if flush || matches!(request.command, TRIM | CACHE | WRITE_ZEROES | BLOCK_STATUS) {
            connection.flush()?;
        }
        let reply = request.execute(payload, overlay, flush).unwrap_or_else(|error| request.failed(error));
        reply.send(connection, terms, request.cookie)?;
        if buffer.len() > KEPT_BUFFER_BYTES {
            buffer = Vec::new();
        }
    }
}
