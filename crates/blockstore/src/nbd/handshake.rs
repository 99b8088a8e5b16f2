//! The option phase of an NBD connection.

use super::{Connection, MAX_PAYLOAD_BYTES};
use crate::format::narrow;
use crate::{BLOCK_SIZE, Error, Result};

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
const EXPORT_FLAGS: u16 = HAS_FLAGS | SEND_FLUSH | SEND_FUA | SEND_TRIM | SEND_WRITE_ZEROES;

const OPTION_EXPORT_NAME: u32 = 1;
const OPTION_ABORT: u32 = 2;
const OPTION_LIST: u32 = 3;
const OPTION_INFO: u32 = 6;
const OPTION_GO: u32 = 7;

const REPLY_ACK: u32 = 1;
const REPLY_SERVER: u32 = 2;
const REPLY_INFO: u32 = 3;
const REPLY_UNSUPPORTED: u32 = 1 << 31 | 1;
const REPLY_INVALID: u32 = 1 << 31 | 3;

const INFO_EXPORT: u16 = 0;
const INFO_BLOCK_SIZE: u16 = 3;

/// Returns whether the client went on to use the export.
pub(super) fn negotiate(connection: &mut Connection<'_>, disk_len: u64) -> Result<bool> {
    connection.send(&[b"NBDMAGIC", OPTION_MAGIC, &(FIXED_NEWSTYLE | NO_ZEROES).to_be_bytes()])?;
    let client_flags = u32::from_be_bytes(connection.receive()?);
    if client_flags & !u32::from(FIXED_NEWSTYLE | NO_ZEROES) != 0 {
        return Err(Error::NbdProtocol { cause: "it set unknown handshake flags" });
    }
    let export = [&disk_len.to_be_bytes()[..], &EXPORT_FLAGS.to_be_bytes()].concat();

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

        let mut reply = |kind: u32, parts: &[&[u8]]| {
            let data = parts.concat();
            let header = [option, kind, narrow(data.len())].map(u32::to_be_bytes);
            connection.send(&[&REPLY_MAGIC.to_be_bytes(), header.as_flattened(), &data])
        };
        match option {
            OPTION_EXPORT_NAME => {
                let padding = if client_flags & u32::from(NO_ZEROES) == 0 { &[0; 124][..] } else { &[] };
                connection.send(&[&export, padding])?;
                return Ok(true);
            }
            OPTION_ABORT => {
                reply(REPLY_ACK, &[])?;
                return Ok(false);
            }
            OPTION_LIST if data.is_empty() => {
                let empty_name = 0u32.to_be_bytes();
                reply(REPLY_SERVER, &[&empty_name])?;
                reply(REPLY_ACK, &[])?;
            }
            OPTION_INFO | OPTION_GO if is_info_request(&data) => {
                let sizes = [1, narrow(BLOCK_SIZE), MAX_PAYLOAD_BYTES].map(u32::to_be_bytes);
                reply(REPLY_INFO, &[&INFO_EXPORT.to_be_bytes(), &export])?;
                reply(REPLY_INFO, &[&INFO_BLOCK_SIZE.to_be_bytes(), sizes.as_flattened()])?;
                reply(REPLY_ACK, &[])?;
                if option == OPTION_GO {
                    return Ok(true);
                }
            }
            OPTION_LIST | OPTION_INFO | OPTION_GO => reply(REPLY_INVALID, &[])?,
            _ => reply(REPLY_UNSUPPORTED, &[])?,
        }
    }
    Err(Error::NbdProtocol { cause: "it sent too many options without choosing an export" })
}

/// Whether `data` is a counted name followed by a counted list of 16-bit requests.
fn is_info_request(data: &[u8]) -> bool {
    data.split_first_chunk()
        .and_then(|(name_len, rest)| rest.get(u32::from_be_bytes(*name_len) as usize..)?.split_first_chunk())
        .is_some_and(|(count, requests)| requests.len() == 2 * usize::from(u16::from_be_bytes(*count)))
}
