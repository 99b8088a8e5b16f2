//! Single qcow2 images that QEMU made: equal to what it reads in them, or refused.

use rewarm_blockstore::Meter;
use rewarm_diskfile::{Error, ImportOptions, Input};

use crate::fixture::{Fixture, KIB, MIB, TIB, almost_zeros, mixture, noise};

fn be64(bytes: &[u8], at: usize) -> u64 {
    u64::from_be_bytes(bytes[at..][..8].try_into().unwrap())
}

/// Where an image's L1 table and its first L2 table are.
fn tables(image: &[u8]) -> (usize, usize) {
    let l1 = be64(image, 40) as usize;
    (l1, be64(image, l1) as u32 as usize)
}

#[test]
fn every_version_codec_and_cluster_size_equals_qemu() {
    let fixture = Fixture::new();
    let plain = [mixture(1, 5 * MIB), almost_zeros(), noise(2, 1536)].concat();
    fixture.write("plain", &plain);
    for options in [
        "compat=0.10",
        "compat=0.10,cluster_size=512",
        "compat=1.1",
        "cluster_size=512",
        "cluster_size=4k",
        "cluster_size=2M",
        "compression_type=zstd",
        "compression_type=zstd,cluster_size=512",
        "compression_type=zstd,cluster_size=2M",
        "extended_l2=on,cluster_size=16k",
        "extended_l2=on,cluster_size=2M,compression_type=zstd",
    ] {
        for compress in ["", "-c"] {
            fixture.sh(&format!("qemu-img convert -f raw -O qcow2 {compress} -o {options} plain disk"));
            assert!(fixture.assert_like_qemu("disk") == plain, "{options} {compress}");
        }
    }
}

#[test]
fn zeroed_discarded_and_partly_written_clusters_equal_qemu() {
    let fixture = Fixture::new();
    fixture.write("plain", &noise(1, 3 * MIB));
    for options in ["compat=0.10", "compat=1.1", "extended_l2=on", "preallocation=metadata"] {
        fixture.sh(&format!(
            "qemu-img convert -f raw -O qcow2 -o {options} plain disk
             qemu-img resize disk 8M
             qemu-io -t unsafe -f qcow2 disk -c 'write -z 64k 128k' -c 'write -z -u 512k 64k' \
                -c 'discard 1M 256k' -c 'write -z 2050k 6k' -c 'write -P 7 4100k 3k' -c 'write -P 8 100001 5' \
                -c 'write -c -P 9 6M 64k' -c 'write -c -P 10 7M 64k'"
        ));
        let disk = fixture.assert_like_qemu("disk");
        assert_eq!([disk[64 * KIB], disk[100_001], disk[4100 * KIB], disk[7 * MIB]], [0, 8, 7, 10]);
    }
}

#[test]
fn an_image_with_snapshots_imports_its_current_state() {
    let fixture = Fixture::new();
    fixture.sh("qemu-img create -f qcow2 disk 2M
         qemu-io -f qcow2 disk -c 'write -P 1 0 1M'
         qemu-img snapshot -c first disk
         qemu-io -f qcow2 disk -c 'write -P 2 512k 1M'
         qemu-img snapshot -c second disk");
    assert_eq!(fixture.assert_like_qemu("disk")[512 * KIB], 2);
    fixture.sh("qemu-img snapshot -a first disk");
    assert_eq!(fixture.assert_like_qemu("disk")[512 * KIB], 1);
}

#[test]
fn an_image_left_dirty_by_a_crash_equals_qemu() {
    let fixture = Fixture::new();
    fixture.sh("qemu-img create -f qcow2 -o lazy_refcounts=on disk 2M
         qemu-io -f qcow2 disk -c 'write -P 3 4k 100k' -c flush -c 'sigraise 9' || true");
    assert_eq!(be64(&fixture.read("disk"), 72), 1, "the dirty bit is set");
    assert_eq!(fixture.assert_like_qemu("disk")[4 * KIB], 3);
}

#[test]
fn a_stream_imports_as_the_file_does() {
    let fixture = Fixture::new();
    let plain = mixture(1, 3 * MIB);
    fixture.write("plain", &plain);
    fixture.sh("qemu-img convert -f raw -O qcow2 -c plain disk");
    let imported = fixture.import_stream(&fixture.read("disk"), ImportOptions::default()).unwrap();
    fixture.assert_holds(&imported, &plain);
}

#[test]
fn only_what_was_written_is_read() {
    let fixture = Fixture::new();
    for (options, len) in [("preallocation=off", 16 * TIB), ("preallocation=metadata", 16 << 30)] {
        let last = len - 512;
        fixture.sh(&format!(
            "qemu-img create -f qcow2 -o {options} disk {len}
             qemu-io -f qcow2 disk -c 'write -P 1 0 512' -c 'write -P 2 {last} 512'"
        ));
        let meter = Meter::default();
        let input = Input::Path(&fixture.path("disk"));
        let disk = rewarm_diskfile::import(&fixture.store, input, ImportOptions::default(), &meter).unwrap();
        assert_eq!(disk.len, len);
        assert_eq!(fixture.read_disk(&disk.pin, 511, 2), [1, 0]);
        assert_eq!(fixture.read_disk(&disk.pin, last - 1, 2), [0, 2]);
        assert!((1..=4 * MIB as u64).contains(&meter.read().0), "{options}: {meter:?}");
    }
}

#[test]
fn an_empty_image_imports() {
    let fixture = Fixture::new();
    fixture.sh("qemu-img create -f qcow2 disk 0");
    assert_eq!(fixture.import("disk").unwrap().len, 0);
}

#[test]
fn features_that_are_not_read_are_refused_by_name() {
    let fixture = Fixture::new();
    let secret = "--object secret,id=key,data=word -o encrypt.key-secret=key";
    for (arguments, words) in [
        (&*format!("-f qcow2 {secret},encrypt.format=aes disk 1M"), "is encrypted"),
        ("-f qcow2 -o data_file=data disk 1M", "external data file"),
        ("-f qcow disk 1M", "qcow version 1"),
        ("-f qcow2 disk 17T", "limit of 16 TiB"),
    ] {
        fixture.sh(&format!("qemu-img create {arguments}"));
        fixture.assert_refused(&["images/disk", words], || fixture.import("disk"));
    }
}

#[test]
fn a_damaged_header_or_table_is_refused_with_its_cause() {
    let fixture = Fixture::new();
    fixture.sh("qemu-img create -f qcow2 -o extended_l2=on sound 1G
         qemu-io -f qcow2 sound -c 'write -P 1 0 128k'");
    let sound = fixture.read("sound");
    let (l1, l2) = tables(&sound);
    for (offset, bytes, words) in [
        (7, &[4][..], "version 4 is unknown"),
        (23, &[22], "cluster size"),
        (23, &[13], "cluster size"),
        (35, &[2], "is encrypted"),
        (39, &[1], "L1 table's size"),
        (36, &[1], "L1 table's size"),
        (46, &[2], "L1 table does not start"),
        (41, &[1], "before the end of its L1 table"),
        (79, &[0x12], "marked it as corrupt"),
        (78, &[1], "unknown (incompatible bits 0x100)"),
        (100, &[1], "header's length"),
        (104, &[1], "contradicts its feature bit"),
        (104, &[2], "compression type 2"),
        (8, &[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1], "backing file's name"),
        (l1 + 6, &[2], "L2 table does not start"),
        (l1 + 2, &[1], "before the end of an L2 table"),
        (l1 + 8, &sound[l1..][..8], "used twice"),
        (l2 + 6, &[2], "data cluster does not start"),
        (l2 + 2, &[1], "before the end of a data cluster"),
        (l2 + 8, &[1], "bitmap"),
    ] {
        fixture.write("disk", &sound);
        fixture.overwrite("disk", offset as u64, bytes);
        fixture.assert_refused(&["images/disk", words], || fixture.import("disk"));
    }
}

#[test]
fn a_compressed_cluster_that_does_not_decode_is_refused() {
    let fixture = Fixture::new();
    for codec in ["zlib", "zstd"] {
        fixture.sh(&format!(
            "qemu-img create -f qcow2 -o compression_type={codec} disk 1M
             qemu-io -f qcow2 disk -c 'write -c -P 1 0 64k' -c 'write -P 2 64k 64k'"
        ));
        let image = fixture.read("disk");
        fixture.overwrite("disk", (be64(&image, tables(&image).1) as u32).into(), &[0xFF; 4]);
        let error = fixture.assert_refused(&["images/disk", "does not decode"], || fixture.import("disk"));
        assert!(matches!(error, Error::Damaged { .. }), "{error:?}");
    }
}

#[test]
fn a_truncated_image_is_refused() {
    let fixture = Fixture::new();
    fixture.write("plain", &[noise(1, 128 * KIB), b"some text ".repeat(13 * KIB)].concat());
    for arguments in ["", "-c", "-c -o compression_type=zstd"] {
        fixture.sh(&format!("qemu-img convert -f raw -O qcow2 {arguments} plain sound"));
        let sound = fixture.read("sound");
        let data_end = sound.iter().rposition(|&byte| byte != 0).unwrap();
        for len in (4..data_end - 4).step_by(4099).chain([50, 100, data_end - 4]) {
            fixture.write("disk", &sound[..len]);
            fixture.assert_refused(&["images/disk is truncated"], || fixture.import("disk"));
        }
    }
}

#[test]
fn a_cancelled_import_stores_nothing() {
    let fixture = Fixture::new();
    fixture.sh("qemu-img create -f qcow2 disk 1M; qemu-io -f qcow2 disk -c 'write -P 1 0 1M'");
    let meter = Meter::default();
    meter.cancel();
    let error = fixture.assert_refused(&[], || {
        let input = Input::Path(&fixture.path("disk"));
        rewarm_diskfile::import(&fixture.store, input, ImportOptions::default(), &meter)
    });
    assert!(matches!(error, Error::Store(rewarm_blockstore::Error::Cancelled)), "{error:?}");
}
