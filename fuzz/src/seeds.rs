//! Inputs to start from, so that a fuzzer need not guess magics and layouts.

use std::fs;
use std::path::Path;
use std::process::Command;

use rewarm_blockstore::{Overlay, Store};
use rewarm_guest::frame;
use rewarm_guest::protocol::{CommandId, CommandStatus, GuestMessage, HostMessage, Id, Request, Response};

type Seeds = Vec<Vec<u8>>;

/// The 32-bit words 1, 2, 3 and so on, which pass for ids, counts and small lengths.
fn words(count: u32) -> Vec<u8> {
    (1..=count).flat_map(u32::to_le_bytes).collect()
}

fn seed(parser: u8, parts: &[&[u8]]) -> Vec<u8> {
    [vec![parser], parts.concat()].concat()
}

pub(crate) fn qcow2(scratch: &Path) -> Seeds {
    let (raw, image) = (scratch.join("raw"), scratch.join("image"));
    fs::write(&raw, [words(256), vec![0; 64 << 10], words(256)].concat()).expect("room for a file");
    let convert = |options: &str| {
        let mut command = Command::new("qemu-img");
        command.args(["convert", "-f", "raw", "-O", "qcow2"]).args(options.split(' ')).args([&raw, &image]);
        assert!(command.status().expect("qemu-img is installed").success());
        fs::read(&image).expect("qemu-img wrote it")
    };
    Vec::from(
        [
            "-o cluster_size=512",
            "-o cluster_size=512,compat=0.10",
            "-c -o cluster_size=512",
            "-c -o cluster_size=1024,compression_type=zstd",
            "-o cluster_size=16384,extended_l2=on",
        ]
        .map(convert),
    )
}

pub(crate) fn diff() -> Seeds {
    let disk = [&[1; 32][..], &(1u64 << 20).to_le_bytes()].concat();
    let header = [&b"RWRMDIFF\x01\0\0\0"[..], &disk, &disk, &[2, 0, 0, 0], &[0; 32]].concat();
    let ranges = [[1, 0, 0, 0, 0, 0, 0, 0, 0], [0, 2, 0, 0, 0, 3, 0, 0, 0]].concat();
    // Its length, and a zstd frame that repeats one byte 4,096 times.
    let chunk = b"\x0b\0\0\0\x28\xb5\x2f\xfd\x60\x00\x0f\x03\x80\x00\x07";
    let table = [1u64 << 20, 1 << 20, 2, 0, 16, 8192, 16].map(u64::to_le_bytes).concat();
    let mut bdiff = seed(1, &[b"BDIFFv1\0", &table]);
    bdiff.resize(1 + 4096 + 32, 0);
    let mut seeds = vec![seed(0, &[&header, &ranges, chunk, &[0; 32]]), bdiff];
    let magics: [&[u8]; 4] = [b"QFI\xfb", b"RWRMDIFF", b"BDIFFv1\0", b"conectix"];
    seeds.extend(magics.map(|magic| seed(2, &[magic, &[0; 1024]])));
    seeds
}

pub(crate) fn serving() -> Seeds {
    let option = |option: u8, data: &[u8]| {
        let len = u32::try_from(data.len()).expect("a short option").to_be_bytes();
        [&b"IHAVEOPT\0\0\0"[..], &[option], &len, data].concat()
    };
    let context = option(10, b"\0\0\0\0\0\0\0\x01\0\0\0\x0fbase:allocation");
    let handshakes = [option(1, b""), [option(3, b""), option(8, b""), context, option(7, &[0; 6])].concat()];
    let mut seeds = Vec::new();
    for handshake in handshakes {
        seeds.extend((0..8).map(|command| {
            let request = [0x25, 0x60, 0x95, 0x13, 0, 0, 0, command];
            seed(0, &[&[0, 0, 0, 3], &handshake, &request, &[0; 16], &[0, 0, 2, 0], &[1; 512]])
        }));
    }
    // A chain of a header, data and a status, for each type of request.
    for (request, data_flags, data_len) in
        [(0, 3, 512), (1, 1, 512), (4, 1, 0), (8, 3, 20), (11, 1, 16), (13, 1, 16)]
    {
        let chain = [(0x200, 16, 1, 1), (0x220, data_len, data_flags, 2), (0x210, 1, 2, 0)];
        let descriptor = |(address, len, flags, next): (u128, u128, u128, u128)| {
            (address | len << 64 | flags << 96 | next << 112).to_le_bytes()
        };
        let mut memory = chain.map(descriptor).concat();
        memory.resize(0x240, 0);
        (memory[0x102], memory[0x200], memory[0x228]) = (1, request, 8);
        seeds.push(seed(1, &[&memory]));
    }
    seeds
}

/// The files of a real store and overlay.
pub(crate) fn store(scratch: &Path) -> Seeds {
    let dir = scratch.join("seeds");
    fs::create_dir(&dir).expect("room for a directory");
    let store = Store::open(&dir).expect("a new store opens");
    // Every other block is zeros, which makes enough runs for a map with a page of keys.
    let sparse = [[7; 4096], [0; 4096]].concat().repeat(200);
    let base = store.ingest_bytes(&sparse).and_then(|base| store.reader(&base.pin)).expect("a base");
    let overlay = Overlay::create(&dir.join("overlay"), base, 1 << 30).expect("a new overlay");
    for offset in [5000, 1 << 20] {
        overlay.write_at(&[1; 9000], offset).and_then(|()| overlay.flush()).expect("room for a write");
    }
    let frame = [1, 0, 32, 100].map(u32::to_le_bytes).concat();
    let mut seeds = vec![
        seed(5, &[&[0; 16], &[11, 0, 0, 0, 1, 1], b"\x28\xb5\x2f\xfd\x60\x00\x0f\x03\x80\x00\x07"]),
        seed(6, &[&[0], &5u64.to_le_bytes(), &words(16)]),
        seed(7, &[&frame, &[0, 2, 0], &frame, &[2, 2, 2], &frame]),
    ];
    add_files(&dir, &mut seeds);
    assert!((0..8).all(|parser| seeds.iter().any(|seed| seed[0] == parser)), "a format has no seed");
    seeds
}

fn add_files(dir: &Path, seeds: &mut Seeds) {
    const MAGICS: [&[u8]; 5] = [b"RWRMPACK", b"RWRMBMAP", b"RWRMMANI", b"RWRMOVLY", b"RWRMPINS"];
    for path in fs::read_dir(dir).expect("a directory").map(|entry| entry.expect("an entry").path()) {
        if path.is_dir() {
            add_files(&path, seeds);
        } else if path.metadata().is_ok_and(|file| file.len() < 1 << 20)
            && let Ok(bytes) = fs::read(&path)
            && let Some((parser, _)) = (0..).zip(MAGICS).find(|(_, magic)| bytes.starts_with(magic))
        {
            seeds.push(seed(parser, &[&bytes]));
        }
    }
}

pub(crate) fn remote() -> Seeds {
    let mut seeds: Seeds =
        (0..9).flat_map(|parser| [seed(parser, &[&words(32)]), seed(parser, &[&[0; 64]])]).collect();
    seeds.push(seed(4, &[&[0, 1, 1], b"\x28\xb5\x2f\xfd\x60\x00\x0f\x03\x80\x00\x00"]));
    seeds.push(seed(5, &[b"s3://bucket/prefix?region=local"]));
    seeds
}

pub(crate) fn guest() -> Seeds {
    let ip = b"\x45\0\0\x30\0\0\0\0\x40\x06\0\0\x0a\xd5\x4d\x02\xc0\x00\x02\x01";
    let syn = b"\x80\0\0\x50\0\0\0\x01\0\0\0\0\x70\x02\xff\xff\0\0\0\0\x02\x04\x05\xb4\x01\x03\x03\x07";
    let name = CommandId(7);
    let listed = Response::Commands(vec![CommandStatus {
        name,
        line: "sleep 1".to_owned(),
        user: "root".to_owned(),
        pid: 2,
        started_unix_s: 3,
        terminal: false,
        detached: true,
        status: Some(4),
        kept_from: 5,
        output_bytes: 6,
    }]);
    let attach = Request::Attach { name, offset: 1 };
    vec![
        seed(0, &[&frame::encode(&GuestMessage::Opened { epoch: 1 })]),
        seed(0, &[&frame::encode(&GuestMessage::Response { id: Id(1), result: Ok(listed) })]),
        seed(1, &[&frame::encode(&HostMessage::Request { id: Id(1), request: attach })]),
        seed(1, &[&frame::encode(&HostMessage::Wake { unix_time_ns: 1, seed: [1; 32], identity: None })]),
        seed(2, &[b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x01a\x07example\0\0\x01\0\x01"]),
        seed(3, &[ip, syn]),
    ]
}

pub(crate) fn host() -> Seeds {
    let mut bzimage = vec![0; 1024];
    bzimage[0x24c] = 64;
    vec![
        seed(0, &[b"*.a.example:443"]),
        seed(0, &[b"192.0.2.1:80"]),
        seed(1, &[b"https://user:secret@a.example/b/c.git"]),
        seed(1, &[b"ssh://user:secret@a.example/b"]),
        seed(1, &[b"user@a.example:b.git"]),
        seed(2, &[b"Inst a (1.0 Debian:12/stable [amd64])\nConf a (1.0)\nRemv b [2]\n"]),
        seed(3, &[&bzimage]),
        seed(3, &[b"\x7fELF\x02\x01\x01", &[0; 256]]),
    ]
}
