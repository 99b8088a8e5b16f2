//! What an engine is on this host, and whether a snapshot from elsewhere can go on here.

use std::arch::x86_64::_rdtsc;
use std::io::ErrorKind;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::cpu::{self, Features, Vendor, Wanted, cpuid};
use crate::error::{Context, Error, Result};
use crate::{Baseline, Engine, kvm};

#[cfg(test)]
mod tests;

/// The program that the `qemu` engine runs.
pub const QEMU_PROGRAM: &str = "qemu-system-x86_64";

/// Counts the changes to either engine's devices, addresses or saved state that older snapshots cannot follow.
const LAYOUT: u32 = 2;

/// By how many millionths a clock's rate may differ and count as the same. A host calibrates a little differently at
/// each boot. The first is KVM's own tolerance, and on `qemu` the rate is a quick measurement.
pub(crate) const KVM_TSC_TOLERANCE_PPM: u64 = 250;
const QEMU_TSC_TOLERANCE_PPM: u64 = 5000;

/// Why the `kvm` engine cannot run.
#[derive(Debug, thiserror::Error)]
pub enum KvmProblem {
    /// `/dev/kvm` may exist all the same, backed by something that cannot run a stock kernel.
    #[error("this CPU offers neither VT-x nor AMD-V")]
    NoHardware,
    /// The module is not loaded, or a container does not pass the device in.
    #[error("/dev/kvm does not exist; load the kvm module, or pass the device into this container")]
    NoDevice,
    /// The user lacks permission.
    #[error("/dev/kvm is for members of the `kvm` group; run `sudo usermod -aG kvm $USER` and log in again")]
    Denied,
    /// The device is there and does not work.
    #[error("/dev/kvm: {0}")]
    Broken(std::io::Error),
}

/// The parts of a host that a running guest depends on. Every snapshot records them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Platform {
    engine: Engine,
    layout: u32,
    /// The CPU's vendor on `kvm`. On `qemu`, its release: `microvm` has no stable versions.
    model: String,
    /// On `kvm`, those of a guest that boots here.
    features: Features,
    /// The rate of the time stamp counter. Older records of `kvm` lack it.
    tsc_khz: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    baseline: Option<Baseline>,
    /// On `kvm`. Older records lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    host: Option<KvmHost>,
}

/// What a host's KVM can give to a guest, wherever that was booted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct KvmHost {
    supported: Features,
    address_bits: u8,
    scales_tsc: bool,
}

impl Platform {
    /// Checks that `engine` can run here, and describes it. That takes up to tens of milliseconds.
    pub fn detect(engine: Engine) -> Result<Self> {
        match engine {
            Engine::Kvm => {
                let kvm = kvm::host::open()?;
                let tsc_khz = kvm::host::tsc_khz(&kvm)?;
                let cpu = kvm::host::Cpu::ask(&kvm)?;
                let vendor = cpu.vendor_name();
                let address_bits = cpuid::address_bits(&cpu.leaves);
                let scales_tsc = kvm::host::scales_tsc(&kvm);
                Self::of_kvm(vendor, tsc_khz, KvmHost { supported: cpu.supported, address_bits, scales_tsc })
            }
            Engine::Qemu => {
                let (release, tsc_khz) = with_tsc_khz(qemu_release);
                let release = release?;
                crate::qemu::check_version(&release)?;
                Ok(Self::new(engine, release, tsc_khz))
            }
        }
    }

    fn new(engine: Engine, model: String, tsc_khz: u32) -> Self {
        let features = Features::default();
        Self { engine, layout: LAYOUT, model, features, tsc_khz: Some(tsc_khz), baseline: None, host: None }
    }

    fn of_kvm(vendor: String, tsc_khz: u32, host: KvmHost) -> Result<Self> {
        Self { host: Some(host), ..Self::new(Engine::Kvm, vendor, tsc_khz) }.for_guests(None, false)
    }

    /// The same host, for guests that boot on `baseline`, and that are offered VT-x or AMD-V if they are `nested`, which
    /// is [`Limits::nested`](crate::Limits::nested). Neither means anything on `qemu`.
    pub fn for_guests(self, baseline: Option<Baseline>, nested: bool) -> Result<Self> {
        let Some(host) = &self.host else { return Ok(self) };
        let features = cpu::choose(Vendor::named(&self.model), &host.supported, Wanted { baseline, nested })?;
        Ok(Self { features, baseline, ..self })
    }

    /// The engine that this describes.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// The module that gives a guest a `/dev/kvm` of its own, if it is offered VT-x or AMD-V.
    pub fn nesting_module(&self) -> Option<&'static str> {
        let modules = [("vmx", "kvm_intel"), ("svm", "kvm_amd")];
        modules.into_iter().find(|(feature, _)| self.features.has(feature)).map(|(_, module)| module)
    }

    /// The newest baseline that this host can run.
    pub fn newest_baseline(&self) -> Option<Baseline> {
        let fits = |&baseline: &Baseline| self.clone().for_guests(Some(baseline), false).is_ok();
        self.host.as_ref().and_then(|_| Baseline::ALL.into_iter().rfind(fits))
    }

    /// Why a snapshot taken on `saved` cannot be resumed here, if it cannot.
    pub fn obstacle(&self, saved: &Self) -> Option<String> {
        if saved.engine != self.engine {
            Some(format!("it was made on the {} engine, not {}", saved.engine, self.engine))
        } else if saved.layout != self.layout {
            Some(format!("it has machine layout {}, and this version has {}", saved.layout, self.layout))
        } else if saved.model != self.model {
            Some(format!("it was made on {}, and this host has {}", saved.model, self.model))
        } else {
            self.cpu_obstacle(saved).or_else(|| self.clock_obstacle(saved))
        }
    }

    fn cpu_obstacle(&self, saved: &Self) -> Option<String> {
        let supported = self.host.as_ref().map_or(&self.features, |host| &host.supported);
        let missing = saved.features.missing_from(supported);
        if !missing.is_empty() {
            return Some(format!("it uses CPU features that this host lacks: {}", missing.join(", ")));
        }
        let needed = cpuid::limit_address_bits(saved.host.as_ref()?.address_bits, saved.baseline);
        let here = self.host.as_ref()?.address_bits;
        (needed > here).then(|| format!("its CPU has addresses of {needed} bits, and this host's has {here}"))
    }

    fn clock_obstacle(&self, saved: &Self) -> Option<String> {
        let saved_khz = saved.tsc_khz?;
        let here_khz = self.tsc_khz?;
        let (scales, tolerance_ppm) = match &self.host {
            Some(host) => (host.scales_tsc, KVM_TSC_TOLERANCE_PPM),
            None => (false, QEMU_TSC_TOLERANCE_PPM),
        };
        (!scales && rates_differ(saved_khz, here_khz, tolerance_ppm)).then(|| {
            format!("its clock ran at {saved_khz} kHz, and this host's runs at {here_khz} kHz and cannot be scaled")
        })
    }

    /// Why a guest that was booted on `saved` lacks the CPU that guests are to have here, if it does. Its snapshots may
    /// well resume, but an image of it is due to be built again.
    pub fn mismatch(&self, saved: &Self) -> Option<String> {
        if self.features.has_nesting() != saved.features.has_nesting() {
            return Some("`nested` under [limits] changed".to_owned());
        }
        // An image with fewer features stays, so hosts with different baselines settle on the oldest.
        let baseline = self.baseline?;
        (!saved.features.missing_from(&self.features).is_empty())
            .then(|| format!("its CPU has more features than the `{baseline}` baseline"))
    }

    /// The rate of the time stamp counter.
    pub fn tsc_khz(&self) -> Option<u32> {
        self.tsc_khz
    }

    /// The CPU's vendor on `kvm`, and QEMU's release on `qemu`.
    pub fn model(&self) -> &str {
        &self.model
    }

    pub(crate) fn baseline(&self) -> Option<Baseline> {
        self.baseline
    }
}

pub(crate) fn rates_differ(saved_khz: u32, here_khz: u32, tolerance_ppm: u64) -> bool {
    u64::from(saved_khz.abs_diff(here_khz)) * 1_000_000 > u64::from(here_khz) * tolerance_ppm
}

/// `QEMU 7.2`, from `QEMU emulator version 7.2.22 (...)`.
fn qemu_release() -> Result<String> {
    let output = match Command::new(QEMU_PROGRAM).arg("--version").stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::QemuMissing),
        other => other.context(QEMU_PROGRAM)?,
    };
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text.split_whitespace().nth(3).ok_or("it printed no version").context(QEMU_PROGRAM)?;
    Ok(format!("QEMU {}", version.split('.').take(2).collect::<Vec<_>>().join(".")))
}

/// Runs `work`, and measures the time stamp counter's rate meanwhile.
fn with_tsc_khz<T>(work: impl FnOnce() -> T) -> (T, u32) {
    // Of several readings, the one whose two clock reads lie closest was not interrupted.
    let sample = || {
        let reading = |_| {
            let before = Instant::now();
            // SAFETY: every x86-64 CPU has the instruction.
            let ticks = unsafe { _rdtsc() };
            (before.elapsed(), before, ticks)
        };
        let (_, time, ticks) = (0..16).map(reading).min().expect("the range is not empty");
        (time, ticks)
    };
    let (start, start_ticks) = sample();
    let result = work();
    std::thread::sleep(Duration::from_millis(10).saturating_sub(start.elapsed()));
    let (end, end_ticks) = sample();
    let khz = u128::from(end_ticks.wrapping_sub(start_ticks)) * 1_000_000 / (end - start).as_nanos();
    (result, u32::try_from(khz).unwrap_or(u32::MAX))
}
