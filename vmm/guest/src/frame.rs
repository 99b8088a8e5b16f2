//! Messages on a byte stream: postcard, COBS-encoded, each followed by a zero byte.
//!
//! A zero never occurs inside a frame, so writing one resynchronises the stream whatever was half sent
//! when a snapshot was taken or a daemon died.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Ends a frame. An extra one ends whatever came before.
pub const DELIMITER: u8 = 0;

/// The largest frame that either side accepts. It holds a command with the kernel's usual 2 MiB of
/// arguments and environment.
pub const MAX_FRAME_BYTES: usize = 3 * 1024 * 1024;

/// Why bytes are not a message.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No delimiter came in time.
    #[error("a frame is longer than {MAX_FRAME_BYTES} bytes")]
    TooLong,
    /// The frame does not decode.
    #[error("a frame is malformed: {0}")]
    Malformed(#[from] postcard::Error),
}

/// One message as a frame.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    // postcard's own COBS moves a byte at a time, which is most of the time of a large copy.
    let plain = postcard::to_stdvec(message).expect("messages are plain data, and a Vec grows");
    let mut frame = vec![0; corncobs::max_encoded_len(plain.len())];
    let length = corncobs::encode_buf(&plain, &mut frame);
    frame.truncate(length);
    frame
}

fn decode<M: DeserializeOwned>(frame: &mut [u8]) -> Result<M, postcard::Error> {
    let length = corncobs::decode_in_place(frame).map_err(|_| postcard::Error::DeserializeBadEncoding)?;
    postcard::from_bytes(&frame[..length])
}

/// Splits a stream into messages.
#[derive(Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    /// Where the current frame starts.
    start: usize,
    /// No delimiter lies between `start` and here.
    scanned: usize,
}

impl Decoder {
    /// Adds bytes from the stream.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.start);
        self.scanned -= self.start;
        self.start = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// The next frame, if it is complete. A bad frame is consumed, so decoding can go on after it.
    pub fn pop<M: DeserializeOwned>(&mut self) -> Option<Result<M, Error>> {
        while let Some(found) = memchr::memchr(DELIMITER, &self.buffer[self.scanned..]) {
            let frame = self.start..self.scanned + found;
            self.start = frame.end + 1;
            self.scanned = self.start;
            if !frame.is_empty() {
                return Some(decode(&mut self.buffer[frame]).map_err(Error::from));
            }
        }
        self.scanned = self.buffer.len();
        (self.scanned - self.start > MAX_FRAME_BYTES).then(|| {
            self.start = self.scanned;
            Err(Error::TooLong)
        })
    }
}
