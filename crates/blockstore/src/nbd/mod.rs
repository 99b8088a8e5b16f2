//! A server for the Network Block Device protocol, in its fixed newstyle form.

mod handshake;
mod transmission;

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use crate::{Error, Flushes, Overlay, Result};

/// The longest read or write, which is also what clients assume when they do not ask.
const MAX_PAYLOAD_BYTES: u32 = 32 << 20;
const SOCKET_BUFFER_BYTES: usize = 64 << 10;

/// Serves `overlay` on one connection, under any export name, until the client leaves.
///
/// A request that fails gets an error reply and the connection goes on. Leaving does not flush.
pub fn serve(stream: UnixStream, overlay: &Overlay, flushes: Flushes) -> Result<()> {
    let mut connection = Connection {
        input: BufReader::with_capacity(SOCKET_BUFFER_BYTES, &stream),
        output: BufWriter::with_capacity(SOCKET_BUFFER_BYTES, &stream),
    };
    let result = handshake::negotiate(&mut connection, overlay.len()).and_then(|wants_export| {
        if wants_export {
            transmission::run(&mut connection, overlay, flushes)?;
        }
        connection.output.flush().map_err(failed)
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

struct Connection<'a> {
    input: BufReader<&'a UnixStream>,
    output: BufWriter<&'a UnixStream>,
}

impl Connection<'_> {
    /// Sends the queued replies only when it has to wait, so requests that came together are answered
    /// together.
    fn receive_into(&mut self, buf: &mut [u8]) -> Result<()> {
        if self.input.buffer().len() < buf.len() {
            self.output.flush().map_err(failed)?;
        }
        self.input.read_exact(buf).map_err(failed)
    }

    fn receive<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.receive_into(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads past a payload that is too long to keep.
    fn skip(&mut self, len: u32) -> Result<()> {
        self.output.flush().map_err(failed)?;
        io::copy(&mut self.input.by_ref().take(len.into()), &mut io::sink()).map(drop).map_err(failed)
    }

    fn send(&mut self, parts: &[&[u8]]) -> Result<()> {
        parts.iter().try_for_each(|part| self.output.write_all(part)).map_err(failed)
    }
}

fn failed(cause: io::Error) -> Error {
    Error::NbdConnection { cause }
}
