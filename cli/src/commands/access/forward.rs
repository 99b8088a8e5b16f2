//! `rewarm vm forward`. Each connection is a stream of its own, so one made after a pause resumes the VM.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use rewarm_api::{
    Closed, Code, Connect, Control, Event, Failure, Incoming, StreamReader, StreamWriter, routes,
};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::arguments::access::Ports;
use crate::commands::vm;
use crate::daemon::Connection;
use crate::output::Printer;
use crate::progress::say;
use crate::service::{catch_signals, raise_descriptor_limit};

const READ_BYTES: usize = 64 * 1024;
const BACKLOG: u32 = 1024;

/// How long to wait when there is no descriptor for a connection.
const ACCEPT_PAUSE: Duration = Duration::from_millis(500);

#[derive(Serialize)]
struct Forwarding<'a> {
    address: SocketAddr,
    vm: &'a str,
    port: u16,
}

/// Returns at SIGINT or SIGTERM, or when a connection finds the VM gone.
pub(super) async fn forward(connection: &Connection, printer: Printer, id: &str, ports: Ports) -> Result<()> {
    let vm = vm::parse(id)?;
    // Fails now for a VM that could never be reached.
    connection.list(&routes::LIST_COMMANDS.at(vm)).await?;
    raise_descriptor_limit()?;
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, ports.local));
    let listener = listen(address).map_err(|error| {
        let advice = format!("0:{} picks a free port", ports.guest);
        Failure::new(Code::BadRequest, format!("cannot listen on {address}: {error}; {advice}"))
    })?;
    let mut signalled = catch_signals()?;
    let forwarding = Forwarding { address: listener.local_addr()?, vm: id, port: ports.guest };
    printer.print(&forwarding, |forwarding| forwarding.address.to_string())?;

    let route = routes::CONNECT.at(vm);
    let request = Connect { port: ports.guest };
    let mut relays = JoinSet::new();
    loop {
        tokio::select! {
            _ = signalled() => return Ok(()),
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    let socket = Local::new(socket);
                    match connection.call(async |client| client.stream(&route, &request).await).await {
                        Ok((writer, reader)) => drop(relays.spawn(relay(socket, writer, reader))),
                        Err(error) => say(&format!("{error:#}")),
                    }
                }
                Err(error) => {
                    say(&format!("cannot accept a connection: {error}"));
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
            Some(ended) = relays.join_next() => match ended? {
                Ok(()) => {}
                Err(failure) if failure.code == Code::UnknownVm => return Err(failure.into()),
                Err(failure) => say(&failure.message),
            },
        }
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// A local client's connection. Unless it ends in order it is reset, so that the client cannot take what it
/// got for the whole.
struct Local {
    socket: TcpStream,
    ended_in_order: bool,
}

impl Local {
    fn new(socket: TcpStream) -> Self {
        _ = socket.set_nodelay(true);
        Self { socket, ended_in_order: false }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        if !self.ended_in_order {
            _ = self.socket.set_zero_linger();
        }
    }
}

/// A local client that breaks off is no failure. Leaving the stream resets the guest's end.
async fn relay(
    mut local: Local,
    mut writer: StreamWriter,
    mut reader: StreamReader<Closed>,
) -> Result<(), Failure> {
    let (mut source, mut sink) = local.socket.split();
    let wanted = Notify::new();
    let inward = async {
        loop {
            wanted.notified().await;
            let mut bytes = Vec::with_capacity(READ_BYTES);
            match source.read_buf(&mut bytes).await {
                Ok(0) => writer.control(Control::CloseInput).await,
                Ok(_) => writer.input(bytes).await,
                Err(_) => return,
            }
        }
    };
    let outward = async {
        loop {
            let written = match reader.next().await? {
                Incoming::Data(_, bytes) if bytes.is_empty() => sink.shutdown().await,
                Incoming::Data(_, bytes) => sink.write_all(&bytes).await,
                Incoming::Event(Event::InputWanted) => {
                    wanted.notify_one();
                    continue;
                }
                Incoming::Event(Event::Done(Closed { reset })) => return Ok(!reset),
                Incoming::Event(Event::Failed(failure)) => return Err(failure),
                Incoming::Event(_) => continue,
            };
            if written.is_err() {
                return Ok(false);
            }
        }
    };
    local.ended_in_order = tokio::select! {
        in_order = outward => in_order?,
        () = inward => false,
    };
    Ok(())
}
