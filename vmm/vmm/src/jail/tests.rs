//! The jails from inside. Each test runs itself again as the prisoner, which tries files, sockets and a
//! process that the test made.

use std::env;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, Stdio};

use rewarm_blockstore::{Overlay, Reader, Store};
use rustix::process::{Pid, Signal};

use super::{enter, enter_with_child, limit_memory, narrow_to_running};
use crate::Limits;

const ROLE: &str = "REWARM_TEST_JAIL";
const KEPT: [&str; 5] =
    ["secret", "cache/memory", "vms/one/vm.json", "vms/one/overlay/frozen", "vms/other/overlay/log"];
const DISK: [u8; 8192] = [7; 8192];

/// Makes a data directory with one VM's, and runs the calling test in that. Returns the data directory.
fn run_prisoner() -> tempfile::TempDir {
    let data = tempfile::tempdir().unwrap();
    let path = |relative: &str| data.path().join(relative);
    let store = Store::open(data.path()).unwrap();
    let disk = store.ingest_bytes(&DISK).unwrap();
    for directory in ["cache", "vms/one/overlay", "vms/other/overlay"] {
        fs::create_dir_all(path(directory)).unwrap();
    }
    for file in KEPT {
        fs::write(path(file), "kept").unwrap();
    }
    fs::set_permissions(path("vms/one/overlay/frozen"), Permissions::from_mode(0o400)).unwrap();
    let _daemon = UnixListener::bind(path("daemon.sock")).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    // It ends when its input does.
    let mut bystander = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let others = format!("{} {}", bystander.id(), server.local_addr().unwrap());

    let base = serde_json::to_string(&store.resolve(disk.manifest).unwrap()).unwrap();
    let mut prisoner = this_test(&others);
    let output = prisoner.env(ROLE, base).current_dir(path("vms/one")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("all was tried"), "{said}");
    assert!(bystander.wait().unwrap().success());
    for file in KEPT {
        assert_eq!(fs::read_to_string(path(file)).unwrap(), "kept", "{file}");
    }
    data
}

/// An emulator gets no environment, so `words` pass as a filter that matches no test.
fn this_test(words: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture", "--skip", words]);
    command
}

fn words() -> String {
    env::args().next_back().unwrap()
}

fn base() -> Option<Reader> {
    Some(Reader::open(&serde_json::from_str(&env::var(ROLE).ok()?).unwrap()).unwrap())
}

#[track_caller]
fn refused<T, E: Into<io::Error>>(result: Result<T, E>) {
    let errno = result.map(drop).map_err(Into::into).expect_err("it was allowed").raw_os_error();
    assert!(matches!(errno, Some(libc::EACCES | libc::EPERM | libc::ENOSYS)), "{errno:?}");
}

fn call(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn read_memory(process: Pid) -> io::Result<()> {
    let mut byte = 0_u8;
    let vector = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: at most that one byte is written.
    call(unsafe { libc::process_vm_readv(process.as_raw_pid(), &vector, 1, &vector, 1, 0) } as _)
}

/// What no jail allows.
fn try_the_walls() {
    let write = |path: &str| File::options().append(true).open(path);
    for path in ["../../secret", "vm.json", "../other/overlay/log"] {
        refused(File::open(path));
        refused(write(path));
        refused(fs::remove_file(path));
        refused(fs::rename(path, "overlay/taken"));
        refused(fs::hard_link(path, "overlay/taken"));
    }
    refused(File::create("new"));
    refused(std::os::unix::fs::symlink("../vm.json", "overlay/link"));
    for directory in ["..", "../../cache", "../../store/packs"] {
        refused(fs::read_dir(directory));
    }
    for path in ["overlay/frozen", "../../cache/memory"] {
        refused(write(path));
        refused(fs::set_permissions(path, Permissions::from_mode(0o600)));
        let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::TRUNC;
        refused(rustix::fs::openat(rustix::fs::CWD, path, flags, rustix::fs::Mode::empty()));
    }
    refused(fs::hard_link("overlay/frozen", "overlay/again"));

    let words = words();
    let mut others = words.split(' ');
    let bystander = Pid::from_raw(others.next().unwrap().parse().unwrap()).unwrap();
    refused(TcpStream::connect(others.next().unwrap()));
    refused(UnixStream::connect("../../daemon.sock"));
    refused(rustix::process::kill_process(bystander, Signal::TERM));
    let id = bystander.as_raw_pid();
    // SAFETY: the call touches no memory.
    refused(call(unsafe { libc::syscall(libc::SYS_tgkill, id, id, libc::SIGTERM) }));
    refused(read_memory(bystander));
    for file in ["environ", "mem", "pagemap", "fd/0"] {
        refused(File::open(format!("/proc/{bystander}/{file}")));
    }
    refused(Command::new("true").status());
    std::thread::spawn(|| refused(File::open("../../secret"))).join().unwrap();
}

/// Reads, writes, freezes and flushes, as a VM does.
fn use_overlay(overlay: &Overlay) {
    overlay.write_at(&[1], 0).unwrap();
    overlay.freeze().unwrap();
    overlay.write_zeroes(1, 1).unwrap();
    overlay.flush().unwrap();
    let mut read = [9; 3];
    overlay.read_at(&mut read, 0).unwrap();
    assert_eq!(read, [1, 0, 7]);
}

#[test]
fn the_vmm_has_its_overlay_and_its_stored_data_and_nothing_else() {
    let Some(base) = base() else {
        let data = run_prisoner();
        return assert_eq!(
            Overlay::inspect(&data.path().join("vms/one/overlay")).unwrap().unwrap().layers,
            2
        );
    };
    let resolved = base.share().0.clone();
    let overlay = Overlay::create(Path::new("overlay"), base, DISK.len() as u64).unwrap();
    limit_memory(&Limits::default(), 1, 0).unwrap();
    enter(&resolved).unwrap();
    // What passes the filter fails in the file, which is not KVM.
    let log = File::create("overlay/any").unwrap();
    // SAFETY: an ordinary file has none of these requests.
    let kvm_request =
        |request: u64| call(unsafe { libc::ioctl(log.as_raw_fd(), 0xae00 | request, 0) }.into());
    let passes = |request| kvm_request(request).unwrap_err().raw_os_error() == Some(libc::ENOTTY);
    // CREATE_VM, CREATE_VCPU, SET_USER_MEMORY_REGION, SET_REGS, SET_MSRS and SET_NESTED_STATE.
    let building = [0x01, 0x41, 0x46, 0x82, 0x89, 0xbf];
    assert!(building.into_iter().all(passes));
    narrow_to_running().unwrap();
    building.into_iter().for_each(|request| refused(kvm_request(request)));
    // RUN, IRQ_LINE and GET_NESTED_STATE.
    assert!([0x80, 0x61, 0xbe].into_iter().all(passes));
    narrow_to_running().unwrap_err();
    fs::remove_file("overlay/any").unwrap();

    try_the_walls();
    use_overlay(&overlay);
    // This is how a reader takes up a repair.
    Reader::open(&resolved).unwrap();
    File::open("/proc/self/pagemap").unwrap();
    refused(File::open(format!("/proc/{}/cmdline", words().split(' ').next().unwrap())));
    Vec::<u8>::new().try_reserve(256 << 20).unwrap();
    Vec::<u8>::new().try_reserve(2 << 30).unwrap_err();
    println!("all was tried");
}

#[test]
fn the_emulator_has_less_than_its_parent_and_cannot_write_its_memory_file() {
    if words().ends_with("emulator") {
        return be_the_emulator();
    }
    let Some(base) = base() else { return drop(run_prisoner()) };
    let resolved = base.share().0.clone();
    let overlay = Overlay::create(Path::new("overlay"), base, DISK.len() as u64).unwrap();
    let pack = fs::read_dir(&resolved.pack_dir).unwrap().next().unwrap().unwrap().path();
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let mut emulator = this_test(&format!("{} {} emulator", words(), std::process::id()));
    emulator.stdin(File::open("../../cache/memory").unwrap()).stderr(std::os::fd::OwnedFd::from(theirs));
    let mut child = enter_with_child(&resolved, emulator, None).unwrap();

    try_the_walls();
    use_overlay(&overlay);
    File::open(format!("/proc/{}/pagemap", child.id())).unwrap();
    let read = read_memory(Pid::from_child(&child)).map_err(|error| error.raw_os_error());
    assert!(matches!(read, Ok(()) | Err(Some(libc::EFAULT))), "{read:?}");
    ours.write_all(pack.as_os_str().as_encoded_bytes()).unwrap();
    let mut said = String::new();
    ours.read_to_string(&mut said).unwrap();
    assert!(child.wait().unwrap().success() && said == "done\n", "{said}");
    println!("all was tried");
}

fn be_the_emulator() {
    let mut pack = [0; 4096];
    let length = rustix::io::read(io::stderr(), &mut pack).unwrap();
    refused(File::open(str::from_utf8(&pack[..length]).unwrap()));
    try_the_walls();
    refused(File::open("overlay/log"));
    let parent = Pid::from_raw(words().split(' ').nth(2).unwrap().parse().unwrap()).unwrap();
    refused(read_memory(parent));
    refused(File::open(format!("/proc/{parent}/cmdline")));

    refused(File::options().write(true).open("/proc/self/fd/0"));
    // SAFETY: the path is a C string.
    assert_eq!(unsafe { libc::open(c"/proc/self/fd/0".as_ptr(), libc::O_RDWR) }, io::stdin().as_raw_fd());
    assert_eq!(rustix::io::write(io::stdin(), b"lost"), Err(rustix::io::Errno::BADF));
    assert_eq!(io::read_to_string(io::stdin()).unwrap(), "kept");
    eprintln!("done");
}
