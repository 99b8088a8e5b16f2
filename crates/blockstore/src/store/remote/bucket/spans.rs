//! Choosing the ranges that fetch some frames, and the frames that are worth a bundle.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::chart::Bundle;
use crate::pack::{FrameRef, PackId};

/// Gaps are fetched too, the smallest first, until this few requests are left or they add a tenth.
const FEW_REQUESTS: usize = 16;
const GAP_DIVISOR: u64 = 10;
/// A start that takes more, beyond those that its size alone needs, gets a new bundle.
const MAX_REQUESTS: usize = 32;
const MIN_SPAN_BYTES: u64 = 4 << 20;
const MAX_SPAN_BYTES: u64 = 16 << 20;

/// One request.
pub(super) struct Span {
    pub object: PackId,
    pub range: Range<u64>,
    /// Each with its offset in the object.
    pub frames: Vec<(u64, FrameRef)>,
}

pub(super) fn bytes_of<'a>(frames: impl IntoIterator<Item = &'a FrameRef>) -> u64 {
    frames.into_iter().map(|frame| u64::from(frame.len)).sum()
}

pub(super) fn plan(frames: &BTreeSet<FrameRef>, bundle: Option<&Bundle>) -> Vec<Span> {
    let (mut bundled, mut end) = (HashMap::new(), 0);
    for (id, &frame) in bundle.iter().flat_map(|bundle| bundle.frames.iter().map(|frame| (bundle.id, frame)))
    {
        bundled.insert(frame, (id, end));
        end += u64::from(frame.len);
    }
    let source = |frame: &FrameRef| bundled.get(frame).copied().unwrap_or((frame.pack, frame.offset.into()));
    let mut placed: Vec<_> = frames.iter().map(|frame| (source(frame), *frame)).collect();
    placed.sort_unstable();

    let gap = |after: usize| {
        let (((object, offset), frame), ((next, start), _)) = (placed[after - 1], placed[after]);
        (object == next).then(|| start.saturating_sub(offset + u64::from(frame.len)))
    };
    let mut gaps: Vec<_> = (1..placed.len()).filter_map(|after| Some((gap(after)?, after))).collect();
    gaps.sort_unstable();
    let total = bytes_of(frames);
    let (mut is_joined, mut spare, mut requests) =
        (vec![false; placed.len()], total / GAP_DIVISOR, placed.len());
    for (gap, after) in gaps {
        if gap > spare || gap > 0 && requests <= FEW_REQUESTS {
            break;
        }
        (is_joined[after], spare, requests) = (true, spare - gap, requests - 1);
    }

    let (mut spans, longest) = (Vec::<Span>::new(), longest_span(total));
    for (((object, offset), frame), is_joined) in placed.into_iter().zip(is_joined) {
        let end = offset + u64::from(frame.len);
        match spans.last_mut().filter(|last| is_joined && end - last.range.start <= longest) {
            Some(last) => {
                last.range.end = last.range.end.max(end);
                last.frames.push((offset, frame));
            }
            None => spans.push(Span { object, range: offset..end, frames: vec![(offset, frame)] }),
        }
    }
    spans
}

fn longest_span(total: u64) -> u64 {
    (total / 8).clamp(MIN_SPAN_BYTES, MAX_SPAN_BYTES)
}

pub(super) fn is_quick(frames: &BTreeSet<FrameRef>, bundle: Option<&Bundle>) -> bool {
    plan(frames, bundle).len() as u64 <= MAX_REQUESTS as u64 + bytes_of(frames) / MAX_SPAN_BYTES
}

/// Those that do not lie in long stretches already.
pub(super) fn scattered(frames: &BTreeSet<FrameRef>) -> Vec<FrameRef> {
    let (all, long) = (Vec::from_iter(frames.iter().copied()), longest_span(bytes_of(frames)) / 2);
    let stretches =
        all.chunk_by(|left, right| left.pack == right.pack && left.offset + left.len == right.offset);
    stretches.filter(|stretch| bytes_of(*stretch) < long).flatten().copied().collect()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// One frame in `odds`, out of ten packs of 2,000.
    fn some_frames(seed: u64, odds: u32) -> BTreeSet<FrameRef> {
        let mut random = StdRng::seed_from_u64(seed);
        let all = (0..20_000).map(|index| FrameRef {
            pack: PackId((index / 2000).into()),
            offset: index % 2000 * 20_000,
            len: 20_000,
        });
        all.filter(|_| random.random_ratio(1, odds)).collect()
    }

    #[test]
    fn a_plan_fetches_each_frame_once_with_at_most_a_tenth_more_and_a_bundle_makes_it_quick() {
        for (seed, odds) in [(1, 1), (2, 2), (3, 10), (4, 100)] {
            let frames = some_frames(seed, odds);
            let bundle = Bundle { id: PackId(99), frames: scattered(&frames) };
            for spans in [plan(&frames, None), plan(&frames, Some(&bundle))] {
                let fetched: u64 = spans.iter().map(|span| span.range.end - span.range.start).sum();
                assert!(fetched * 10 <= bytes_of(&frames) * 11, "{seed}");
                let mut planned: Vec<_> =
                    spans.iter().flat_map(|span| &span.frames).map(|(_, frame)| frame).collect();
                planned.sort();
                assert!(planned.into_iter().eq(&frames), "{seed}");
            }
            assert_eq!(is_quick(&frames, None), odds == 1, "{seed}");
            assert!(is_quick(&frames, Some(&bundle)), "{seed}");
        }
    }
}
