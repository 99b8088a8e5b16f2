//! Gets an emulator to translate the code for starting a program while the agent is still waking up.
//!
//! An emulator translates all code anew after each restore, and that is most of its time. The kernel's
//! `exec` and `exit`, the dynamic loader and the C library's start-up are the same for every command, so a
//! throwaway process goes through them first, on a vCPU that would be idle.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rewarm_guest::protocol::Command;

use crate::cgroup::Cgroup;
use crate::spawn::Forked;

pub(crate) struct Scout(Forked);

impl Scout {
    /// `None` where it would only add work. The kernel hands `rewarm_emulated=1` on its command line to
    /// PID 1 as a variable.
    pub(crate) fn prepare() -> io::Result<Option<Self>> {
        if std::env::var_os("rewarm_emulated").is_none() || std::thread::available_parallelism()?.get() < 2 {
            return Ok(None);
        }
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        Ok(Some(Self(Forked::new(&Cgroup::unfrozen()?, [nothing.as_fd(); 3])?)))
    }

    /// Nothing depends on how it fares.
    pub(crate) fn send(self) {
        _ = self.0.run(&Command::new(["/bin/true"]));
    }
}
