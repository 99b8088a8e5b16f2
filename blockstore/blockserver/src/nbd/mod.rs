//! A server for the Network Block Device protocol, in its fixed newstyle form.

mod allocation;
mod clients;
mod handshake;
mod reply;
mod transmission;

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use rewarm_blockstore::{Flushes, Overlay};

pub(crate) use self::clients::Clients;
use crate::{Error, Result};

/// The longest read or write, which is also what clients assume when they do not ask.
const MAX_PAYLOAD_BYTES: u32 = 32 << 20;
const SOCKET_BUFFER_BYTES: usize = 64 << 10;

/// Serves `overlay` on one connection, under any export name, until the client leaves.
///
/// A request that fails gets an error reply and the connection goes on. Leaving does not flush.
pub fn serve(stream: UnixStream, overlay: &Overlay, flushes: Flushes) -> Result<()> {
    converse(&mut &stream, &mut &stream, overlay, flushes)
}

pub(crate) fn converse(
    input: &mut dyn Read,
    output: &mut dyn Write,
    overlay: &Overlay,
    flushes: Flushes,
) -> Result<()> {
    let mut connection = Connection {
        input: BufReader::with_capacity(SOCKET_BUFFER_BYTES, input),
        output: BufWriter::with_capacity(SOCKET_BUFFER_BYTES, output),
    };
    let result = handshake::negotiate(&mut connection, overlay.len()).and_then(|terms| {
        if let Some(terms) = terms {
            transmission::run(&mut connection, terms, overlay, flushes)?;
        }
        connection.flush()
    });
    match result {
        // A client that is killed hangs up at any point, and that is no fault of the server.
        Err(Error::NbdConnection { cause })
            if matches!(
                cause.kind(),
                ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
            ) =>
        {
            Ok(())
        }
        result => result,
    }
}

/// What the client asked for in the handshake.
#[derive(Clone, Copy, Default)]
struct Terms {
    structured_replies: bool,
    block_status: bool,
}

struct Connection<'a> {
    input: BufReader<&'a mut dyn Read>,
    output: BufWriter<&'a mut dyn Write>,
}

impl Connection<'_> {
    /// Sends the queued replies only when it has to wait, so requests that came together are answered
    /// together.
    fn receive_into(&mut self, buf: &mut [u8]) -> Result<()> {
        if self.input.buffer().len() < buf.len() {
            self.flush()?;
        }
        self.input.read_exact(buf).map_err(failed)
    }

    fn receive<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.receive_into(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads past the payload of a request that is refused.
    fn skip(&mut self, len: u32) -> Result<()> {
        self.flush()?;
        io::copy(&mut self.input.by_ref().take(len.into()), &mut io::sink()).map(drop).map_err(failed)
    }

    fn send(&mut self, parts: &[&[u8]]) -> Result<()> {
        parts.iter().try_for_each(|part| self.output.write_all(part)).map_err(failed)
    }

    fn flush(&mut self) -> Result<()> {
        self.output.flush().map_err(failed)
    }
}

/// A length for the wire. All that the server sends is far shorter than 4 GiB.
fn wire_len(len: usize) -> u32 {
    u32::try_from(len).unwrap_or(u32::MAX)
}

fn failed(cause: io::Error) -> Error {
    Error::NbdConnection { cause }
}
