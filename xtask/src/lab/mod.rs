//! The KVM labs: Linux's own KVM on an emulation of AMD-V or VT-x, for hosts without hardware virtualization.
//!
//! A lab sees the host's files through an overlay, so it runs the host's programs and changes nothing.

mod bochs;
mod boot;
mod bridge;
mod heartbeat;
mod kernel;
mod machine;
mod protocol;
mod qemu;
mod supervisor;
mod virtiofsd;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{self, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fmt, fs};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use boot::Boot;
pub(crate) use bridge::guest::{Options as BridgeOptions, run as bridge};
use protocol::{Event, Request};
pub(crate) use supervisor::supervise;

const BOOT_TIMEOUT: Duration = Duration::from_secs(600);
const AMD_MEMORY_MIB: u64 = 8 << 10;

/// The maker of the lab's CPU, which decides the emulator.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Cpu {
    /// AMD-V, on QEMU
    Amd,
    /// VT-x, on Bochs, which is much slower
    Intel,
}

impl fmt::Display for Cpu {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Amd => "amd",
            Self::Intel => "intel",
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The kind of CPU to emulate
    #[arg(long, default_value = "amd")]
    cpu: Cpu,
    /// The lab's own kernel. Its guests run rewarm's, whichever this is
    #[arg(long, default_value = "6.12")]
    kernel: kernel::Version,
    /// Run the AMD lab on this QEMU of Debian's, not the host's. Unlike 7.2, these give guests XSAVE and AVX
    #[arg(long, value_name = "VERSION", value_parser = ["10", "newest"])]
    qemu: Option<String>,
    /// The lab's memory, such as 512M or 4G [default: 8G for amd, and for intel 2G, which is its limit]
    #[arg(long = "memory", value_name = "SIZE", value_parser = parse_mib)]
    memory_mib: Option<u64>,
    /// A host folder that the lab really writes to, under the same path
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The program and its arguments. It runs as root, with no standard input
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// Runs the command in a new lab and returns its exit status.
pub(crate) fn run(options: Options) -> Result<u8> {
    let memory_mib = options.memory_mib.unwrap_or(match options.cpu {
        Cpu::Amd => AMD_MEMORY_MIB,
        Cpu::Intel => bochs::MAX_MEMORY_MIB,
    });
    ensure!(
        options.cpu == Cpu::Amd || memory_mib <= bochs::MAX_MEMORY_MIB,
        "the Intel lab has at most {}M of memory",
        bochs::MAX_MEMORY_MIB
    );
    ensure!(options.cpu == Cpu::Amd || options.qemu.is_none(), "--qemu is only for the AMD lab");
    let out = options.out.map(|dir| {
        fs::create_dir_all(&dir)
            .and_then(|()| dir.canonicalize())
            .with_context(|| format!("cannot create {}", dir.display()))
    });
    let out = out.transpose()?;
    let cache_dir = path::absolute(rewarm_debian::default_cache_dir())?;
    let archive = rewarm_debian::Archive::new(cache_dir);
    let kernel = archive.kernel_from(&options.kernel.source(), &|message| eprintln!("{message}"))?;
    let working_dir = env::current_dir().context("cannot read the working directory")?;

    let boot = Boot { cpu: options.cpu, kernel: &kernel, memory_mib, out: out.as_deref() };
    let machine = match options.cpu {
        Cpu::Amd => qemu::start(&qemu::program(options.qemu.as_deref())?, &boot)?,
        Cpu::Intel => bochs::start(&boot)?,
    };
    machine.port.set_read_timeout(Some(BOOT_TIMEOUT))?;
    protocol::receive::<()>(&machine.port).map_err(|_| machine.last_words("did not boot"))?;
    machine.port.set_read_timeout(None)?;

    let environment = environment(archive.cache_dir);
    let request = Request { command: options.command, environment, working_dir, out, now: SystemTime::now() };
    protocol::send(&machine.port, &request).map_err(|_| machine.last_words("died"))?;
    loop {
        match protocol::receive(&machine.port).map_err(|_| machine.last_words("died"))? {
            Event::Stdout(bytes) => pass_on(io::stdout(), &bytes)?,
            Event::Stderr(bytes) => pass_on(io::stderr(), &bytes)?,
            Event::Exited(status) => return Ok(status),
        }
    }
}

/// Reads a size in QEMU's notation, where units are powers of two and a bare number counts MiB.
fn parse_mib(size: &str) -> Result<u64> {
    let has_unit = size.ends_with(char::is_alphabetic);
    let size = if has_unit { format!("{size}iB") } else { format!("{size}MiB") };
    let bytes = size.parse::<ByteSize>().ok().context("expected a size such as 512M or 4G")?;
    let mib = bytes.as_u64() / bytesize::MIB;
    ensure!(mib > 0, "that is less than 1M");
    Ok(mib)
}

fn pass_on(mut stream: impl Write, bytes: &[u8]) -> Result<()> {
    stream.write_all(bytes).and_then(|()| stream.flush()).context("cannot pass on the command's output")
}

/// The caller's environment, moved to a scratch home that keeps the host's downloads and Rust toolchain.
fn environment(cache_dir: PathBuf) -> BTreeMap<OsString, OsString> {
    let mut variables: BTreeMap<_, _> =
        env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"XDG_")).collect();
    if let Some(home) = env::home_dir() {
        for (name, folder) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
            variables.entry(name.into()).or_insert_with(|| home.join(folder).into());
        }
    }
    variables.extend([
        ("HOME".into(), "/lab/home".into()),
        ("TMPDIR".into(), "/lab/tmp".into()),
        ("REWARM_DOWNLOAD_DIR".into(), cache_dir.into()),
        ("REWARM_LAB".into(), "1".into()),
    ]);
    variables
}
