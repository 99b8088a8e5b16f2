//! The threads that wait for the disk. Each starts when it is first needed, so a restore starts none.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use rewarm_blockstore::Overlay;
use rustix::event::{EventfdFlags, eventfd};

use super::deferred::Work;
use crate::engine::end;

const MAX_THREADS: usize = 4;

/// Names one piece of work. No number is used twice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

/// A read's data, or nothing for a flush.
type Outcome = rewarm_blockstore::Result<Vec<u8>>;

pub(super) struct Workers {
    shared: Arc<Shared>,
    waiting: Sender<(Ticket, Work)>,
    threads: usize,
    tickets: u64,
    unfinished: usize,
}

struct Shared {
    overlay: Arc<Overlay>,
    waiting: Mutex<Receiver<(Ticket, Work)>>,
    results: Mutex<Vec<(Ticket, Outcome)>>,
    /// Readable while there are results.
    signal: Arc<OwnedFd>,
}

impl Workers {
    pub(super) fn new(overlay: Arc<Overlay>) -> io::Result<Self> {
        let signal = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (waiting, taken) = mpsc::channel();
        let shared =
            Arc::new(Shared { overlay, waiting: Mutex::new(taken), results: Mutex::default(), signal });
        Ok(Self { shared, waiting, threads: 0, tickets: 0, unfinished: 0 })
    }

    pub(super) fn signal(&self) -> Arc<OwnedFd> {
        Arc::clone(&self.shared.signal)
    }

    /// How much work was added whose result has not been taken.
    pub(super) fn unfinished(&self) -> usize {
        self.unfinished
    }

    pub(super) fn add(&mut self, work: Work) -> Ticket {
        self.tickets += 1;
        self.unfinished += 1;
        let ticket = Ticket(self.tickets);
        self.waiting.send((ticket, work)).expect("the receiver lives as long as this");
        if self.threads < self.unfinished.min(MAX_THREADS) {
            let shared = Arc::clone(&self.shared);
            match thread::Builder::new().name("disk-worker".to_owned()).spawn(move || shared.work()) {
                Ok(_) => self.threads += 1,
                Err(error) if self.threads == 0 => {
                    end(format_args!("starting a worker for the disk: {error}"))
                }
                Err(_) => {}
            }
        }
        ticket
    }

    pub(super) fn take_results(&mut self) -> Vec<(Ticket, Outcome)> {
        if self.unfinished == 0 {
            return Vec::new();
        }
        // The signal is cleared first, so a result that comes meanwhile raises it again.
        _ = rustix::io::read(&self.shared.signal, &mut [0; 8]);
        let results =
            std::mem::take(&mut *self.shared.results.lock().unwrap_or_else(PoisonError::into_inner));
        self.unfinished -= results.len();
        results
    }
}

impl Shared {
    fn work(&self) {
        while let Some((ticket, work)) = self.next() {
            let outcome = match work {
                Work::Read(ref bytes) => {
                    let mut data =
                        vec![0; usize::try_from(work.data_bytes()).expect("a deferred read is short")];
                    self.overlay.read_at(&mut data, bytes.start).map(|()| data)
                }
                Work::Flush => self.overlay.flush().map(|()| Vec::new()),
            };
            self.results.lock().unwrap_or_else(PoisonError::into_inner).push((ticket, outcome));
            // Only a full counter makes this fail, and that is readable too.
            _ = rustix::io::write(&self.signal, &1_u64.to_ne_bytes());
        }
    }

    fn next(&self) -> Option<(Ticket, Work)> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner).recv().ok()
    }
}
