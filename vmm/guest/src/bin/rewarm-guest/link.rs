//! Static network configuration, through the ioctls that need no tool on the root file system.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrIn, SockaddrLike, socket};
use rewarm_guest::protocol::Link;

use crate::Context;

type Setting = libc::__c_anonymous_ifr_ifru;

pub(crate) fn configure(link: &Link) -> io::Result<()> {
    let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    let up = || Setting { ifru_flags: 1 };
    let mask = Ipv4Addr::from_bits(!u32::MAX.unbounded_shr(link.prefix_length.into()));

    // The link carries IPv4 only, and router solicitations would wake an idle guest.
    std::fs::write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1").context("finding eth0")?;
    set(&socket, "lo", libc::SIOCSIFFLAGS, up())?;
    set(&socket, "eth0", libc::SIOCSIFADDR, Setting { ifru_addr: address(link.address) })?;
    set(&socket, "eth0", libc::SIOCSIFNETMASK, Setting { ifru_netmask: address(mask) })?;
    set(&socket, "eth0", libc::SIOCSIFMTU, Setting { ifru_mtu: link.mtu.into() })?;
    set(&socket, "eth0", libc::SIOCSIFFLAGS, up())?;

    // SAFETY: `rtentry` is integers and one pointer, all valid as zeros.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    route.rt_dst = address(Ipv4Addr::UNSPECIFIED);
    route.rt_genmask = address(Ipv4Addr::UNSPECIFIED);
    route.rt_gateway = address(link.gateway);
    route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
    // SAFETY: the request reads one `rtentry`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCADDRT, &route) };
    Errno::result(result).context("adding the default route").map(drop)
}

fn set(socket: &OwnedFd, interface: &str, request: libc::c_ulong, setting: Setting) -> io::Result<()> {
    let mut argument = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: setting };
    for (slot, byte) in argument.ifr_name.iter_mut().zip(interface.bytes()) {
        *slot = byte.cast_signed();
    }
    // SAFETY: each of these requests reads one `ifreq`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), request, &argument) };
    Errno::result(result).context(format_args!("configuring {interface}")).map(drop)
}

fn address(address: Ipv4Addr) -> libc::sockaddr {
    let address = SockaddrIn::from(std::net::SocketAddrV4::new(address, 0));
    // SAFETY: `sockaddr_in` has the size of `sockaddr`, and is fully initialised.
    unsafe { *address.as_ptr() }
}
