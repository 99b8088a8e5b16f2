//! Chains of backing files, and which of them an image may read.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_blockstore::Meter;
use rewarm_diskfile::{ImportOptions, Input};

use crate::fixture::{Fixture, KIB, MIB, TIB, mixture, noise};

const ALLOWED: ImportOptions = ImportOptions { format: None, allow_backing_outside: true };

/// Makes an empty image of 64 KiB. QEMU does not open the backing file.
fn overlay(fixture: &Fixture, name: &str, backing: &str, format: &str) {
    fixture.sh(&format!("qemu-img create -f qcow2 -u -b '{backing}' -F {format} {name} 64k"));
}

#[test]
fn random_chains_of_unlike_images_equal_qemu() {
    const OPTIONS: [&str; 6] = [
        "compat=0.10",
        "cluster_size=512",
        "cluster_size=64k,compression_type=zstd",
        "cluster_size=1M",
        "extended_l2=on,cluster_size=16k",
        "extended_l2=on,cluster_size=128k",
    ];
    let fixture = Fixture::new();
    for seed in 0..12 {
        let mut random = StdRng::seed_from_u64(seed);
        fixture.write("0", &mixture(seed, random.random_range(2048..8192) * 512));
        for depth in 1..=3 {
            let options = OPTIONS[random.random_range(0..OPTIONS.len())];
            let (below, format) = (depth - 1, if depth == 1 { "raw" } else { "qcow2" });
            let len = random.random_range(2048..8192) * 512;
            let mut script = format!(
                "qemu-img create -f qcow2 -o {options} -b {below} -F {format} {depth} {len}
                 qemu-io -t unsafe -f qcow2 {depth}"
            );
            if random.random() {
                script += &format!(" -c 'write -c -P {depth} 0 1M'");
            }
            for pattern in 10..22 {
                let start = random.random_range(0..len - 300 * KIB);
                let how = if random.random_ratio(1, 3) { "-z".to_owned() } else { format!("-P {pattern}") };
                script += &format!(" -c 'write {how} {start} {}'", random.random_range(1..200 * KIB));
            }
            fixture.sh(&script);
        }
        fixture.assert_like_qemu("3");
    }
}

#[test]
fn holes_in_a_raw_backing_file_are_not_read() {
    let fixture = Fixture::new();
    fixture.overwrite("base", TIB, b"end");
    fixture.sh("qemu-img create -f qcow2 -b base -F raw top 2T");
    let meter = Meter::default();
    let input = Input::Path(&fixture.path("top"));
    let disk = rewarm_diskfile::import(&fixture.store, input, ALLOWED, &meter).unwrap();
    assert_eq!(fixture.read_disk(&disk.pin, TIB - 1, 5), b"\0end\0");
    assert!((1..=4 * MIB as u64).contains(&meter.read().0), "{meter:?}");
}

#[test]
fn the_recorded_format_decides_and_only_without_one_the_first_bytes_do() {
    let fixture = Fixture::new();
    fixture.sh("qemu-img create -f qcow2 base 64k; qemu-io -f qcow2 base -c 'write -P 5 0 4k'");
    overlay(&fixture, "top", "base", "raw");
    assert!(fixture.assert_like_qemu("top").starts_with(b"QFI"));

    // An extension of an unknown kind is skipped.
    let at = fixture.read("top").windows(4).position(|bytes| bytes == b"\xE2\x79\x2A\xCA").unwrap();
    fixture.overwrite("top", at as u64, b"none");
    assert_eq!(fixture.assert_like_qemu("top")[0], 5);
    fixture.write("base", &[6; 512]);
    assert_eq!(fixture.assert_like_qemu("top")[0], 6);
    fixture.sh("qemu-img create -f vmdk base 64k");
    fixture.assert_refused(&["\"base\"", "VMDK"], || fixture.import("top"));

    overlay(&fixture, "top", "base", "vmdk");
    fixture.assert_refused(&["\"base\"", "format \"vmdk\""], || fixture.import("top"));
    overlay(&fixture, "top", "base", "qcow2");
    fixture.assert_refused(&["base is not a qcow2 image"], || fixture.import("top"));
}

#[test]
fn backing_files_within_the_folder_are_followed_however_they_are_named() {
    let fixture = Fixture::new();
    let base = noise(1, 64 * KIB);
    fixture.write("base", &base);
    fixture.sh("mkdir sub; ln -s base link; cp base a:b");
    overlay(&fixture, "sub/middle", "../base", "raw");
    let absolute = fixture.path("base");
    for (backing, format) in
        [("sub/middle", "qcow2"), ("link", "raw"), ("./a:b", "raw"), (absolute.to_str().unwrap(), "raw")]
    {
        overlay(&fixture, "top", backing, format);
        assert!(fixture.assert_like_qemu("top") == base, "{backing}");
    }
}

#[test]
fn a_backing_file_outside_the_folder_needs_the_flag() {
    let fixture = Fixture::new();
    let secret = noise(1, 64 * KIB);
    fixture.sh("mkdir in in-law; ln -s ../secret in/link; ln -s .. in/up");
    fixture.write("secret", &secret);
    fixture.write("in-law/secret", &secret);
    overlay(&fixture, "in/middle", "../secret", "raw");
    let absolute = fixture.path("secret");
    for (backing, format) in [
        ("../secret", "raw"),
        ("../in-law/secret", "raw"),
        (absolute.to_str().unwrap(), "raw"),
        ("link", "raw"),
        ("up/secret", "raw"),
        ("middle", "qcow2"),
    ] {
        overlay(&fixture, "in/top", backing, format);
        fixture.assert_refused(&["outside", "--allow-backing-outside"], || fixture.import("in/top"));
        fixture.assert_holds(&fixture.import_with("in/top", ALLOWED).unwrap(), &secret);
    }
    overlay(&fixture, "in/top", "../absent", "raw");
    fixture.assert_refused(&["outside"], || fixture.import("in/top"));
}

#[test]
fn a_stream_follows_only_an_absolute_name_and_only_with_the_flag() {
    let fixture = Fixture::new();
    let base = noise(1, 64 * KIB);
    fixture.write("base", &base);
    overlay(&fixture, "top", fixture.path("base").to_str().unwrap(), "raw");
    let top = fixture.read("top");
    let unflagged = || fixture.import_stream(&top, ImportOptions::default());
    fixture.assert_refused(&["--allow-backing-outside"], unflagged);
    fixture.assert_holds(&fixture.import_stream(&top, ALLOWED).unwrap(), &base);
    overlay(&fixture, "top", "base", "raw");
    fixture.assert_refused(&["by its path"], || fixture.import_stream(&fixture.read("top"), ALLOWED));
}

#[test]
fn protocols_loops_and_unreadable_backing_files_are_refused_even_with_the_flag() {
    let fixture = Fixture::new();
    fixture.sh("mkfifo fifo; qemu-img create -f qcow2 cut 64k; truncate -s 200 cut");
    overlay(&fixture, "middle", "top", "qcow2");
    for (backing, words) in [
        ("nbd:unix:absent", "names a protocol"),
        (r#"json:{"driver":"null-co"}"#, "names a protocol"),
        ("./top", "makes a loop"),
        ("middle", "makes a loop"),
        ("absent", "No such file"),
        ("fifo", "neither a regular file"),
        ("cut", "cut is truncated"),
    ] {
        overlay(&fixture, "top", backing, "qcow2");
        fixture.assert_refused(&[words], || fixture.import_with("top", ALLOWED));
    }
}

#[test]
fn a_chain_reads_up_to_255_backing_files_and_no_more() {
    let fixture = Fixture::new();
    fixture.sh("qemu-img create -f qcow2 -o cluster_size=512 000 64k
         qemu-io -f qcow2 000 -c 'write -P 1 0 64k'
         qemu-img create -f qcow2 -o cluster_size=512 -b 000 -F qcow2 001");
    let mut image = fixture.read("001");
    let name = u64::from_be_bytes(image[8..16].try_into().unwrap()) as usize;
    for depth in 2..=256 {
        image[name..][..3].copy_from_slice(format!("{:03}", depth - 1).as_bytes());
        fixture.write(&format!("{depth:03}"), &image);
    }
    fixture.assert_holds(&fixture.import("255").unwrap(), &[1; 64 * KIB]);
    fixture.assert_refused(&["limit of 255"], || fixture.import("256"));
}

#[test]
fn a_backing_file_that_is_hidden_or_is_no_disk_needs_the_flag() {
    let fixture = Fixture::new();
    fixture.sh("mkdir .keys; head -c 1024 /dev/urandom >.keys/key; head -c 1000 /dev/urandom >letter");
    for (backing, reason) in [(".keys/key", "hidden"), ("letter", "whole number of sectors")] {
        overlay(&fixture, "top", backing, "raw");
        fixture.assert_refused(&[backing, reason], || fixture.import("top"));

        let (disk, bytes) = (fixture.import_with("top", ALLOWED).unwrap(), fixture.read(backing));
        assert_eq!(fixture.read_disk(&disk.pin, 0, bytes.len()), bytes);
    }
}
