//! Builds the guest init and the VM process as static binaries, for `rewarm` to carry inside it.
//!
//! They need other linker flags than the rest, so a second cargo builds them. One `cargo install` then
//! delivers all three, always of one version.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() {
    if env::var_os("CARGO_FEATURE_HOST").is_none() {
        println!("cargo::rerun-if-changed=build.rs");
        return;
    }
    let variable = |name| env::var(name).expect("cargo sets it");
    if (&*variable("CARGO_CFG_TARGET_ARCH"), &*variable("CARGO_CFG_TARGET_OS")) != ("x86_64", "linux") {
        println!("cargo::error=rewarm runs VMs on x86-64 Linux only; --no-default-features builds a client");
        return;
    }
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("..");
    for input in [
        "Cargo.toml",
        "Cargo.lock",
        "blockstore/blockserver/src",
        "blockstore/blockstore/src",
        "vmm/guest/src",
        "vmm/vmm/src",
    ] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }

    // OUT_DIR is TARGET_DIR/PROFILE/build/PACKAGE/out. All profiles share one build beside them.
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let target_dir = out_dir.ancestors().nth(4).unwrap_or(&out_dir).join("static");
    let status = Command::new(variable("CARGO"))
        .current_dir(&workspace)
        .args([
            "build",
            "--locked",
            "--profile",
            "embedded",
            "--target",
            TARGET,
            "--bins",
            "--no-default-features",
            "--features=rewarm-guest/init",
        ])
        .args(["--package", "rewarm-guest", "--package", "rewarm-vmm", "--target-dir"])
        .arg(&target_dir)
        // With no relocations to apply, the VM process starts sooner and dirties fewer pages.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo runs");
    assert!(status.success(), "the guest init or the VM process did not build");

    for program in ["rewarm-guest", "rewarm-vm"] {
        let built = target_dir.join(TARGET).join("embedded").join(program);
        std::fs::copy(built, out_dir.join(program)).expect("the program was just built");
    }
}
