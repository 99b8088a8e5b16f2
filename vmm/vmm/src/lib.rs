//! Runs one VM per process, on either of two engines, and saves and restores it.
//!
//! [`Vm`] is the controlling side. It starts this package's `rewarm-vm` binary, which owns the VM's
//! overlay and either is the VMM (`kvm`) or drives QEMU's emulator (`qemu`).

mod abilities;
mod blank;
mod capture;
mod config;
mod console_log;
mod control;
mod cpu;
mod engine;
mod error;
mod handle;
mod jail;
mod kvm;
mod limits;
mod memory_file;
mod pages;
mod platform;
mod process;
mod qemu;
mod room;

pub use abilities::{KvmAbilities, has_landlock, restores_lazily, tracks_writes};
pub use blank::Blank;
pub use capture::{Capture, Capturing};
pub use config::{Config, Disk, Engine, MAX_MTU, Machine, Start};
pub use cpu::Baseline;
pub use error::{Error, Result};
pub use handle::{Ports, Vm};
pub use limits::Limits;
pub use memory_file::{memory_file, program_file};
pub use platform::{KvmProblem, Platform, QEMU_PROGRAM};
pub use process::vm_main;
pub use room::is_disk_full;
