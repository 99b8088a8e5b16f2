//! Firecracker, given the kernel, arguments, disk, agent and service of one of our images.
//!
//! It does less than rewarm does: it runs without its jailer, and writes to one raw disk in place of a private copy.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rewarm_debian::Archive;
use rewarm_guest::protocol::{Call, Command, Identity, MODULES, VSOCK_PORT};
use rewarm_guest::{Event, Guest};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::Child;

use crate::samples::milliseconds_since;
use crate::subject::{FIRST_COMMAND, FIRST_OUTPUT, GREET, Image, PYTEST, REDIS, Subject};
use crate::work::link::{TAP_LINK, TAP_NAME};

const RETRY: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(600);

/// Fifty clients that each retry every millisecond would take the host's cores from the VMs.
const RETRY_IN_A_CROWD: Duration = Duration::from_millis(20);

pub(crate) struct Snapshot {
    program: PathBuf,
    directory: PathBuf,
    /// How long to wait before trying a socket again.
    retry: Duration,
}

/// What the guest has beside its disk.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Equipment {
    /// No network device, and a disk that ignores flushes. That restores soonest.
    Bare,
    /// A TAP device, a disk that honours flushes, and a page cache that the project's tests have warmed.
    Full,
}

/// A Firecracker process, which is killed when this is dropped.
pub(crate) struct Vm {
    process: Child,
    api: UnixStream,
    directory: PathBuf,
    retry: Duration,
}

impl Snapshot {
    pub(crate) async fn of(
        subject: &Subject,
        image: Image,
        program: &Path,
        equipment: Equipment,
    ) -> Result<Self> {
        let directory = subject.work.join("firecracker").join(image.name);
        let snapshot = Self { program: std::path::absolute(program)?, directory, retry: RETRY };
        if !snapshot.directory.join("memory").exists() {
            eprintln!("Making Firecracker's snapshot");
            fs::create_dir_all(&snapshot.directory)?;
            snapshot.take(subject, image, equipment).await?;
        }
        // This brings its memory file into the page cache, where ours is.
        io::copy(&mut File::open(snapshot.directory.join("memory"))?, &mut io::sink())?;
        snapshot.reset_disk()?;
        snapshot.restore().await?.0.end().await?;
        Ok(snapshot)
    }

    /// The same snapshot with sockets of its own, to be restored beside `number` others.
    pub(crate) fn in_a_crowd(&self, number: usize) -> Result<Self> {
        let directory = self.directory.join(format!("copy-{number}"));
        if !directory.exists() {
            fs::create_dir(&directory)?;
            for name in ["state", "memory", "disk"] {
                symlink(self.directory.join(name), directory.join(name))?;
            }
        }
        Ok(Self { program: self.program.clone(), directory, retry: RETRY_IN_A_CROWD })
    }

    /// Gives the next VM the disk as it was at the snapshot, synced and in the page cache.
    pub(crate) fn reset_disk(&self) -> Result<()> {
        self.copy("disk-at-snapshot", "disk")?;
        nix::unistd::sync();
        Ok(())
    }

    fn copy(&self, from: &str, to: &str) -> Result<()> {
        let mut copy = std::process::Command::new("cp");
        ensure!(
            copy.args(["--reflink=never", from, to]).current_dir(&self.directory).status()?.success(),
            "cp failed"
        );
        Ok(())
    }

    async fn take(&self, subject: &Subject, image: Image, equipment: Equipment) -> Result<()> {
        let guest_init = subject.rewarm(&["run", image.name, "--", "cat", "/proc/1/exe"])?;
        let arguments = subject.shell(image, "cat /proc/cmdline")?;
        let kernel = Archive::new(rewarm_debian::default_cache_dir()).kernel(&|_| {})?;
        let modules = [MODULES, &["vmw_vsock_virtio_transport"]].concat();
        fs::write(self.directory.join("initramfs"), kernel.initramfs(&guest_init, &modules, &[])?)?;
        self.export_disk(subject, image)?;

        let mut vm = self.spawn().await?;
        let boot = json!({
            "kernel_image_path": kernel.vmlinux,
            "initrd_path": "initramfs",
            "boot_args": format!("{arguments} rewarm_channel=vsock"),
        });
        vm.call("PUT /boot-source", boot).await?;
        vm.call("PUT /machine-config", json!({ "vcpu_count": 2, "mem_size_mib": image.memory_gib * 1024 }))
            .await?;
        let cache = if equipment == Equipment::Full { "Writeback" } else { "Unsafe" };
        let disk = json!({ "drive_id": "root", "path_on_host": "disk", "is_root_device": false, "cache_type": cache });
        vm.call("PUT /drives/root", disk).await?;
        if equipment == Equipment::Full {
            vm.call("PUT /network-interfaces/eth0", json!({ "iface_id": "eth0", "host_dev_name": TAP_NAME }))
                .await?;
        }
        vm.call("PUT /vsock", json!({ "guest_cid": 3, "uds_path": "vsock" })).await?;
        vm.call("PUT /entropy", json!({})).await?;
        vm.call("PUT /actions", json!({ "action_type": "InstanceStart" })).await?;

        let guest = vm.guest_init().await?;
        let mut redis = format!("{REDIS} --unixsocket /run/redis");
        match equipment {
            Equipment::Bare => redis += " --bind ''",
            Equipment::Full => drop(guest.call(Call::SetUp(TAP_LINK)).await?),
        }
        guest
            .call(Call::StartService {
                name: "redis".to_owned(),
                command: Command::new(["sh", "-c", &redis]),
            })
            .await?;
        run(&guest, ["sh", "-c", "until redis-cli -s /run/redis ping; do sleep 0.1; done"]).await?;
        if equipment == Equipment::Full {
            run_in_checkout(&guest, &format!("{GREET} && {PYTEST}")).await?;
        }
        // Our images have the system's small programs in their page cache too.
        run(&guest, FIRST_COMMAND).await?;
        guest.call(Call::Prepare).await?;
        tokio::time::sleep(Duration::from_millis(200)).await;
        guest.call(Call::Freeze).await?;
        drop(guest);
        tokio::time::sleep(Duration::from_secs(1)).await;
        vm.call("PATCH /vm", json!({ "state": "Paused" })).await?;
        vm.call("PUT /snapshot/create", json!({ "snapshot_path": "state", "mem_file_path": "memory" }))
            .await?;
        vm.end().await?;
        self.copy("disk", "disk-at-snapshot")
    }

    fn export_disk(&self, subject: &Subject, image: Image) -> Result<()> {
        let file = self.directory.join("disk");
        subject.rewarm(&["disk", "export", image.name, &file.to_string_lossy()])?;
        subject.rewarm(&["shutdown"]).map(drop)
    }

    /// Returns once the first command's output is back, with the same phases as ours.
    pub(crate) async fn restore(&self) -> Result<(Vm, [f64; 3])> {
        let start = Instant::now();
        let vm = self.load(false).await?;
        let running = milliseconds_since(start);
        let guest = vm.guest_init().await?;
        let answer = async { guest.opened().await.map(|()| milliseconds_since(start)) };
        let (output, answered) = tokio::join!(run(&guest, FIRST_COMMAND), answer);
        ensure!(output? == FIRST_OUTPUT, "the command printed something else");
        let answered = answered?;
        Ok((vm, [running, answered - running, milliseconds_since(start) - answered]))
    }

    /// Restores a VM, runs `script` in its checkout, and returns what that printed.
    pub(crate) async fn run(&self, script: &str) -> Result<(Vm, Vec<u8>)> {
        let vm = self.load(false).await?;
        let output = run_in_checkout(&vm.guest_init().await?, script).await?;
        Ok((vm, output))
    }

    /// Runs `script` in a restored VM and takes a diff snapshot. Returns the pause in milliseconds, and the
    /// bytes that the snapshot takes on disk.
    pub(crate) async fn diff_after(&self, script: &str) -> Result<(f64, u64)> {
        let files = ["diff-state", "diff-memory"].map(|name| self.directory.join(name));
        files.iter().for_each(|file| _ = fs::remove_file(file));
        let mut vm = self.load(true).await?;
        run(&vm.guest_init().await?, ["sh", "-c", script]).await?;
        nix::unistd::sync();
        let start = Instant::now();
        vm.call("PATCH /vm", json!({ "state": "Paused" })).await?;
        let diff =
            json!({ "snapshot_type": "Diff", "snapshot_path": "diff-state", "mem_file_path": "diff-memory" });
        vm.call("PUT /snapshot/create", diff).await?;
        vm.call("PATCH /vm", json!({ "state": "Resumed" })).await?;
        let pause = milliseconds_since(start);
        Ok((pause, files.iter().map(|file| Ok(file.metadata()?.blocks() * 512)).sum::<Result<_>>()?))
    }

    async fn load(&self, tracks_writes: bool) -> Result<Vm> {
        let mut vm = self.spawn().await?;
        let load = json!({
            "snapshot_path": "state",
            "mem_backend": { "backend_type": "File", "backend_path": "memory" },
            "track_dirty_pages": tracks_writes,
            "resume_vm": true,
        });
        vm.call("PUT /snapshot/load", load).await.map(|()| vm)
    }

    async fn spawn(&self) -> Result<Vm> {
        for socket in ["api", "vsock"] {
            _ = fs::remove_file(self.directory.join(socket));
        }
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(["--api-sock", "api", "--level", "error"])
            .current_dir(&self.directory)
            .kill_on_drop(true);
        let process = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        let process = process.with_context(|| self.program.display().to_string())?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            match UnixStream::connect(self.directory.join("api")).await {
                Ok(api) => {
                    return Ok(Vm { process, api, directory: self.directory.clone(), retry: self.retry });
                }
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                    ensure!(Instant::now() < deadline, "Firecracker did not open its API");
                    tokio::time::sleep(self.retry).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Vm {
    /// Waits until the process has gone, and has let go of its TAP device.
    pub(crate) async fn end(mut self) -> Result<()> {
        Ok(self.process.kill().await?)
    }

    /// Each of these requests succeeds with 204 and no body.
    async fn call(&mut self, route: &str, body: Value) -> Result<()> {
        let body = body.to_string();
        self.api
            .write_all(format!("{route} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
            .await?;
        let mut response = Vec::with_capacity(4096);
        self.api.read_buf(&mut response).await?;
        ensure!(response.starts_with(b"HTTP/1.1 204"), "{route}: {}", String::from_utf8_lossy(&response));
        Ok(())
    }

    /// Connects to the guest init and wakes it as rewarm would. A connection is refused until it listens.
    async fn guest_init(&self) -> Result<Guest> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let mut stream = UnixStream::connect(self.directory.join("vsock")).await?;
            stream.write_all(format!("CONNECT {VSOCK_PORT}\n").as_bytes()).await?;
            let mut answer = Vec::with_capacity(64);
            if stream.read_buf(&mut answer).await.is_ok() && answer.starts_with(b"OK ") {
                let guest = Guest::open(stream);
                guest.wake(Some(Identity {
                    host_name: "vm000000000000".to_owned(),
                    machine_id: rand::random(),
                }));
                return Ok(guest);
            }
            ensure!(Instant::now() < deadline, "the guest init did not answer on vsock");
            tokio::time::sleep(self.retry).await;
        }
    }
}

async fn run<const WORDS: usize>(guest: &Guest, argv: [&str; WORDS]) -> Result<Vec<u8>> {
    output_of(guest, Command::new(argv)).await
}

/// Runs `script` as our guests would.
async fn run_in_checkout(guest: &Guest, script: &str) -> Result<Vec<u8>> {
    let env = vec![("LANG".to_owned(), "C.UTF-8".to_owned())];
    output_of(
        guest,
        Command { env, workdir: Some("/workspace".to_owned()), ..Command::new(["sh", "-c", script]) },
    )
    .await
}

async fn output_of(guest: &Guest, command: Command) -> Result<Vec<u8>> {
    let (_input, mut process) = guest.start(command)?;
    let mut output = Vec::new();
    loop {
        match tokio::time::timeout(PATIENCE, process.next()).await?? {
            Event::Output(_, bytes) => output.extend(bytes),
            Event::Exited(status) => {
                ensure!(status == 0, "a command exited with {status}: {}", String::from_utf8_lossy(&output));
                return Ok(output);
            }
        }
    }
}
