//! The request phase of an NBD connection.

use std::io::ErrorKind;

use super::{Connection, MAX_PAYLOAD_BYTES};
use crate::{Error, Flushes, Overlay, Result};

const REQUEST_MAGIC: u32 = 0x2560_9513;
const REPLY_MAGIC: u32 = 0x6744_6698;
/// The payload buffer is given back after a longer request.
const KEPT_BUFFER_BYTES: usize = 2 << 20;

const READ: u16 = 0;
const WRITE: u16 = 1;
const DISCONNECT: u16 = 2;
const FLUSH: u16 = 3;
const TRIM: u16 = 4;
const WRITE_ZEROES: u16 = 6;

const FLAG_FUA: u16 = 1 << 0;
/// Accepted and ignored: an overlay reserves no space for any block.
const FLAG_NO_HOLE: u16 = 1 << 1;

const SUCCESS: u32 = 0;
const EIO: u32 = 5;
const EINVAL: u32 = 22;
const ENOSPC: u32 = 28;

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
}

pub(super) fn run(connection: &mut Connection<'_>, overlay: &Overlay, flushes: Flushes) -> Result<()> {
    let mut buffer = Vec::new();
    loop {
        let request = Request::receive(connection)?;
        let payload_len = match request.command {
            DISCONNECT => return Ok(()),
            READ | WRITE => request.len,
            _ => 0,
        };
        if payload_len > MAX_PAYLOAD_BYTES {
            if request.command == WRITE {
                connection.skip(payload_len)?;
            }
            reply(connection, &request, EINVAL, &[])?;
            continue;
        }

        buffer.resize(buffer.len().max(payload_len as usize), 0);
        let payload = &mut buffer[..payload_len as usize];
        if request.command == WRITE {
            connection.receive_into(payload)?;
        }
        let status = execute(&request, payload, overlay, flushes);
        let has_data = request.command == READ && status == SUCCESS;
        reply(connection, &request, status, if has_data { payload } else { &[] })?;
        if buffer.len() > KEPT_BUFFER_BYTES {
            buffer = Vec::new();
        }
    }
}

fn execute(request: &Request, payload: &mut [u8], overlay: &Overlay, flushes: Flushes) -> u32 {
    let &Request { flags, command, offset, len, .. } = request;
    if flags & !(FLAG_FUA | FLAG_NO_HOLE) != 0 {
        return EINVAL;
    }
    let result = match command {
        READ => overlay.read_at(payload, offset),
        WRITE => overlay.write_at(payload, offset),
        TRIM | WRITE_ZEROES => overlay.write_zeroes(offset, len.into()),
        FLUSH => Ok(()),
        _ => return EINVAL,
    };
    let must_flush = flushes == Flushes::Honour && (command == FLUSH || flags & FLAG_FUA != 0);
    match result.and_then(|()| if must_flush { overlay.flush() } else { Ok(()) }) {
        Ok(()) => SUCCESS,
        Err(Error::OutOfRange { .. }) if matches!(command, WRITE | WRITE_ZEROES) => ENOSPC,
        Err(Error::OutOfRange { .. }) => EINVAL,
        Err(error) => {
            tracing::warn!(command, offset, len, %error, "an NBD request failed");
            match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => ENOSPC,
                _ => EIO,
            }
        }
    }
}

fn reply(connection: &mut Connection<'_>, request: &Request, status: u32, data: &[u8]) -> Result<()> {
    connection.send(&[&REPLY_MAGIC.to_be_bytes(), &status.to_be_bytes(), &request.cookie, data])
}
