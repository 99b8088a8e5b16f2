//! NBD, against real clients.

use std::fs;
use std::os::unix::net::{UnixListener, UnixStream};

use rewarm_blockserver::{Protocol, nbd};
use rewarm_blockstore::Flushes;
use serde_json::Value;

use crate::fixture::{Disk, MIB, assert_same, noise};

fn qemu_io(disk: &Disk, commands: &[&str]) {
    let uri = disk.uri();
    let mut arguments = vec!["-f", "raw", "--discard=unmap", &uri];
    arguments.extend(commands.iter().flat_map(|command| ["-c", command]));
    disk.run("qemu-io", &arguments);
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn nbdinfo_sees_the_size_and_the_features() {
    let disk = Disk::grown(b"base", 5 << 40);
    let _server = disk.serve(Protocol::Nbd);
    let report = json(&disk.run("nbdinfo", &["--json", "--no-content", &disk.uri()]));
    let export = &report["exports"][0];
    assert_eq!(export["export-size"], 5u64 << 40);
    assert_eq!(export["contexts"], json(r#"["base:allocation"]"#));
    for feature in ["flush", "fua", "trim", "zero", "fast_zero", "cache", "df", "multi_conn"] {
        assert_eq!(export[format!("can_{feature}")], true, "{feature}");
    }
}

#[test]
fn nbdinfo_and_qemu_img_map_the_holes_of_the_base_and_of_the_overlay() {
    let mut base = noise(1, 4 * MIB);
    base[MIB..2 * MIB].fill(0);
    let disk = Disk::grown(&base, 16 << 30);
    let _server = disk.serve(Protocol::Nbd);
    qemu_io(&disk, &["discard 3M 512k", "write 9G 1M"]);
    let expected =
        [(0, 1024), (2048, 1024), (3584, 512), (9 << 20, 1024)].map(|(at, len)| (at << 10, len << 10));

    let data = |map: &str, start: &str, is_data: &dyn Fn(&Value) -> bool| -> Vec<(u64, u64)> {
        let extents = json(map);
        let extents = extents.as_array().unwrap().iter().filter(|extent| is_data(extent));
        extents.map(|extent| (extent[start].as_u64().unwrap(), extent["length"].as_u64().unwrap())).collect()
    };
    let map = disk.run("nbdinfo", &["--map", "--json", &disk.uri()]);
    assert_eq!(data(&map, "offset", &|extent| extent["type"] != 3), expected);
    let map = disk.run("qemu-img", &["map", "-f", "raw", "--output=json", &disk.uri()]);
    assert_eq!(data(&map, "start", &|extent| extent["zero"] == false), expected);
}

#[test]
fn nbdcopy_copies_a_disk_of_odd_length_out_and_another_in_over_four_connections() {
    // nbdcopy gives each connection 128 MiB at a time, so the data is spread out.
    let spread = |seed| {
        let mut bytes = vec![0; 130 * MIB + 513];
        for (seed, offset) in (seed..).zip([seed as usize * MIB, 127 * MIB + 513]) {
            bytes[offset..][..3 * MIB].copy_from_slice(&noise(seed, 3 * MIB));
        }
        bytes
    };
    let (old, new) = (spread(0), spread(2));
    let disk = Disk::new(&old);
    let server = disk.serve(Protocol::Nbd);
    let (file, uri) = (disk.path("disk.raw"), disk.uri());
    disk.run("nbdcopy", &["--connections=4", "--threads=4", &uri, &file]);
    assert_same(&fs::read(&file).unwrap(), &old);

    fs::write(&file, &new).unwrap();
    disk.run("nbdcopy", &["--connections=4", "--threads=4", "--flush", &file, &uri]);
    disk.stop(server);
    assert_same(&disk.committed(), &new);
}

#[test]
fn fio_verifies_what_it_wrote_over_several_connections() {
    let old = noise(2, 16 * MIB);
    let disk = Disk::new(&old);
    let _server = disk.serve(Protocol::Nbd);
    let job = "--name=verify --ioengine=nbd --rw=randwrite --bsrange=512-64k --iodepth=16 --numjobs=4 --size=4m \
               --offset_increment=4m --verify=crc32c --verify_fatal=1 --group_reporting --output-format=json \
               --output=report.json";
    let uri = format!("--uri={}", disk.uri());
    disk.run("fio", &job.split(' ').chain([&*uri]).collect::<Vec<_>>());
    let report = &json(&fs::read_to_string(disk.path("report.json")).unwrap())["jobs"][0];
    assert_eq!(report["error"], 0);
    assert!(report["read"]["io_bytes"].as_u64().unwrap() >= 15 * MIB as u64, "{report}");
    assert!(disk.contents().chunks(4 * MIB).zip(old.chunks(4 * MIB)).all(|(new, old)| new != old));
}

#[test]
fn zeroing_or_discarding_part_of_a_block_leaves_its_neighbours_after_a_commit_too() {
    let mut bytes = noise(3, MIB);
    let disk = Disk::new(&bytes);
    let _server = disk.serve(Protocol::Nbd);
    qemu_io(
        &disk,
        &["write -z 5000 100", "write -z -n 12000 10000", "discard 41472 1024", "discard 65024 5120"],
    );
    for (offset, len) in [(5000, 100), (12_000, 10_000), (41_472, 1024), (65_024, 5120)] {
        bytes[offset..][..len].fill(0);
    }
    assert_same(&disk.contents(), &bytes);
    assert_same(&disk.committed(), &bytes);
}

#[test]
fn the_flushes_of_qemu_io_count_only_when_honoured() {
    let old = noise(4, 4 * MIB);
    let mut new = old.clone();
    new[1000..][..3 * MIB].fill(7);
    for (flushes, durable) in [(Flushes::Honour, &new), (Flushes::Ignore, &old)] {
        let disk = Disk::new(&old);
        let (listener, overlay) = (UnixListener::bind(disk.socket()).unwrap(), disk.overlay.clone());
        let server = std::thread::spawn(move || {
            let (stream, _): (UnixStream, _) = listener.accept().unwrap();
            nbd::serve(stream, &overlay, flushes)
        });
        qemu_io(&disk, &["write -P 7 1000 3M", "flush", "read -P 7 1M 1M"]);
        server.join().unwrap().unwrap();
        assert_same(&disk.contents(), &new);
        assert_same(&disk.committed(), durable);
    }
}
