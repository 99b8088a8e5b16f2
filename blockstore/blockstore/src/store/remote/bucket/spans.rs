//! Choosing the ranges that fetch some frames, and the frames that are worth a bundle.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::chart::Bundle;
use crate::format::narrow;
use crate::pack::{FrameRef, PackId};

/// Gaps are fetched too, the smallest first, until this few requests are left or they add a fifth.
const FEW_REQUESTS: usize = 16;
const GAP_DIVISOR: u64 = 5;
/// A start that takes more gets a new bundle, unless its size alone needs half of them.
const MAX_REQUESTS: usize = 44;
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

/// A frame comes from the last bundle that has it, or else from its pack.
pub(super) fn plan(frames: &BTreeSet<FrameRef>, bundles: &[Bundle]) -> Vec<Span> {
    let mut bundled = HashMap::new();
    for bundle in bundles {
        let mut end = 0;
        for &frame in &bundle.frames {
            bundled.insert(frame, (bundle.id, end));
            end += u64::from(frame.len);
        }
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

    let (mut spans, longest) = (Vec::<Span>::new(), (total / 8).clamp(MIN_SPAN_BYTES, MAX_SPAN_BYTES));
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

/// Those of `earlier` that `frames` still come from and, if that takes too many requests, a bundle named `id` with the
/// smallest of them. So each generation copies little, as the levels of a log-structured tree do.
pub(super) fn bundles(frames: &BTreeSet<FrameRef>, earlier: &[Bundle], id: PackId) -> Vec<Bundle> {
    let limit = MAX_REQUESTS.max(narrow(2 * bytes_of(frames) / MAX_SPAN_BYTES));
    let mut smallest = plan(frames, earlier);
    smallest.sort_by_cached_key(|span| bytes_of(span.frames.iter().map(|(_, frame)| frame)));
    let mut count = smallest.len().saturating_sub(limit);
    loop {
        let copied: BTreeSet<_> =
            smallest[..count].iter().flat_map(|span| &span.frames).map(|(_, frame)| *frame).collect();
        let mut bundles = [earlier, &[Bundle { id, frames: Vec::from_iter(copied) }]].concat();
        let spans = plan(frames, &bundles);
        if spans.len() <= limit || count == smallest.len() {
            bundles.retain(|bundle| spans.iter().any(|span| span.object == bundle.id));
            return bundles;
        }
        count = smallest.len().min(count + 1 + count / 16);
    }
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
    fn a_plan_fetches_each_frame_once_with_at_most_a_fifth_more_and_a_bundle_makes_it_quick() {
        for (seed, odds) in [(1, 1), (2, 2), (3, 10), (4, 100)] {
            let frames = some_frames(seed, odds);
            let made = bundles(&frames, &[], PackId(99));
            for spans in [plan(&frames, &[]), plan(&frames, &made)] {
                let fetched: u64 = spans.iter().map(|span| span.range.end - span.range.start).sum();
                assert!(fetched * 5 <= bytes_of(&frames) * 6, "{seed}");
                let mut planned: Vec<_> =
                    spans.iter().flat_map(|span| &span.frames).map(|(_, frame)| frame).collect();
                planned.sort();
                assert!(planned.into_iter().eq(&frames), "{seed}");
            }
            assert_eq!(made.is_empty(), odds == 1, "{seed}");
            assert!(plan(&frames, &made).len() as u64 <= 44.max(bytes_of(&frames) >> 23), "{seed}");
        }
    }

    #[test]
    fn a_later_generation_keeps_the_bundle_and_copies_little() {
        let mut frames = some_frames(5, 10);
        let first = bundles(&frames, &[], PackId(99));
        frames.extend((100..150).map(|pack| FrameRef { pack: PackId(pack), offset: 0, len: 1000 }));
        let second = bundles(&frames, &first, PackId(98));
        assert_eq!(second.iter().map(|bundle| bundle.id).collect::<Vec<_>>(), [PackId(99), PackId(98)]);
        assert!(bytes_of(&second[1].frames) * 100 < bytes_of(&first[0].frames));
        assert!(bundles(&BTreeSet::new(), &second, PackId(97)).is_empty());
    }
}
