//! A WebM of what the browser showed. A lossy WebP is one VP8 key frame, so no encoder is needed.

use std::time::Duration;

/// The size of a page, and so of its video.
pub(super) const WIDTH: u16 = 1280;
pub(super) const HEIGHT: u16 = 800;

/// Gitea and GitHub both take a file of this size. Later frames are left out.
const MAX_BYTES: usize = 10 << 20;

#[derive(Default)]
pub(super) struct Video {
    clusters: Vec<u8>,
    last_frame: Vec<u8>,
    length_ms: u32,
}

impl Video {
    pub(super) fn add(&mut self, webp: &[u8], duration: Duration) {
        let Some(frame) = key_frame(webp).filter(|frame| self.clusters.len() + 2 * frame.len() < MAX_BYTES)
        else {
            return;
        };
        if frame != self.last_frame {
            self.clusters.extend(cluster(self.length_ms, frame));
            frame.clone_into(&mut self.last_frame);
        }
        self.length_ms = self.length_ms.saturating_add(duration.as_millis().try_into().unwrap_or(u32::MAX));
    }

    /// `None` if it has no frame.
    pub(super) fn encode(&self) -> Option<Vec<u8>> {
        let header =
            element(0x1a45_dfa3, &[element(0x4282, b"webm"), number(0x4287, 2), number(0x4285, 2)].concat());
        let duration = element(0x4489, &f64::from(self.length_ms).to_be_bytes());
        let info =
            [number(0x2a_d7b1, 1_000_000), duration, element(0x4d80, b"rewarm"), element(0x5741, b"rewarm")];
        let size = element(0xe0, &[number(0xb0, WIDTH.into()), number(0xba, HEIGHT.into())].concat());
        let track = [number(0xd7, 1), number(0x73c5, 1), number(0x83, 1), element(0x86, b"V_VP8"), size];
        let segment = [
            element(0x1549_a966, &info.concat()),
            element(0x1654_ae6b, &element(0xae, &track.concat())),
            self.clusters.clone(),
            // Players end at the last frame's start.
            cluster(self.length_ms, &self.last_frame),
        ];
        (!self.clusters.is_empty()).then(|| [header, element(0x1853_8067, &segment.concat())].concat())
    }
}

/// The `VP8 ` chunk of a RIFF file.
fn key_frame(webp: &[u8]) -> Option<&[u8]> {
    let mut rest = webp.get(12..)?;
    loop {
        let (name, after) = rest.split_first_chunk::<4>()?;
        let (size, after) = after.split_first_chunk()?;
        let size = u32::from_le_bytes(*size) as usize;
        if name == b"VP8 " {
            return after.get(..size);
        }
        rest = after.get(size.next_multiple_of(2)..)?;
    }
}

/// A time, and one block of track 1 that is a key frame at that time.
fn cluster(time_ms: u32, frame: &[u8]) -> Vec<u8> {
    element(
        0x1f43_b675,
        &[number(0xe7, time_ms), element(0xa3, &[&[0x81, 0, 0, 0x80], frame].concat())].concat(),
    )
}

/// An EBML element: its id, its size in eight bytes, and its content.
fn element(id: u32, content: &[u8]) -> Vec<u8> {
    let size = content.len() as u64 | 1 << 56;
    [&id.to_be_bytes()[id.leading_zeros() as usize / 8..], &size.to_be_bytes(), content].concat()
}

fn number(id: u32, value: u32) -> Vec<u8> {
    element(id, &value.to_be_bytes())
}
