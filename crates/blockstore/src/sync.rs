//! Small helpers for state that threads share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Result;

/// Locks a mutex whose contents stay valid when a holder panics, as all in this crate do.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The few most recently used values, newest last. It allocates nothing until it is used.
pub(crate) struct Recent<K, V> {
    entries: Mutex<Vec<(K, Arc<V>)>>,
    capacity: usize,
}

impl<K: PartialEq, V> Recent<K, V> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { entries: Mutex::default(), capacity }
    }

    /// `load` runs unlocked, so a slow one holds up no other thread. A failure is not remembered.
    pub(crate) fn get_or_load(&self, key: K, load: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let mut entries = lock(&self.entries);
        if let Some(position) = entries.iter().rposition(|(known, _)| *known == key) {
            let value = Arc::clone(&entries[position].1);
            entries[position..].rotate_left(1);
            return Ok(value);
        }
        drop(entries);

        let value = Arc::new(load()?);
        let mut entries = lock(&self.entries);
        entries.retain(|(known, _)| *known != key);
        if entries.len() == self.capacity {
            entries.remove(0);
        }
        entries.push((key, Arc::clone(&value)));
        Ok(value)
    }
}
