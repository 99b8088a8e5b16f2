//! Firecracker, given the kernel, arguments, disk, agent and service of one of our images.
//!
//! It does less than rewarm does: it gets no network device, and it writes to one raw disk in place
//! of a private copy.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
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
use crate::subject::{FIRST_COMMAND, FIRST_OUTPUT, Image, REDIS, Subject};

const RETRY: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Snapshot {
    program: PathBuf,
    directory: PathBuf,
}

/// A Firecracker process, which is killed when this is dropped.
pub(crate) struct Vm {
    _process: Child,
    api: UnixStream,
    directory: PathBuf,
}

impl Snapshot {
    pub(crate) async fn of(subject: &Subject, image: Image, program: &Path) -> Result<Self> {
        let snapshot =
            Self { program: std::path::absolute(program)?, directory: subject.work.join("firecracker") };
        if !snapshot.directory.join("memory").exists() {
            eprintln!("Making Firecracker's snapshot");
            fs::create_dir_all(&snapshot.directory)?;
            snapshot.take(subject, image).await?;
        }
        // This brings its memory file into the page cache, where ours is.
        snapshot.restore().await?;
        Ok(snapshot)
    }

    async fn take(&self, subject: &Subject, image: Image) -> Result<()> {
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
        let disk = json!({ "drive_id": "root", "path_on_host": "disk", "is_root_device": false, "is_read_only": false });
        vm.call("PUT /drives/root", disk).await?;
        vm.call("PUT /vsock", json!({ "guest_cid": 3, "uds_path": "vsock" })).await?;
        vm.call("PUT /entropy", json!({})).await?;
        vm.call("PUT /actions", json!({ "action_type": "InstanceStart" })).await?;

        let guest = vm.guest_init().await?;
        let service = Command::new(["sh", "-c", &format!("{REDIS} --bind '' --unixsocket /run/redis")]);
        guest.call(Call::StartService { name: "redis".to_owned(), command: service }).await?;
        run(&guest, ["sh", "-c", "until redis-cli -s /run/redis ping; do sleep 0.1; done"]).await?;
        // Our images have the system's small programs in their page cache too.
        run(&guest, FIRST_COMMAND).await?;
        guest.call(Call::Prepare).await?;
        tokio::time::sleep(Duration::from_millis(200)).await;
        guest.call(Call::Freeze).await?;
        drop(guest);
        tokio::time::sleep(Duration::from_secs(1)).await;
        vm.call("PATCH /vm", json!({ "state": "Paused" })).await?;
        vm.call("PUT /snapshot/create", json!({ "snapshot_path": "state", "mem_file_path": "memory" })).await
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
                Ok(api) => return Ok(Vm { _process: process, api, directory: self.directory.clone() }),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                    ensure!(Instant::now() < deadline, "Firecracker did not open its API");
                    tokio::time::sleep(RETRY).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Vm {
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
            tokio::time::sleep(RETRY).await;
        }
    }
}

async fn run<const WORDS: usize>(guest: &Guest, argv: [&str; WORDS]) -> Result<Vec<u8>> {
    let (_input, mut process) = guest.start(Command::new(argv))?;
    let mut output = Vec::new();
    loop {
        match tokio::time::timeout(PATIENCE, process.next()).await?? {
            Event::Output(_, bytes) => output.extend(bytes),
            Event::Exited(status) => {
                ensure!(status == 0, "{argv:?} exited with {status}: {}", String::from_utf8_lossy(&output));
                return Ok(output);
            }
        }
    }
}
