//! Gives the Intel lab the host's files, a network and the supervisor's port.
//!
//! Bochs has no virtio, and Debian's cloud kernels have no driver for its network cards. What both have is ATA disks
//! and serial ports, so a [link](link) made of those carries everything. On the host it ends at the same servers as
//! the AMD lab's devices do.
//!
//! | Channel | In the lab | On the host |
//! |---|---|---|
//! | `Port` | two FIFOs | the machine's port |
//! | `Root`, `Out` | a FUSE mount | virtiofsd |
//! | `Network` | a TAP device | QEMU's user networking |

mod file_server;
pub(super) mod guest;
pub(super) mod host;
mod link;
