//! Tests of the crate's public interface. The kernel and the package lists come from Debian's archive.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use rewarm_debian::{Archive, BaseSpec, Error, KernelSource, default_cache_dir};
use tempfile::TempDir;

fn base_error(suite: &str, packages: &[&str], mirror: Option<&str>) -> Error {
    let cache = TempDir::with_prefix("with space").unwrap();
    let archive = Archive { mirror: mirror.map(Into::into), ..Archive::new(cache.path().into()) };
    let spec =
        BaseSpec { suite: suite.into(), packages: packages.iter().map(|name| (*name).into()).collect() };
    let error = archive.base(&spec, &|_| {}).unwrap_err();
    for left in fs::read_dir(cache.path().join("bases")).into_iter().flatten() {
        assert_eq!(left.unwrap().path().extension().unwrap(), "lock");
    }
    error
}

#[test]
fn names_that_apt_would_misread_are_refused() {
    for name in ["", "--purge", "git-", "?essential", "a b", "./a.deb", "Git"] {
        assert!(matches!(base_error("bookworm", &[name], None), Error::InvalidPackage(_)), "{name}");
    }
    for suite in ["", "../bookworm", "-h", "12"] {
        assert!(matches!(base_error(suite, &[], None), Error::InvalidSuite(_)), "{suite}");
    }
    assert!(matches!(base_error("bookworm", &[], Some("[trusted=yes] file:///a")), Error::InvalidMirror));
}

#[test]
fn an_unknown_package_is_named() {
    let message = base_error("bookworm", &["awk", "g++", "redis-servr"], None).to_string();
    assert_eq!(message, "Debian bookworm has no package named redis-servr; check the spelling");
}

#[test]
fn a_mirror_without_a_signature_or_without_the_suite_is_refused() {
    let mirror = TempDir::new().unwrap();
    for dist in
        ["debian/dists/bookworm", "debian/dists/bookworm-updates", "debian-security/dists/bookworm-security"]
    {
        fs::create_dir_all(mirror.path().join(dist)).unwrap();
        fs::write(mirror.path().join(dist).join("Release"), "Components: main\n").unwrap();
    }
    let url = format!("file://{}/debian", mirror.path().display());
    let unsigned = base_error("bookworm", &[], Some(&url)).to_string();
    assert!(unsigned.contains("is not signed"), "{unsigned}");
    let unknown = base_error("bookwrom", &[], Some(&url)).to_string();
    assert!(unknown.starts_with("cannot fetch the package lists of Debian \"bookwrom\""), "{unknown}");
}

#[test]
fn an_initramfs_holds_modules_in_load_order_without_those_built_in() {
    let kernel = Archive::new(default_cache_dir()).kernel(&|_| {}).unwrap();
    let modules = ["kvm-amd", "ext4", "kvm", "virtio_rng"];
    let initramfs = kernel.initramfs(b"init", &modules, &[("/usr/bin/tool", b"tool")]).unwrap();
    assert_eq!(initramfs.len() % 4096, 0, "a part of a page would lie over the ACPI tables on QEMU");

    let mut entries = Vec::new();
    let mut reader = cpio::NewcReader::new(initramfs.as_slice()).unwrap();
    while !reader.entry().is_trailer() {
        let mut start = String::new();
        reader.by_ref().take(4).read_to_string(&mut start).unwrap();
        entries.push(format!("{:o} {} {start}", reader.entry().mode(), reader.entry().name()));
        reader = cpio::NewcReader::new(reader.finish().unwrap()).unwrap();
    }
    let expected = [
        "40755 dev ",
        "20600 dev/console ",
        "40755 modules ",
        "100755 init init",
        "40755 usr ",
        "40755 usr/bin ",
        "100755 usr/bin/tool tool",
        "100644 modules/00-irqbypass.ko \x7fELF",
        "100644 modules/01-kvm.ko \x7fELF",
        "100644 modules/02-kvm_amd.ko \x7fELF",
        "100644 modules/03-virtio_rng.ko \x7fELF",
    ];
    assert_eq!(entries, expected);
    assert!(matches!(kernel.initramfs(b"", &["absent"], &[]), Err(Error::UnknownModule { .. })));
}

const DRIVERS: [&str; 3] = ["virtio_blk", "virtio_console", "virtio-rng"];

#[test]
fn kernels_of_the_oldest_and_the_newest_layout_give_an_initramfs() {
    let archive = Archive::new(default_cache_dir());
    for suite in ["bookworm", "trixie-backports"] {
        let kernel =
            archive.kernel_from(&KernelSource::debian(suite, KernelSource::CLOUD_PACKAGE), &|_| {}).unwrap();
        assert_eq!(kernel.release.starts_with("6.1.0-"), suite == "bookworm", "{}", kernel.release);
        assert!(fs::read(&kernel.vmlinux).unwrap().starts_with(b"\x7fELF"));
        let initramfs = kernel.initramfs(b"", &DRIVERS, &[]).unwrap();
        assert!(memchr::memmem::find(&initramfs, b"-virtio_blk.ko").is_some());
    }
}

#[test]
fn a_refresh_replaces_only_a_kernel_that_debian_has_replaced_and_a_hit_needs_no_archive() {
    let cache = TempDir::new().unwrap();
    let guest_kernel = KernelSource::debian("trixie-backports", KernelSource::CLOUD_PACKAGE);
    let archive = Archive { guest_kernel, ..Archive::new(cache.path().into()) };
    let offline = Archive { mirror: Some("file:///nowhere".to_owned()), ..archive.clone() };
    let cached = || offline.kernel(&|line| panic!("a hit said {line:?}")).unwrap();
    let first = archive.kernel(&|_| {}).unwrap();
    archive.refresh_kernel(Duration::ZERO, &|_| {}).unwrap();
    assert_eq!(cached(), first);

    fs::write(first.vmlinux.with_file_name("origin"), "linux-image-older_1_amd64.deb\n").unwrap();
    assert!(matches!(offline.refresh_kernel(Duration::ZERO, &|_| {}), Err(Error::Lists { .. })));
    assert_eq!(cached(), first);
    archive.refresh_kernel(Duration::ZERO, &|_| {}).unwrap();
    assert!(cached().vmlinux != first.vmlinux && first.vmlinux.exists());
}

#[test]
fn a_kernel_in_a_file_is_used_or_refused_with_the_reason() {
    let debian = Archive::new(default_cache_dir());
    let own = debian.kernel(&|_| {}).unwrap();
    let other =
        debian.kernel_from(&KernelSource::debian("bookworm", KernelSource::CLOUD_PACKAGE), &|_| {}).unwrap();
    let cache = TempDir::new().unwrap();
    let open = |path: &Path, modules: Option<&Path>| {
        let source = KernelSource::File { path: path.into(), modules: modules.map(Into::into) };
        let kernel = Archive::new(cache.path().into()).kernel_from(&source, &|_| {})?;
        kernel.initramfs(b"", &DRIVERS, &[]).map(|_| kernel)
    };
    let refuses = |path: &Path, modules: Option<&Path>, reason: &str| {
        let message = open(path, modules).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    };
    let file = cache.path().join("kernel");
    refuses(&file, None, "cannot read the kernel");
    for kernel in [&own, &other] {
        fs::copy(&kernel.bzimage, &file).unwrap();
        for path in [&file, &file, &kernel.vmlinux] {
            let opened = open(path, kernel.modules_dir.as_deref()).unwrap();
            assert_eq!(opened.release, kernel.release);
            assert!(fs::read(opened.vmlinux).unwrap() == fs::read(&kernel.vmlinux).unwrap());
        }
    }
    // This kernel has the console built in.
    refuses(&own.vmlinux, None, "it lacks virtio_blk, virtio-rng;");
    refuses(&own.vmlinux, other.modules_dir.as_deref(), &format!("is a module of {}", other.release));
    refuses(&own.vmlinux, Some(cache.path()), "has no modules.order");

    let mut without_pvh = fs::read(&own.vmlinux).unwrap();
    let note = memchr::memmem::find(&without_pvh, b"\x12\0\0\0Xen\0").unwrap();
    without_pvh[note] = 0xff;
    let half = &fs::read(&own.bzimage).unwrap()[..1 << 20];
    for (content, reason) in
        [(&without_pvh[..], "CONFIG_PVH"), (half, "nor a whole bzImage"), (b"", "neither")]
    {
        fs::write(&file, content).unwrap();
        refuses(&file, None, reason);
    }
}
