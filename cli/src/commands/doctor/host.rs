//! What a host needs before any VM runs there.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::unistd::{AccessFlags, access};
use rewarm_api::EngineChoice;
use rewarm_daemon::MachineSettings;
use rewarm_vmm::{Engine, Platform};

use super::Diagnosis;
use crate::context::nearest_existing;

impl Diagnosis {
    /// What a bug report needs to say first.
    pub(super) fn describe_host(&mut self, kernel_release: &str) {
        let system = fs::read_to_string("/etc/os-release").unwrap_or_default();
        let system = field(&system, "PRETTY_NAME", '=').unwrap_or("an unknown system").trim_matches('"');
        let version = env!("CARGO_PKG_VERSION");
        self.record("host", Ok(format!("Linux {kernel_release} on x86_64, {system}, rewarm {version}")));

        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let [name, family, model, microcode, flags] =
            ["model name", "cpu family", "model", "microcode", "flags"]
                .map(|key| field(&cpuinfo, key, ':').unwrap_or("unknown"));
        let place = if flags.split(' ').any(|flag| flag == "hypervisor") { ", itself in a VM" } else { "" };
        self.record(
            "cpu",
            Ok(format!("{name}; family {family}, model {model}, microcode {microcode}{place}")),
        );
    }

    /// Returns the platform that guests would boot on.
    pub(super) fn check_engine(
        &mut self,
        choice: EngineChoice,
        settings: &MachineSettings,
    ) -> Option<Platform> {
        let kvm = (choice != EngineChoice::Qemu).then(|| Platform::detect(Engine::Kvm));
        let (detected, why) = match kvm {
            None => (Platform::detect(Engine::Qemu), "as asked"),
            Some(Err(rewarm_vmm::Error::Kvm(problem))) if choice == EngineChoice::Auto => {
                self.note("no kvm", problem.to_string());
                (Platform::detect(Engine::Qemu), "which emulates, is slower and is no security boundary")
            }
            Some(kvm) => (kvm, "on hardware virtualization"),
        };
        if matches!(detected, Err(rewarm_vmm::Error::QemuMissing)) {
            self.missing_packages.push("qemu-system-x86");
        }
        let platform =
            detected.and_then(|platform| platform.for_guests(settings.cpu_baseline, settings.limits.nested));
        let described =
            platform.as_ref().map(|platform| format!("{}, {why} ({})", platform.engine(), platform.model()));
        self.record("engine", described.map_err(ToString::to_string));
        let platform = platform.ok()?;
        self.engine = Some(platform.engine());

        match (settings.cpu_baseline, platform.newest_baseline()) {
            (_, None) => {}
            (Some(baseline), Some(_)) => self.record("guest cpu", Ok(format!("the `{baseline}` baseline"))),
            (None, Some(newest)) => {
                self.record(
                    "guest cpu",
                    Ok(format!("this host's own; it meets `cpu_baseline` up to `{newest}`")),
                );
            }
        }
        Some(platform)
    }

    pub(super) fn check_landlock(&mut self, may_be_absent: bool) {
        match (rewarm_vmm::has_landlock(), may_be_absent) {
            (true, _) => self.record("landlock", Ok("keeps each VM's process from your files".to_owned())),
            (false, true) => self.note("no landlock", "accepted: a VM's process can open all of your files"),
            (false, false) => self.record("landlock", Err(rewarm_machine::Error::NoLandlock.to_string())),
        }
    }

    pub(super) fn check_tools(&mut self) {
        let mut missing = rewarm_debian::missing_tools();
        if Command::new("git").arg("--version").output().is_err() {
            missing.push("git");
        }
        if missing.is_empty() {
            self.record("tools", Ok("git, apt, dpkg and mke2fs".to_owned()));
        } else {
            self.record("tools", Err(format!("missing: {}", missing.join(", "))));
        }
        self.missing_packages.extend(missing);
    }
}

pub(super) fn writable(directory: &Path) -> Result<String, String> {
    let existing = nearest_existing(directory);
    match access(existing, AccessFlags::W_OK | AccessFlags::X_OK) {
        Ok(()) if existing.is_dir() => Ok(directory.display().to_string()),
        Ok(()) => Err(format!("{} is not a directory", existing.display())),
        Err(error) => Err(format!("{} is not writable: {}", existing.display(), error.desc())),
    }
}

/// The first value of `key` in lines of keys and values.
pub(super) fn field<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}
