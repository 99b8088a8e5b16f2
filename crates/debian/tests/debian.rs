//! Tests of the crate's public interface. The kernel and the package lists come from Debian's archive.

use std::fs;
use std::io::Read;

use rewarm_debian::{Archive, BaseSpec, Error, default_cache_dir};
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
