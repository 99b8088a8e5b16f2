//! Filling the decoded cache for a reader that may only read it.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::decoded::{Access, Decoded};
use crate::pack::{FrameRef, Packs};
use crate::sync::lock;

/// A reader that is further ahead than this has moved on.
const MAX_WAITING_MISSES: usize = 256;
/// How many frames are decoded for each miss: about 1 MiB. A pack holds a disk's blocks in their order.
const FRAMES_PER_MISS: usize = 16;
/// The thread ends after this long without a miss, so an idle VM costs the store neither a thread nor open files.
const LINGER: Duration = Duration::from_secs(1);

/// Decodes on one thread, so that is all the CPU time that a reader can make the store spend.
pub(super) struct Decoder {
    packs: Arc<Packs>,
    cache_dir: PathBuf,
    /// Leads to the thread, unless that has ended.
    misses: Mutex<Option<SyncSender<FrameRef>>>,
}

impl Decoder {
    pub(super) fn new(packs: Arc<Packs>, cache_dir: PathBuf) -> Self {
        Self { packs, cache_dir, misses: Mutex::default() }
    }

    /// Returns at once. The place need not be a frame's: only what matches its checksum enters the cache.
    pub(super) fn add(&self, missed: FrameRef) {
        let mut misses = lock(&self.misses);
        if let None | Some(Err(TrySendError::Disconnected(_))) =
            misses.as_ref().map(|queue| queue.try_send(missed))
        {
            let (sender, receiver) = mpsc::sync_channel(MAX_WAITING_MISSES);
            _ = sender.send(missed);
            let packs = Arc::clone(&self.packs);
            let cache = Decoded::new(&self.cache_dir, Access::Fill);
            // Without a thread, the reader goes on decoding for itself.
            _ = thread::Builder::new()
                .name("decoder".into())
                .spawn(move || decode(&packs, &cache, &receiver));
            *misses = Some(sender);
        }
    }
}

fn decode(packs: &Packs, cache: &Decoded, misses: &Receiver<FrameRef>) -> Result<(), RecvTimeoutError> {
    let mut contents = Vec::new();
    loop {
        let missed = misses.recv_timeout(LINGER)?;
        let frames = std::iter::successors(Some(missed), |&frame| packs.frame_after(frame));
        for frame in frames.take(FRAMES_PER_MISS) {
            if Decoded::can_hold(frame) && !cache.holds(frame) {
                if packs.read_into(frame, &mut contents).is_err() {
                    break;
                }
                cache.fill(frame, &contents);
            }
        }
    }
}
