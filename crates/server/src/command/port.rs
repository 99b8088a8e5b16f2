//! One TCP connection, relayed between a client and a guest's port.

use rewarm_guest::Event;
use rewarm_machine::Machine;

use super::ask;
use super::relay::feed;
use crate::Failure;
use crate::api::{Channel, Closed};
use crate::stream::Peer;

pub(crate) async fn connect(machine: &Machine, port: u16, mut peer: Peer) -> Result<Closed, Failure> {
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
