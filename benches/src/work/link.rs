//! A server on this host for the guests' TCP, and the TAP device by which Firecracker's guest reaches it.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rewarm_guest::protocol::Link;

/// What our guests call the host's loopback.
pub(super) const OUR_GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 213, 77, 1);
/// From the range that is set aside for benchmarks.
pub(super) const TAP_GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 18, 213, 1);

pub(crate) const TAP_NAME: &str = "rewarm-bench";
pub(crate) const TAP_LINK: Link =
    Link { address: Ipv4Addr::new(198, 18, 213, 2), prefix_length: 30, gateway: TAP_GATEWAY, mtu: 1500 };

/// The device, which is deleted when this is dropped.
pub(super) struct Tap;

impl Tap {
    pub(super) fn create() -> Result<Self> {
        ip(&format!("tuntap add {TAP_NAME} mode tap"))
            .context("making a TAP device for Firecracker needs root")?;
        let tap = Self;
        // The guest's snapshot remembers this address.
        ip(&format!("link set {TAP_NAME} address 02:72:77:00:01:01 up"))?;
        ip(&format!("address add {TAP_GATEWAY}/30 dev {TAP_NAME}")).map(|()| tap)
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        _ = ip(&format!("link delete {TAP_NAME}"));
    }
}

fn ip(arguments: &str) -> Result<()> {
    let status = Command::new("ip").args(arguments.split(' ')).status().context("ip, of iproute2")?;
    ensure!(status.success(), "`ip {arguments}` failed");
    Ok(())
}

/// Serves `address` until the program ends, and returns the port. A client gets as many bytes as it has sent.
pub(super) fn serve(address: Ipv4Addr) -> Result<u16> {
    let listener = TcpListener::bind((address, 0))?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = answer(client)));
    Ok(port)
}

fn answer(mut client: TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 20];
    let mut left = 0;
    while let count @ 1.. = client.read(&mut buffer)? {
        left += count;
    }
    while left > 0 {
        left -= client.write(&buffer[..left.min(1 << 20)])?;
    }
    Ok(())
}
