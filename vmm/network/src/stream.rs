//! The byte streams that a guest's connection continues on.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::Bytes;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::net::TcpStream;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {
    /// Has the other end see a failure, not an end. Under TLS and HTTP it can tell without this.
    fn reset_on_drop(&self) {}
}

impl Stream for DuplexStream {}
impl Stream for tokio_rustls::client::TlsStream<Box<dyn Stream>> {}
impl Stream for tokio_rustls::server::TlsStream<Box<dyn Stream>> {}

impl Stream for TcpStream {
    fn reset_on_drop(&self) {
        // Fails only on a socket that is already dead.
        let _ = SockRef::from(self).set_linger(Some(Duration::ZERO));
    }
}

/// A connection through a proxy.
pub(crate) struct Tunnel {
    pub(crate) socket: TcpStream,
    /// The server's first bytes, which came with the proxy's answer.
    pub(crate) early: Bytes,
}

impl Stream for Tunnel {
    fn reset_on_drop(&self) {
        self.socket.reset_on_drop();
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.early.is_empty() {
            return Pin::new(&mut self.socket).poll_read(context, buffer);
        }
        let count = self.early.len().min(buffer.remaining());
        buffer.put_slice(&self.early.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
