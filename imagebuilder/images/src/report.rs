//! Where long work says what it is doing: to whoever asked for it, and to the build log.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rewarm_types::image::Progress;

use crate::logs::LiveLog;
use crate::secrets::Secrets;

/// The guest decides how much is printed, so a log stops growing here.
const MAX_LOG_BYTES: usize = 64 * 1024 * 1024;
const TAIL_BYTES: usize = 4096;

/// Passes [`Progress`] on, and keeps the end of the current step's output for error messages.
#[derive(Clone)]
pub struct Reporter {
    listener: Arc<dyn Fn(Progress) + Send + Sync>,
    record: Arc<Mutex<Record>>,
    /// How many builds the work is making or waiting for.
    builds: Arc<AtomicUsize>,
}

/// Counts as a build while it lives.
pub(crate) struct Building(Arc<AtomicUsize>);

impl Drop for Building {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

#[derive(Default)]
struct Record {
    log: Option<LiveLog>,
    log_bytes: usize,
    tail: Vec<u8>,
    secrets: Option<Secrets>,
    /// Output that may be the start of a secret.
    pending: Vec<u8>,
}

impl Reporter {
    /// `listener` must not block.
    pub fn new(listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { listener: Arc::new(listener), record: Arc::default(), builds: Arc::default() }
    }

    /// Whether the work is making a build or waiting for one. Such work can be dropped, and asked for again.
    pub fn is_building(&self) -> bool {
        self.builds.load(Ordering::SeqCst) > 0
    }

    pub(crate) fn building(&self) -> Building {
        self.builds.fetch_add(1, Ordering::SeqCst);
        Building(Arc::clone(&self.builds))
    }

    /// A reporter whose steps and notes name their subject, for work beside other work.
    pub fn about(&self, subject: &impl std::fmt::Display) -> Self {
        let listener = Arc::clone(&self.listener);
        let subject = subject.to_string();
        let named = Self::new(move |progress| {
            listener(match progress {
                Progress::Step(text) => Progress::Step(format!("{subject}: {text}")),
                Progress::Note(text) => Progress::Note(format!("{subject}: {text}")),
                output => output,
            });
        });
        Self { builds: Arc::clone(&self.builds), ..named }
    }

    /// A reporter that also writes to `log`.
    pub(crate) fn logging_to(&self, log: LiveLog) -> Self {
        let record = Record { log: Some(log), ..Record::default() };
        Self { record: Arc::new(Mutex::new(record)), ..self.clone() }
    }

    /// Keeps `secrets` out of all output from now on.
    pub(crate) fn redact(&self, secrets: Secrets) {
        self.record().secrets = Some(secrets).filter(|all| !all.is_empty());
    }

    /// Says what is being done now.
    pub fn step(&self, text: impl Into<String>) {
        let text = text.into();
        self.flush();
        self.record().tail.clear();
        self.log(&format!("==> {text}"));
        (self.listener)(Progress::Step(text));
    }

    pub(crate) fn output(&self, bytes: &[u8]) {
        let mut guard = self.record();
        let Record { secrets: Some(secrets), pending, .. } = &mut *guard else {
            return self.show(&mut guard, bytes);
        };
        pending.extend_from_slice(bytes);
        let redacted = secrets.redact_so_far(pending);
        self.show(&mut guard, &redacted);
    }

    fn flush(&self) {
        let mut record = self.record();
        let pending = std::mem::take(&mut record.pending);
        if let Some(redacted) = record.secrets.as_ref().map(|secrets| secrets.redact(&pending)) {
            self.show(&mut record, &redacted);
        }
    }

    fn show(&self, record: &mut Record, bytes: &[u8]) {
        record.log_bytes += bytes.len();
        if let (true, Some(log)) = (record.log_bytes <= MAX_LOG_BYTES, &record.log) {
            log.append(bytes);
        }
        keep_tail(&mut record.tail, bytes);
        (self.listener)(Progress::Output(String::from_utf8_lossy(bytes).into_owned()));
    }

    /// Tells the user something.
    pub fn note(&self, text: impl Into<String>) {
        let text = text.into();
        self.log(&format!("note: {text}"));
        (self.listener)(Progress::Note(text));
    }

    /// Adds a line to the log alone.
    pub(crate) fn log(&self, line: &str) {
        if let Some(log) = &self.record().log {
            log.append(format!("{line}\n").as_bytes());
        }
    }

    pub(crate) fn tail(&self) -> String {
        self.flush();
        String::from_utf8_lossy(&self.record().tail).into_owned()
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn keep_tail(tail: &mut Vec<u8>, bytes: &[u8]) {
    tail.extend_from_slice(bytes);
    tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
}
