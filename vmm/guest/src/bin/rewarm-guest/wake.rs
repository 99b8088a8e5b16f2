//! What must change in a restored guest before its workload runs: time, randomness and identity.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::mount::{MsFlags, mount};
use nix::time::{ClockId, clock_settime};
use rewarm_guest::protocol::Identity;

use crate::Context;

/// `struct rand_pool_info` with 32 bytes of entropy.
#[repr(C)]
pub(crate) struct Entropy {
    bits: i32,
    length: i32,
    bytes: [u8; 32],
}

nix::ioctl_write_ptr_bad!(add_entropy, nix::request_code_write!(b'R', 3, 8), Entropy);
nix::ioctl_none!(reseed, b'R', 7);

/// The identity files live in memory and stay open, so a restore neither looks them up nor dirties
/// the disk.
pub(crate) struct Waker {
    random: File,
    host_name: File,
    host_name_bytes: usize,
    machine_id: File,
}

impl Waker {
    pub(crate) fn new() -> io::Result<Self> {
        fs::create_dir_all("/run/rewarm")?;
        Ok(Self {
            random: File::open("/dev/urandom")?,
            host_name: File::create("/run/rewarm/hostname")?,
            host_name_bytes: 0,
            machine_id: File::create("/run/rewarm/machine-id")?,
        })
    }

    pub(crate) fn mount_identity() -> io::Result<()> {
        fs::create_dir_all("/etc").context("/etc")?;
        for name in ["hostname", "machine-id"] {
            let (source, target) = (format!("/run/rewarm/{name}"), format!("/etc/{name}"));
            File::options().create(true).append(true).open(&target).context(&target)?;
            mount(Some(&*source), &*target, None::<&str>, MsFlags::MS_BIND, None::<&str>).context(&target)?;
        }
        Ok(())
    }

    pub(crate) fn wake(
        &mut self,
        now: Duration,
        seed: [u8; 32],
        identity: Option<Identity>,
    ) -> io::Result<()> {
        clock_settime(ClockId::CLOCK_REALTIME, now.into()).context("setting the clock")?;

        // Adding entropy alone would not reach readers until the generator's next periodic reseed.
        let entropy = Entropy { bits: 256, length: 32, bytes: seed };
        // SAFETY: `entropy` has the layout that the request reads, with `length` bytes after its header.
        unsafe { add_entropy(self.random.as_raw_fd(), &entropy) }.context("adding entropy")?;
        // SAFETY: the request takes no argument.
        unsafe { reseed(self.random.as_raw_fd()) }.context("reseeding")?;

        if let Some(Identity { host_name, machine_id }) = identity {
            nix::unistd::sethostname(&host_name).context("setting the host name")?;
            if std::mem::replace(&mut self.host_name_bytes, host_name.len()) > host_name.len() {
                self.host_name.set_len(0)?;
            }
            self.host_name.write_all_at(format!("{host_name}\n").as_bytes(), 0)?;
            self.machine_id.write_all_at(format!("{machine_id:032x}\n").as_bytes(), 0)?;
        }
        Ok(())
    }
}
