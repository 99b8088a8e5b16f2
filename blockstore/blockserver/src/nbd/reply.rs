//! Replies to requests, simple and structured.

use super::allocation::CONTEXT_ID;
use super::{Connection, Terms, wire_len};
use crate::Result;

const SIMPLE_MAGIC: u32 = 0x6744_6698;
const STRUCTURED_MAGIC: u32 = 0x668e_33ef;
/// Every structured reply here is a single chunk.
const FLAG_DONE: u16 = 1 << 0;

const CHUNK_NONE: u16 = 0;
const CHUNK_DATA: u16 = 1;
const CHUNK_BLOCK_STATUS: u16 = 5;
const CHUNK_ERROR: u16 = 1 << 15 | 1;

/// The protocol's own error numbers.
#[derive(Clone, Copy)]
pub(super) enum Errno {
    Io = 5,
    Invalid = 22,
    NoSpace = 28,
}

pub(super) enum Reply<'a> {
    Done,
    Data { offset: u64, bytes: &'a [u8] },
    Extents(Vec<[u32; 2]>),
    Failed(Errno),
}

impl Reply<'_> {
    pub(super) fn send(self, connection: &mut Connection<'_>, terms: Terms, cookie: [u8; 8]) -> Result<()> {
        let mut simple = |errno: u32, data: &[u8]| {
            connection.send(&[&SIMPLE_MAGIC.to_be_bytes(), &errno.to_be_bytes(), &cookie, data])
        };
        match self {
            Self::Done => simple(0, &[]),
            Self::Data { bytes, .. } if !terms.structured_replies => simple(0, bytes),
            Self::Failed(errno) if !terms.structured_replies => simple(errno as u32, &[]),
            // A chunk of data may not be empty.
            Self::Data { bytes: [], .. } => chunk(connection, cookie, CHUNK_NONE, &[], &[]),
            Self::Data { offset, bytes } => {
                chunk(connection, cookie, CHUNK_DATA, &offset.to_be_bytes(), bytes)
            }
            Self::Extents(extents) => {
                let words: Vec<_> = extents.as_flattened().iter().map(|word| word.to_be_bytes()).collect();
                chunk(connection, cookie, CHUNK_BLOCK_STATUS, &CONTEXT_ID.to_be_bytes(), words.as_flattened())
            }
            Self::Failed(errno) => {
                let empty_message = 0u16.to_be_bytes();
                chunk(connection, cookie, CHUNK_ERROR, &(errno as u32).to_be_bytes(), &empty_message)
            }
        }
    }
}

fn chunk(
    connection: &mut Connection<'_>,
    cookie: [u8; 8],
    kind: u16,
    head: &[u8],
    body: &[u8],
) -> Result<()> {
    let (magic, len) = (STRUCTURED_MAGIC.to_be_bytes(), wire_len(head.len() + body.len()).to_be_bytes());
    connection.send(&[&magic, &FLAG_DONE.to_be_bytes(), &kind.to_be_bytes(), &cookie, &len, head, body])
}
