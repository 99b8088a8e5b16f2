//! Raw disks, and what must not be mistaken for one.

use std::fs::File;

use rewarm_blockstore::Meter;
use rewarm_diskfile::{DiffFormat, DiskFormat, ImportOptions, Input};

use crate::fixture::{AS_RAW, Fixture, KIB, MIB, TIB, almost_zeros, mixture, noise};

#[test]
fn odd_lengths_and_almost_zero_blocks_round_trip_from_files_and_streams() {
    let fixture = Fixture::new();
    let odd = [0, 1, 511, 512, 513, 4097, 256 * KIB, MIB + 1].map(|len| noise(len as u64, len));
    for bytes in odd.into_iter().chain([almost_zeros()]) {
        fixture.write("disk", &bytes);
        fixture.assert_holds(&fixture.import("disk").unwrap(), &bytes);
        fixture.assert_holds(&fixture.import_stream(&bytes, ImportOptions::default()).unwrap(), &bytes);
    }
}

#[test]
fn holes_are_not_read() {
    let fixture = Fixture::new();
    fixture.overwrite("disk", TIB, b"end");
    let meter = Meter::default();
    let input = Input::Path(&fixture.path("disk"));
    let disk = rewarm_diskfile::import(&fixture.store, input, ImportOptions::default(), &meter).unwrap();
    assert_eq!(fixture.read_disk(&disk.pin, TIB - 1, 4), b"\0end");
    assert!((1..=4 * MIB as u64).contains(&meter.read().0), "{meter:?}");
}

#[test]
fn other_formats_are_refused_by_name_unless_taken_as_raw() {
    let fixture = Fixture::new();
    let plain = mixture(1, 256 * KIB);
    fixture.write("plain", &plain);
    fixture.write("7z", b"7z\xBC\xAF\x27\x1C\0\x04");
    let (base, target) = (fixture.put(b""), fixture.put(&plain));
    fixture.write("ours", &fixture.diff(&base, &target, DiffFormat::Rewarm).0);
    fixture.write("theirs", &fixture.diff(&base, &target, DiffFormat::Bdiff).0);
    let convert = |format: &str| format!("qemu-img convert -f raw -O {format} plain file");
    for (script, name, advice) in [
        (&*convert("vmdk"), "VMDK image", "qemu-img convert -f vmdk"),
        (&convert("vmdk -o subformat=streamOptimized"), "VMDK image", "qemu-img convert -f vmdk"),
        (&convert("vmdk -o subformat=monolithicFlat"), "VMDK descriptor", "qemu-img convert -f vmdk"),
        (&convert("vhdx -o block_size=1M"), "VHDX", "qemu-img convert -f vhdx"),
        (&convert("vpc"), "VHD image", "qemu-img convert -f vpc"),
        (&convert("vdi"), "VDI", "qemu-img convert -f vdi"),
        (&convert("qed"), "QED", "qemu-img convert -f qed"),
        (&convert("parallels"), "Parallels", "qemu-img convert -f parallels"),
        ("gzip -c plain >file", "gzip", "gzip -dc FILE | rewarm disk import - NAME"),
        ("gzip -9 <plain >file", "gzip", "gzip -dc"),
        ("xz -0 <plain >file", "xz", "xz -dc"),
        ("zstd <plain >file", "zstd", "zstd -dc"),
        ("pzstd -c plain >file", "zstd", "zstd -dc"),
        ("bzip2 <plain >file", "bzip2", "bzip2 -dc"),
        ("lz4 <plain >file", "lz4", "lz4 -dc"),
        ("lz4 -l <plain >file", "lz4", "lz4 -dc"),
        ("zip -q - plain >file", "zip", "unpack"),
        ("cp 7z file", "7z", "unpack"),
        ("tar -cf file plain", "tar", "unpack"),
        ("tar --format=ustar -cf file plain", "OVA", "unpack"),
        ("cp ours file", "rewarm diff", "rewarm disk apply"),
        ("cp theirs file", ".bdiff", "rewarm disk apply"),
    ] {
        fixture.sh(&format!("rm -f file; {script}"));
        let (bytes, words) = (fixture.read("file"), [name, advice, "--format raw"]);
        fixture.assert_refused(&words, || fixture.import("file"));
        fixture.assert_refused(&words, || fixture.import_stream(&bytes, ImportOptions::default()));
        fixture.assert_holds(&fixture.import_with("file", AS_RAW).unwrap(), &bytes);
    }
}

#[test]
fn a_fixed_vhd_is_refused_by_its_footer() {
    let fixture = Fixture::new();
    fixture.sh("qemu-img create -f vpc -o subformat=fixed disk 1M");
    fixture.assert_refused(&["fixed VHD", "-f vpc"], || fixture.import("disk"));
}

#[test]
fn data_that_shares_only_a_short_magic_is_raw() {
    let fixture = Fixture::new();
    for start in [&b"\x1F\x8B\x08\xFF"[..], b"BZh9", b"KDMV", b"PK", b"QFI"] {
        let bytes = [start, &noise(1, 4 * KIB)].concat();
        fixture.assert_holds(&fixture.import_stream(&bytes, ImportOptions::default()).unwrap(), &bytes);
    }
}

#[test]
fn a_named_format_is_obeyed() {
    let fixture = Fixture::new();
    fixture.sh("qemu-img create -f qcow2 disk 1M");
    let bytes = fixture.read("disk");
    fixture.assert_holds(&fixture.import_with("disk", AS_RAW).unwrap(), &bytes);
    fixture.assert_holds(&fixture.import_stream(&bytes, AS_RAW).unwrap(), &bytes);

    let as_qcow2 = ImportOptions { format: Some(DiskFormat::Qcow2), ..ImportOptions::default() };
    assert_eq!(fixture.import_with("disk", as_qcow2).unwrap().len, MIB as u64);
    fixture.write("disk", &noise(1, MIB));
    fixture.assert_refused(&["disk is not a qcow2 image"], || fixture.import_with("disk", as_qcow2));
    fixture.assert_refused(&["input is not a qcow2 image"], || fixture.import_stream(b"", as_qcow2));
}

#[test]
fn what_is_not_a_readable_file_is_refused() {
    let fixture = Fixture::new();
    fixture.sh("mkfifo fifo; mkdir folder");
    fixture.assert_refused(&["cannot read", "absent", "No such file"], || fixture.import("absent"));
    for name in ["fifo", "folder"] {
        fixture.assert_refused(&[name, "neither a regular file"], || fixture.import(name));
    }
    let mut failing = File::open(fixture.path("folder")).unwrap();
    fixture.assert_refused(&["cannot read the input"], || {
        let input = Input::Stream(&mut failing);
        rewarm_diskfile::import(&fixture.store, input, ImportOptions::default(), &Meter::default())
    });
}
