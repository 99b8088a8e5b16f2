//! The entry point for fuzzing.

use std::path::Path;

use super::closure::{self, Closure};
use super::frames::Piece;
use super::listing::{self, Holds, Listing};
use super::location::Location;
use super::note::{self, Note};
use super::sealed::seal;
use super::{Credentials, FORMAT, failure, names};
use crate::format::Fields;
use crate::pack::{EncodedFrame, FrameRef, PackId};

/// Feeds `bytes` to the parser that their first byte picks, behind a valid checksum. It makes no request.
pub fn fuzz(bytes: &[u8]) {
    let Some((&parser, bytes)) = bytes.split_first() else { return };
    let (path, pack) = (Path::new("fuzz"), PackId(Fields(bytes).u64().unwrap_or(0)));
    match parser % 9 {
        0 => {
            let sealed = seal(&listing::FORMAT, bytes);
            if let Ok(listing) = Listing::decode(&sealed, pack, path) {
                assert_eq!(listing.encode(), sealed);
            }
        }
        1 => {
            if let Ok(closure) = Closure::decode(&seal(&closure::FORMAT, bytes), path) {
                let again = Closure::decode(&closure.encode(), path).expect("what was encoded decodes");
                assert!(again.packs == closure.packs && again.manifest.encode() == closure.manifest.encode());
            }
        }
        2 => drop(Note::decode(&seal(&note::FORMAT, bytes), path)),
        3 => drop(names::decode(&seal(&names::FORMAT, bytes), "a", 1, path)),
        4 => frame(bytes),
        5 => drop(Location::new(&String::from_utf8_lossy(bytes), &Credentials::default())),
        6 => assert!(!failure::shorten(&String::from_utf8_lossy(bytes)).contains(char::is_control)),
        8 => drop(super::bucket::chart::Chart::from_contents(bytes)),
        _ => drop((FORMAT.check(bytes, path).is_ok(), Listing::decode(bytes, pack, path))),
    }
}

/// `bytes` are a wanted position, and then a frame from its codec on.
fn frame(bytes: &[u8]) {
    let [slot, codec, blocks, payload @ ..] = bytes else { return };
    let Ok(len) = u32::try_from(payload.len()) else { return };
    let stored = [&[0; 16][..], &len.to_le_bytes(), &[*codec, *blocks], payload].concat();
    let (at, stored) = EncodedFrame::of_stored(stored).place(PackId(1), 32);
    if FrameRef::decode(&mut Fields(&at.encode())).is_some() {
        let piece = Piece { at, wanted: vec![(*slot, blake3::hash(&[0; crate::BLOCK_SIZE]))] };
        drop([Holds::Blocks, Holds::Nodes].map(|holds| piece.open(&stored, holds)));
    }
}
