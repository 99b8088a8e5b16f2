//! The ports that listen in a guest, from its kernel's tables of TCP sockets.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use futures_util::StreamExt;
use rewarm_api::Code;
use rewarm_leases::InUse;
use tokio_util::sync::CancellationToken;

use super::paths::Paths;
use crate::{Error, Result};

const MAX_PORTS: usize = 100;
/// A table starts with the sockets that listen, so a longer one can be cut.
const MAX_TABLE_BYTES: usize = 256 * 1024;
const PATIENCE: Duration = Duration::from_mins(1);
/// How a table writes the state of a socket that listens.
const LISTENS: &str = "0A";

/// The ports that a preview can reach, in order.
pub(crate) async fn ports(workspace: InUse, ended: &CancellationToken) -> Result<Vec<u16>> {
    let paths = Paths::new(workspace, None, Some("/".to_owned()));
    let tables = async {
        tokio::try_join!(
            read_table(&paths, "/proc/net/tcp", ended),
            read_table(&paths, "/proc/net/tcp6", ended)
        )
    };
    let late = |_| Error::new(Code::VmFailed, "the guest did not list its ports within a minute");
    let (ipv4, ipv6) = tokio::time::timeout(PATIENCE, tables).await.map_err(late)??;
    let ports: BTreeSet<_> = ipv4.lines().chain(ipv6.lines()).filter_map(listening_port).collect();
    Ok(ports.into_iter().take(MAX_PORTS).collect())
}

async fn read_table(paths: &Paths, path: &str, ended: &CancellationToken) -> Result<String> {
    let mut chunks = match paths.read(path.to_owned(), ended.clone()).await {
        // A kernel may lack IPv6.
        Err(failure) if failure.is_unknown() => return Ok(String::new()),
        body => body?.into_data_stream(),
    };
    let mut table = Vec::new();
    while table.len() < MAX_TABLE_BYTES
        && let Some(chunk) = chunks.next().await
    {
        table.extend(chunk.map_err(|error| Error::new(Code::VmFailed, error))?);
    }
    Ok(String::from_utf8_lossy(&table).into_owned())
}

/// A line has a number, the local address and port, the remote ones and the state, all in hexadecimal.
fn listening_port(line: &str) -> Option<u16> {
    let mut fields = line.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    let address = parse_address(address)?.to_canonical();
    let is_reached =
        address.is_unspecified() || address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST;
    u16::from_str_radix(port, 16).ok().filter(|_| is_reached && fields.nth(1) == Some(LISTENS))
}

/// The kernel prints each four bytes of an address as one little-endian number.
fn parse_address(text: &str) -> Option<IpAddr> {
    let mut bytes = hex::decode(text).ok()?;
    bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    match <[u8; 4]>::try_from(bytes) {
        Ok(ipv4) => Some(ipv4.into()),
        Err(bytes) => <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ports_that_listen_on_the_loopback_count() {
        let table = "sl local_address rem_address st
            0: 00000000:0BB8 00000000:0000 0A
            1: 0100007F:1F40 00000000:0000 0A
            2: 0B00007F:0035 00000000:0000 0A
            3: 0100007F:9C40 0100007F:1F40 01
            0: 00000000000000000000000001000000:1435 00000000000000000000000000000000:0000 0A
            1: 0000000000000000FFFF00000100007F:1F90 00000000000000000000000000000000:0000 0A
            2: 00é:";
        assert_eq!(Vec::from_iter(table.lines().filter_map(listening_port)), [3000, 8000, 5173, 8080]);
    }
}
