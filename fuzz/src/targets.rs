//! The targets. One that covers several parsers picks by its input's first byte.

use std::fs;
use std::path::{Path, PathBuf};

use rewarm_blockstore::{Overlay, Store};
use rewarm_guest::frame::{self, Decoder};
use rewarm_guest::protocol::{GuestMessage, HostMessage};
use rewarm_types::Source;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::seeds;

pub(crate) type Target = Box<dyn Fn(&[u8]) + Send + Sync>;

/// A target, and valid inputs for it to start from.
pub(crate) fn named(name: &str, scratch: PathBuf) -> (Target, Vec<Vec<u8>>) {
    match name {
        "qcow2" => (Box::new(rewarm_diskfile::fuzzing::qcow2), seeds::qcow2(&scratch)),
        "diff" => (picking(diff), seeds::diff()),
        "serving" => (serving(&scratch), seeds::serving()),
        "store" => {
            let seeds = seeds::store(&scratch);
            (Box::new(move |bytes| rewarm_blockstore::fuzz(bytes, &scratch)), seeds)
        }
        "remote" => (Box::new(rewarm_blockstore::remote::fuzz), seeds::remote()),
        "guest" => (picking(guest), seeds::guest()),
        "host" => (picking(host), seeds::host()),
        _ => panic!("there is no target named {name:?}"),
    }
}

fn picking(target: impl Fn(u8, &[u8]) + Send + Sync + 'static) -> Target {
    Box::new(move |bytes| {
        if let Some((&parser, bytes)) = bytes.split_first() {
            target(parser, bytes);
        }
    })
}

fn diff(parser: u8, bytes: &[u8]) {
    use rewarm_diskfile::fuzzing::{bdiff, diff, sniff};
    [diff, bdiff, sniff][usize::from(parser % 3)](bytes);
}

/// All inputs share one overlay, since making one costs far more than a request.
fn serving(scratch: &Path) -> Target {
    fs::create_dir(scratch.join("data")).expect("room for a directory");
    let store = Store::open(&scratch.join("data")).expect("a new store opens");
    let base = store.ingest_bytes(&[7; 20_000]).and_then(|base| store.reader(&base.pin));
    let overlay = Overlay::create(&scratch.join("overlay"), base.expect("a base"), 1 << 20);
    let overlay = overlay.expect("a new overlay");
    picking(move |parser, bytes| {
        use rewarm_blockserver::fuzzing::{nbd, virtio_blk};
        [nbd, virtio_blk][usize::from(parser % 2)](bytes, &overlay);
    })
}

fn guest(parser: u8, bytes: &[u8]) {
    match parser % 4 {
        0 => frames::<GuestMessage>(bytes),
        1 => frames::<HostMessage>(bytes),
        2 => rewarm_network::fuzzing::query(bytes),
        _ => rewarm_network::fuzzing::segment(bytes),
    }
}

/// How a stream is cut into reads makes no difference, and a message survives a round trip.
fn frames<M: Serialize + DeserializeOwned>(bytes: &[u8]) {
    let decode = |stream: &[u8], read_bytes: usize| {
        let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
        for read in stream.chunks(read_bytes) {
            decoder.push(read);
            while let Some(message) = decoder.pop::<M>() {
                frames.push(message.ok().map(|message| frame::encode(&message)));
            }
        }
        frames
    };
    let frames = decode(bytes, usize::MAX);
    assert_eq!(frames, decode(bytes, 3));
    for frame in frames.into_iter().flatten() {
        assert_eq!(decode(&frame, usize::MAX), [Some(frame)]);
    }
}

fn host(parser: u8, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match parser % 4 {
        0 => rewarm_network::fuzzing::host(&text),
        1 => git_url(&text),
        2 => rewarm_debian::fuzzing::plan(&text),
        _ => rewarm_debian::fuzzing::kernel(bytes),
    }
}

fn git_url(text: &str) {
    // A path would be looked up in the file system.
    if text.starts_with(['.', '/']) {
        return;
    }
    let Ok(Some(source)) = Source::parse(text, Path::new("")) else { return };
    assert!(!text.starts_with('-'));
    let public = source.without_credentials();
    assert_eq!(public.without_credentials(), public);
    let name = source.default_name();
    assert!(name.len() <= 56 && name.starts_with(|first: char| first.is_ascii_alphanumeric()));
    assert!(name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-')));
}
