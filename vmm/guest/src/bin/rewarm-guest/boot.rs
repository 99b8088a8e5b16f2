//! From the initramfs to a mounted system.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::kmod::{ModuleInitFlags, finit_module};
use nix::mount::{MsFlags, mount};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{chdir, chroot};

use crate::Context;

const WATCH_LIMITS: [(&str, &str); 3] =
    [("max_user_watches", "1048576"), ("max_user_instances", "8192"), ("max_queued_events", "65536")];

pub(crate) fn mount_system() -> io::Result<()> {
    mount_virtual("devtmpfs", "/dev", "mode=0755")?;
    mount_virtual("sysfs", "/sys", "")?;
    // The disk and its partitions are there once its module is loaded.
    load_modules()?;
    wait_for("the root disk", || Path::new("/dev/vda").exists().then_some(()))?;

    fs::create_dir("/root.disk")?;
    crate::disk::mount_root("/root.disk")?;
    chdir("/root.disk")?;
    mount(Some("."), "/", None::<&str>, MsFlags::MS_MOVE, None::<&str>).context("moving the root")?;
    chroot(".")?;
    chdir("/")?;

    mount_virtual("devtmpfs", "/dev", "mode=0755")?;
    mount_virtual("proc", "/proc", "")?;
    mount_virtual("sysfs", "/sys", "")?;
    mount_virtual("cgroup2", "/sys/fs/cgroup", "")?;
    mount_virtual("devpts", "/dev/pts", "gid=5,mode=0620,ptmxmode=0666")?;
    mount_virtual("tmpfs", "/dev/shm", "mode=1777")?;
    mount_virtual("tmpfs", "/run", "mode=0755")?;
    mount_virtual("tmpfs", "/run/lock", "mode=1777")?;
    symlink("/proc/self/fd", "/dev/fd")?;
    for (descriptor, name) in ["stdin", "stdout", "stderr"].into_iter().enumerate() {
        symlink(format!("/proc/self/fd/{descriptor}"), format!("/dev/{name}"))?;
    }
    // A guest with nested virtualization has it, and the recipe's user may not be root.
    if Path::new("/dev/kvm").exists() {
        fs::set_permissions("/dev/kvm", Permissions::from_mode(0o666)).context("/dev/kvm")?;
    }
    start_cpus()?;
    // Both would wake an idle guest. The host queues the disk's requests, and nothing here needs huge pages.
    for setting in ["/sys/block/vda/queue/wbt_lat_usec", "/proc/sys/vm/compaction_proactiveness"] {
        fs::write(setting, "0").context(setting)?;
    }
    // The kernel's own limits are too low for databases, bundlers and watchers. A kernel may lack inotify.
    for (setting, limit) in WATCH_LIMITS {
        _ = fs::write(format!("/proc/sys/fs/inotify/{setting}"), limit);
    }
    setrlimit(Resource::RLIMIT_NOFILE, 65_536, 1_048_576).context("raising the open file limit")
}

/// Waits for a device that the kernel is still probing.
pub(crate) fn wait_for<T>(device: &str, mut find: impl FnMut() -> Option<T>) -> io::Result<T> {
    let deadline = Instant::now() + Duration::from_secs(30);
    while Instant::now() < deadline {
        if let Some(found) = find() {
            return Ok(found);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Err(io::Error::other(format!("{device} did not appear")))
}

/// Starts the CPUs that `maxcpus=` held back while the kernel was patching its own code.
fn start_cpus() -> io::Result<()> {
    let switches = (1..).map(|cpu| format!("/sys/devices/system/cpu/cpu{cpu}/online"));
    switches
        .take_while(|switch| Path::new(switch).exists())
        .try_for_each(|switch| fs::write(&switch, "1").context(&switch))
}

fn mount_virtual(kind: &str, target: &str, options: &str) -> io::Result<()> {
    fs::create_dir_all(target).context(target)?;
    mount(Some(kind), target, Some(kind), MsFlags::MS_NOSUID, Some(options)).context(target)
}

/// Loads `/modules` in name order, and deletes them to keep them out of the snapshot.
fn load_modules() -> io::Result<()> {
    let mut modules =
        fs::read_dir("/modules")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    modules.sort();
    for module in modules {
        finit_module(File::open(&module)?, c"", ModuleInitFlags::empty()).context(module.display())?;
    }
    fs::remove_dir_all("/modules")
}
