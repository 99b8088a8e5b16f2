//! `rewarm doctor`: what this host has, what it lacks, and the one line that mends it.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use nix::unistd::{AccessFlags, access};
use rewarm_server::api::EngineChoice;
use rewarm_server::{Code, Failure};
use rewarm_vmm::{Engine, Platform};
use serde::Serialize;

use crate::daemon::Connection;
use crate::output::{Printer, table};

#[derive(Default, Serialize)]
struct Diagnosis {
    ok: bool,
    /// The engine that would be used.
    engine: Option<Engine>,
    checks: Vec<Check>,
    /// As Debian and Ubuntu name them.
    missing_packages: Vec<&'static str>,
    install: Option<String>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    /// False only if it keeps rewarm from working.
    ok: bool,
    detail: String,
}

pub(super) fn examine(connection: &Connection, printer: Printer) -> Result<u8> {
    let host = nix::sys::utsname::uname()?;
    let (system, machine) = (host.sysname().display(), host.machine().display());
    if host.sysname() != "Linux" || host.machine() != "x86_64" {
        bail!(Failure::new(
            Code::BadRequest,
            format!("rewarm runs on x86-64 Linux only, and this host is {machine} {system}")
        ));
    }

    let mut diagnosis = Diagnosis::default();
    diagnosis.record("host", Ok(format!("{system} {} on {machine}", host.release().display())));
    diagnosis.check_engine(connection.context.engine);
    diagnosis.check_tools();
    diagnosis.record("data directory", writable(&connection.data_dir));
    if let Some(directory) = &connection.context.download_dir {
        diagnosis.record("downloads", writable(directory));
    }
    let settings = rewarm_server::check_config(&connection.data_dir, connection.context.config.as_deref());
    diagnosis.record("settings", settings.map(|()| "valid".to_owned()).map_err(|failure| failure.message));

    diagnosis.ok = diagnosis.checks.iter().all(|check| check.ok);
    if !diagnosis.missing_packages.is_empty() {
        diagnosis.install =
            Some(install_line(&diagnosis.missing_packages, Path::new("/etc/fedora-release").exists()));
    }
    printer.print(&diagnosis, describe)?;
    Ok(u8::from(!diagnosis.ok))
}

impl Diagnosis {
    fn record(&mut self, name: &'static str, result: Result<String, String>) {
        self.checks.push(Check {
            name,
            ok: result.is_ok(),
            detail: result.unwrap_or_else(|problem| problem),
        });
    }

    fn check_engine(&mut self, choice: EngineChoice) {
        let (engine, why) = match (choice, Platform::detect(Engine::Kvm)) {
            (EngineChoice::Qemu, _) => (Engine::Qemu, "qemu, as asked".to_owned()),
            (EngineChoice::Auto, Err(rewarm_vmm::Error::Kvm(problem))) => {
                (Engine::Qemu, format!("qemu, which emulates and is slower, because {problem}"))
            }
            _ => (Engine::Kvm, "kvm, on hardware virtualization".to_owned()),
        };
        let detected = Platform::detect(engine);
        if matches!(detected, Err(rewarm_vmm::Error::QemuMissing)) {
            self.missing_packages.push("qemu-system-x86");
        }
        self.engine = detected.is_ok().then_some(engine);
        self.record(
            "engine",
            detected.map(|_| why.clone()).map_err(|error| match (choice, engine) {
                (EngineChoice::Auto, Engine::Qemu) => format!("{why}; but {error}"),
                _ => error.to_string(),
            }),
        );
        if engine == Engine::Qemu && choice == EngineChoice::Auto {
            let needs =
                "needs VT-x or AMD-V, and /dev/kvm open to you, as it is to members of the `kvm` group";
            self.record("kvm", Ok(needs.to_owned()));
        }
    }

    fn check_tools(&mut self) {
        let mut missing = rewarm_debian::missing_tools();
        if Command::new("git").arg("--version").output().is_err() {
            missing.push("git");
        }
        let listed = format!("missing: {}", missing.join(", "));
        self.record(
            "tools",
            if missing.is_empty() {
                Ok("git, mmdebstrap, mke2fs and Debian's keys".to_owned())
            } else {
                Err(listed)
            },
        );
        self.missing_packages.extend(missing);
    }
}

/// A directory that does not exist yet is made on first use, if its parent allows.
fn writable(directory: &Path) -> Result<String, String> {
    let existing = directory.ancestors().find(|path| path.exists()).unwrap_or(directory);
    match access(existing, AccessFlags::W_OK | AccessFlags::X_OK) {
        Ok(()) if existing.is_dir() => Ok(directory.display().to_string()),
        Ok(()) => Err(format!("{} is not a directory", existing.display())),
        Err(error) => Err(format!("{} is not writable: {}", existing.display(), error.desc())),
    }
}

fn install_line(packages: &[&str], fedora: bool) -> String {
    let packages = packages.join(" ");
    if fedora {
        format!("sudo dnf install {}", packages.replace("debian-archive-keyring", "debian-keyring"))
    } else {
        format!("sudo apt-get install --no-install-recommends {packages}")
    }
}

fn describe(diagnosis: &Diagnosis) -> String {
    let row = |check: &Check| {
        [if check.ok { "ok" } else { "FAIL" }.to_owned(), check.name.to_owned(), check.detail.clone()]
    };
    let advice = match (&diagnosis.install, diagnosis.ok) {
        (Some(line), _) => format!("Install what is missing:\n  {line}"),
        (None, true) => "Ready. Try: rewarm run ./some-repo -- python3 -m pytest -q".to_owned(),
        (None, false) => "Mend what failed above, then run `rewarm doctor` again.".to_owned(),
    };
    format!("{}\n{advice}", table(diagnosis.checks.iter().map(row)))
}
