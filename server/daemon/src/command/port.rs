//! One TCP connection, relayed between a client and a guest's port.

use rewarm_api::{Channel, Closed};
use rewarm_guest::Event;
use rewarm_leases::InUse;
use rewarm_machine::Machine;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_util::sync::CancellationToken;

use super::ask;
use super::relay::feed;
use crate::Result;
use crate::http::stream::Peer;

const BUFFER_BYTES: usize = 64 * 1024;

pub(crate) async fn connect(machine: &Machine, port: u16, mut peer: Peer) -> Result<Closed> {
    let (input, mut connection) = ask(machine, machine.guest().connect(port)).await?;
    let inward = async {
        feed(input, &mut peer.input, &peer.sender).await;
        std::future::pending().await
    };
    let outward = async {
        loop {
            match machine.checked(connection.next().await).await? {
                Event::Output(_, bytes) => peer.sender.data(Channel::Stdout, &bytes).await,
                Event::Exited(status) => return Ok(Closed { reset: status != 0 }),
            }
        }
    };
    tokio::select! {
        closed = outward => closed,
        never = inward => never,
    }
}

/// A connection for the daemon's own use. It keeps the VM running until it is dropped, the guest ends it, or `ended`.
pub(crate) async fn open(workspace: InUse, port: u16, ended: CancellationToken) -> Result<DuplexStream> {
    let (mut input, mut connection) =
        ask(workspace.machine(), workspace.machine().guest().connect(port)).await?;
    let (ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
    tokio::spawn(async move {
        let _hold = workspace;
        let (mut source, mut sink) = tokio::io::split(ours);
        let inward = async {
            let mut buffer = vec![0; BUFFER_BYTES];
            while let Ok(length @ 1..) = source.read(&mut buffer).await {
                // A server may answer before it has read all of a request.
                input.write(&buffer[..length]).await;
            }
        };
        let outward = async {
            while let Ok(Event::Output(_, bytes)) = connection.next().await
                && !bytes.is_empty()
                && sink.write_all(&bytes).await.is_ok()
            {}
        };
        tokio::select! {
            () = inward => {}
            () = outward => {}
            () = ended.cancelled() => {}
        }
    });
    Ok(theirs)
}
