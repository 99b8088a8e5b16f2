//! The option phase of an NBD connection.

use rewarm_blockstore::BLOCK_SIZE;

use super::allocation::{CONTEXT_ID, CONTEXT_NAME};
use super::{Connection, MAX_PAYLOAD_BYTES, Terms, wire_len};
use crate::{Error, Result};

const OPTION_MAGIC: &[u8; 8] = b"IHAVEOPT";
const REPLY_MAGIC: u64 = 0x0003_e889_0455_65a9;
const MAX_OPTION_BYTES: u32 = 16 << 10;
const MAX_OPTIONS: usize = 256;

const FIXED_NEWSTYLE: u16 = 1 << 0;
const NO_ZEROES: u16 = 1 << 1;

const HAS_FLAGS: u16 = 1 << 0;
const SEND_FLUSH: u16 = 1 << 2;
const SEND_FUA: u16 = 1 << 3;
const SEND_TRIM: u16 = 1 << 5;
const SEND_WRITE_ZEROES: u16 = 1 << 6;
const SEND_DONT_FRAGMENT: u16 = 1 << 7;
/// All connections share one overlay, so a flush on any covers the writes of all.
const CAN_MULTI_CONN: u16 = 1 << 8;
const SEND_CACHE: u16 = 1 << 10;
const SEND_FAST_ZERO: u16 = 1 << 11;
const EXPORT_FLAGS: u16 = HAS_FLAGS
    | SEND_FLUSH
    | SEND_FUA
    | SEND_TRIM
    | SEND_WRITE_ZEROES
    | CAN_MULTI_CONN
    | SEND_CACHE
    | SEND_FAST_ZERO;

const OPTION_EXPORT_NAME: u32 = 1;
const OPTION_ABORT: u32 = 2;
const OPTION_LIST: u32 = 3;
const OPTION_INFO: u32 = 6;
const OPTION_GO: u32 = 7;
const OPTION_STRUCTURED_REPLY: u32 = 8;
const OPTION_LIST_CONTEXTS: u32 = 9;
const OPTION_SET_CONTEXTS: u32 = 10;

const REPLY_ACK: u32 = 1;
const REPLY_SERVER: u32 = 2;
const REPLY_INFO: u32 = 3;
const REPLY_CONTEXT: u32 = 4;
const REPLY_UNSUPPORTED: u32 = 1 << 31 | 1;
const REPLY_INVALID: u32 = 1 << 31 | 3;

const INFO_EXPORT: u16 = 0;
const INFO_BLOCK_SIZE: u16 = 3;

/// Returns nothing if the client left without using the export.
pub(super) fn negotiate(connection: &mut Connection<'_>, disk_len: u64) -> Result<Option<Terms>> {
    connection.send(&[b"NBDMAGIC", OPTION_MAGIC, &(FIXED_NEWSTYLE | NO_ZEROES).to_be_bytes()])?;
    let client_flags = u32::from_be_bytes(connection.receive()?);
    if client_flags & !u32::from(FIXED_NEWSTYLE | NO_ZEROES) != 0 {
        return Err(Error::NbdProtocol { cause: "it set unknown handshake flags" });
    }
    let mut terms = Terms::default();

    for _ in 0..MAX_OPTIONS {
        if connection.receive()? != *OPTION_MAGIC {
            return Err(Error::NbdProtocol { cause: "an option has the wrong magic" });
        }
        let option = u32::from_be_bytes(connection.receive()?);
        let len = u32::from_be_bytes(connection.receive()?);
        if len > MAX_OPTION_BYTES {
            return Err(Error::NbdProtocol { cause: "an option is longer than 16 KiB" });
        }
        let mut data = vec![0; len as usize];
        connection.receive_into(&mut data)?;

        let flags = EXPORT_FLAGS | if terms.structured_replies { SEND_DONT_FRAGMENT } else { 0 };
        let export = [&disk_len.to_be_bytes()[..], &flags.to_be_bytes()].concat();
        let mut reply = |kind: u32, parts: &[&[u8]]| {
            let data = parts.concat();
            let header = [option, kind, wire_len(data.len())].map(u32::to_be_bytes);
            connection.send(&[&REPLY_MAGIC.to_be_bytes(), header.as_flattened(), &data])
        };
        match option {
            OPTION_EXPORT_NAME => {
                let padding = if client_flags & u32::from(NO_ZEROES) == 0 { &[0; 124][..] } else { &[] };
                connection.send(&[&export, padding])?;
                return Ok(Some(terms));
            }
            OPTION_ABORT => {
                reply(REPLY_ACK, &[])?;
                return Ok(None);
            }
            OPTION_LIST if data.is_empty() => {
                let empty_name = 0u32.to_be_bytes();
                reply(REPLY_SERVER, &[&empty_name])?;
                reply(REPLY_ACK, &[])?;
            }
            OPTION_INFO | OPTION_GO if is_info_request(&data) => {
                let sizes = [1, wire_len(BLOCK_SIZE), MAX_PAYLOAD_BYTES].map(u32::to_be_bytes);
                reply(REPLY_INFO, &[&INFO_EXPORT.to_be_bytes(), &export])?;
                reply(REPLY_INFO, &[&INFO_BLOCK_SIZE.to_be_bytes(), sizes.as_flattened()])?;
                reply(REPLY_ACK, &[])?;
                if option == OPTION_GO {
                    return Ok(Some(terms));
                }
            }
            OPTION_STRUCTURED_REPLY if data.is_empty() => {
                terms.structured_replies = true;
                reply(REPLY_ACK, &[])?;
            }
            OPTION_LIST_CONTEXTS | OPTION_SET_CONTEXTS => {
                let is_list = option == OPTION_LIST_CONTEXTS;
                let matches =
                    asks_for_allocation(&data, is_list).filter(|_| is_list || terms.structured_replies);
                if !is_list {
                    terms.block_status = matches == Some(true);
                }
                if matches == Some(true) {
                    let id = if is_list { 0 } else { CONTEXT_ID };
                    reply(REPLY_CONTEXT, &[&id.to_be_bytes(), CONTEXT_NAME])?;
                }
                reply(if matches.is_some() { REPLY_ACK } else { REPLY_INVALID }, &[])?;
            }
            OPTION_LIST | OPTION_INFO | OPTION_GO | OPTION_STRUCTURED_REPLY => reply(REPLY_INVALID, &[])?,
            _ => reply(REPLY_UNSUPPORTED, &[])?,
        }
    }
    Err(Error::NbdProtocol { cause: "it sent too many options without choosing an export" })
}

/// Whether `data` is a counted name followed by a counted list of 16-bit requests.
fn is_info_request(data: &[u8]) -> bool {
    split_string(data)
        .and_then(|(_name, rest)| rest.split_first_chunk())
        .is_some_and(|(count, requests)| requests.len() == 2 * usize::from(u16::from_be_bytes(*count)))
}

/// Whether a name and a counted list of queries take in `base:allocation`, or nothing if they are malformed.
/// Only a listing has wildcards: no query at all, or a bare namespace.
fn asks_for_allocation(data: &[u8], is_list: bool) -> Option<bool> {
    let (count, mut queries) = split_string(data)?.1.split_first_chunk()?;
    let count = u32::from_be_bytes(*count);
    let mut matches = is_list && count == 0;
    for _ in 0..count {
        let query;
        (query, queries) = split_string(queries)?;
        matches |= query == CONTEXT_NAME || (is_list && query == b"base:");
    }
    queries.is_empty().then_some(matches)
}

/// Splits `data` after a string that starts with its length.
fn split_string(data: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = data.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*len) as usize)
}
