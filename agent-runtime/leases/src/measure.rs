//! What the runtime tells an observer of its own speed.

use std::time::{Duration, Instant};

use crate::Runtime;

/// One observation.
#[derive(Clone, Copy, Debug)]
pub enum Measure {
    /// How long a phase of getting a VM took: `find`, which includes any build, `queue`, `restore`, `sync` or `wake`.
    Phase(&'static str, Duration),
    /// A lease of an image, and whether the pool had a VM for it.
    Pool {
        /// Whether it had.
        hit: bool,
    },
}

pub(crate) type Observer = Box<dyn Fn(Measure) + Send + Sync>;

impl Runtime {
    /// Has `observer` told from now on. Only the first counts.
    pub fn observe(&self, observer: impl Fn(Measure) + Send + Sync + 'static) {
        _ = self.observer.set(Box::new(observer));
    }

    pub(crate) fn note(&self, measure: Measure) {
        self.observer.get().inspect(|observer| observer(measure));
    }

    pub(crate) async fn timed<T, E>(
        &self,
        phase: &'static str,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let started = Instant::now();
        work.await.inspect(|_| self.note(Measure::Phase(phase, started.elapsed())))
    }
}
