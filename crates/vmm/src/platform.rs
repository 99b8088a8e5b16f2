//! What an engine is on this host, and whether a snapshot from elsewhere can go on here.

use std::arch::x86_64::{__cpuid, _rdtsc};
use std::io::ErrorKind;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use kvm_ioctls::Kvm;
use serde::{Deserialize, Serialize};

use crate::Engine;
use crate::error::{Context, Error, Result};

/// The program that the `qemu` engine runs.
pub const QEMU_PROGRAM: &str = "qemu-system-x86_64";

/// Counts changes to either engine's devices, addresses or saved state.
const LAYOUT: u32 = 2;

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
    /// CPUID feature words on `kvm`.
    features: Vec<u32>,
    /// The rate of the time stamp counter on `qemu`, which passes the host's through. `kvm` scales it.
    tsc_khz: Option<u32>,
}

impl Platform {
    /// Checks that `engine` can run here, and describes it. On `qemu` this takes tens of milliseconds.
    pub fn detect(engine: Engine) -> Result<Self> {
        let (model, features, tsc_khz) = match engine {
            Engine::Kvm => (vendor(), crate::kvm::feature_words(&open_kvm()?)?, None),
            Engine::Qemu => {
                let (release, tsc_khz) = with_tsc_khz(qemu_release);
                (release?, Vec::new(), Some(tsc_khz))
            }
        };
        Ok(Self { engine, layout: LAYOUT, model, features, tsc_khz })
    }

    /// The engine that this describes.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// Why a snapshot taken on `saved` cannot be resumed here, if it cannot.
    pub fn obstacle(&self, saved: &Self) -> Option<String> {
        let lacks_features = saved.features.len() != self.features.len()
            || saved.features.iter().zip(&self.features).any(|(saved, here)| saved & !here != 0);
        let (saved_khz, here_khz) = (saved.tsc_khz.unwrap_or(0), self.tsc_khz.unwrap_or(0));
        if saved.engine != self.engine {
            Some(format!("it was made on the {} engine, not {}", saved.engine, self.engine))
        } else if saved.layout != self.layout {
            Some(format!("it has machine layout {}, and this version has {}", saved.layout, self.layout))
        } else if saved.model != self.model {
            Some(format!("it was made on {}, and this host has {}", saved.model, self.model))
        } else if lacks_features {
            Some("it uses CPU features that this host lacks".to_owned())
        } else if saved_khz.abs_diff(here_khz) > here_khz / 200 {
            Some(format!("its clock ran at {saved_khz} kHz, and this host's runs at {here_khz} kHz"))
        } else {
            None
        }
    }

    pub(crate) fn tsc_khz(&self) -> Option<u32> {
        self.tsc_khz
    }
}

fn open_kvm() -> Result<Kvm, KvmProblem> {
    let (vmx, svm) = (__cpuid(1).ecx & (1 << 5), __cpuid(0x8000_0001).ecx & (1 << 2));
    if vmx | svm == 0 {
        return Err(KvmProblem::NoHardware);
    }
    Kvm::new().map_err(std::io::Error::from).map_err(|error| match error.kind() {
        ErrorKind::NotFound => KvmProblem::NoDevice,
        ErrorKind::PermissionDenied => KvmProblem::Denied,
        _ => KvmProblem::Broken(error),
    })
}

fn vendor() -> String {
    let leaf = __cpuid(0);
    String::from_utf8_lossy([leaf.ebx, leaf.edx, leaf.ecx].map(u32::to_le_bytes).as_flattened()).into_owned()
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

#[cfg(test)]
mod tests {
    use super::*;

    fn kvm(features: u32) -> Platform {
        Platform {
            engine: Engine::Kvm,
            layout: 1,
            model: "A".into(),
            features: vec![features],
            tsc_khz: None,
        }
    }

    fn qemu(khz: u32) -> Platform {
        Platform { engine: Engine::Qemu, features: Vec::new(), tsc_khz: Some(khz), ..kvm(0) }
    }

    #[test]
    fn a_snapshot_resumes_on_a_host_with_more_features_but_not_fewer() {
        assert_eq!(kvm(0b111).obstacle(&kvm(0b101)), None);
        assert!(kvm(0b101).obstacle(&kvm(0b111)).unwrap().contains("CPU features"));
    }

    #[test]
    fn another_engine_layout_model_or_clock_rate_is_named() {
        assert!(kvm(0).obstacle(&qemu(1)).unwrap().contains("qemu engine"));
        assert!(kvm(0).obstacle(&Platform { layout: 9, ..kvm(0) }).unwrap().contains("layout 9"));
        assert!(kvm(0).obstacle(&Platform { model: "B".into(), ..kvm(0) }).unwrap().contains("made on B"));
        assert!(qemu(2_000_000).obstacle(&qemu(3_000_000)).unwrap().contains("3000000 kHz"));
        assert_eq!(qemu(2_000_000).obstacle(&qemu(2_000_100)), None);
    }
}
