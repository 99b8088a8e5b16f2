//! The KVM lab: Linux's own KVM on QEMU's emulation of AMD-V, for hosts without hardware virtualization.
//!
//! The lab sees the host's files through an overlay, so it runs the host's programs and changes nothing.

mod machine;
mod protocol;
mod supervisor;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{self, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use anyhow::{Context, Result};

use machine::Machine;
use protocol::{Event, Request};
pub(crate) use supervisor::supervise;

const BOOT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The lab's memory, in QEMU's notation
    #[arg(long, default_value = "8G", value_name = "SIZE")]
    memory: String,
    /// A host folder that the lab really writes to, under the same path
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The program and its arguments. It runs as root, with no standard input
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// Runs the command in a new lab and returns its exit status.
pub(crate) fn run(options: Options) -> Result<u8> {
    let out = options.out.map(|dir| {
        fs::create_dir_all(&dir)
            .and_then(|()| dir.canonicalize())
            .with_context(|| format!("cannot create {}", dir.display()))
    });
    let out = out.transpose()?;
    let cache_dir = path::absolute(rewarm_debian::default_cache_dir())?;
    let archive = rewarm_debian::Archive { cache_dir, mirror: None };
    let kernel = archive.kernel(&|message| eprintln!("{message}"))?;
    let working_dir = env::current_dir().context("cannot read the working directory")?;

    let machine = Machine::start(&kernel, &options.memory, out.as_deref())?;
    machine.port.set_read_timeout(Some(BOOT_TIMEOUT))?;
    protocol::receive::<()>(&machine.port).map_err(|_| machine.last_words("did not boot"))?;
    machine.port.set_read_timeout(None)?;
    machine.unlink_files();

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
