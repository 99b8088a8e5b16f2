//! Short ways to a sandbox's VMs and its daemon.

use super::{Ran, Sandbox, eventually};

impl Sandbox {
    /// The comment keeps the file from being empty, which would leave the last settings as they are.
    pub(crate) fn configure(&self, settings: &str) {
        self.write(self.data("config.toml"), &format!("{}{settings}\n# A test's.\n", self.membership()));
    }

    /// Leases a VM of `app`.
    pub(crate) fn start(&self) -> String {
        self.vm(&["start", "app"])
    }

    /// What a `rewarm vm` command that must succeed prints.
    #[track_caller]
    pub(crate) fn vm(&self, arguments: &[&str]) -> String {
        self.rewarm(&[&["vm"], arguments].concat()).ok().trim_end().to_owned()
    }

    /// A running daemon may add a file at any moment, so the folder is moved away first.
    pub(crate) fn delete_cache(&self) {
        let moved = self.data("deleted-cache");
        std::fs::rename(self.data("cache"), &moved).unwrap();
        eventually("the cache is gone", || std::fs::remove_dir_all(&moved).is_ok());
    }

    pub(crate) fn kill_daemon(&self) {
        signal(
            self.json(&["status"])["pid"].as_u64().unwrap().try_into().unwrap(),
            nix::sys::signal::SIGKILL,
        );
    }

    pub(crate) fn exec(&self, id: &str, script: &str) -> Ran {
        self.rewarm(&["vm", "exec", id, "--", "sh", "-c", script])
    }

    pub(crate) fn state_of(&self, id: &str) -> String {
        let vms = self.json(&["vm", "list"]);
        vms.as_array().unwrap().iter().find(|vm| vm["id"] == id).unwrap()["state"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

pub(crate) fn signal(pid: u32, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.cast_signed()), signal).unwrap();
}
