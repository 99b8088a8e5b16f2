//! A command's recent output.

use std::collections::VecDeque;

use rewarm_guest::protocol::{CHUNK_BYTES, Stream, cost};

/// Both outputs in the order they were read. An offset counts their bytes from the command's start.
#[derive(Default)]
pub(super) struct Log {
    chunks: VecDeque<Chunk>,
    end: u64,
    /// The [`cost`] of all chunks, which bounds their number too.
    size: usize,
}

struct Chunk {
    offset: u64,
    stream: Stream,
    bytes: Vec<u8>,
}

impl Chunk {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl Log {
    pub(super) fn start(&self) -> u64 {
        self.chunks.front().map_or(self.end, |chunk| chunk.offset)
    }

    pub(super) fn end(&self) -> u64 {
        self.end
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn push(&mut self, stream: Stream, bytes: &[u8]) {
        match self.chunks.back_mut() {
            Some(last) if last.stream == stream && last.bytes.len() + bytes.len() <= CHUNK_BYTES => {
                last.bytes.extend_from_slice(bytes);
                self.size += bytes.len();
            }
            _ => {
                self.chunks.push_back(Chunk { offset: self.end, stream, bytes: bytes.to_vec() });
                self.size += cost(bytes);
            }
        }
        self.end += bytes.len() as u64;
    }

    /// From `offset` to the end of its chunk.
    pub(super) fn read(&self, offset: u64) -> Option<(Stream, &[u8])> {
        let chunk = self.chunks.get(self.chunks.partition_point(|chunk| chunk.end() <= offset))?;
        let skipped = usize::try_from(offset.checked_sub(chunk.offset)?).ok()?;
        Some((chunk.stream, &chunk.bytes[skipped..]))
    }

    /// Drops the oldest output until `size` is left, but nothing from `needed` on.
    pub(super) fn trim(&mut self, size: usize, needed: u64) {
        while self.size > size
            && let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.end() <= needed)
        {
            self.size -= cost(&chunk.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_kept_offset_reads_back_with_its_stream() {
        let mut log = Log::default();
        for (stream, text) in [(Stream::Stdout, "ab"), (Stream::Stdout, "c"), (Stream::Stderr, "de")] {
            log.push(stream, text.as_bytes());
        }
        assert_eq!(log.read(1), Some((Stream::Stdout, &b"bc"[..])));
        assert_eq!(log.read(3), Some((Stream::Stderr, &b"de"[..])));
        assert_eq!(log.read(5), None);
        log.trim(0, 4);
        assert_eq!((log.start(), log.read(2), log.read(4)), (3, None, Some((Stream::Stderr, &b"e"[..]))));
        log.trim(0, u64::MAX);
        assert_eq!((log.start(), log.end(), log.size()), (5, 5, 0));
    }

    #[test]
    fn single_bytes_on_alternating_streams_are_bounded_in_number() {
        let mut log = Log::default();
        for stream in [Stream::Stdout, Stream::Stderr].repeat(10_000) {
            log.push(stream, b"x");
            log.trim(6500, u64::MAX);
        }
        assert_eq!((log.chunks.len(), log.start()), (100, 19_900));
    }
}
