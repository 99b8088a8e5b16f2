//! Small helpers for state that threads share.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::Result;

/// Locks a mutex whose contents stay valid when a holder panics, as all in this crate do.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Like [`lock`], shared.
pub(crate) fn read<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

/// Like [`lock`], exclusive.
pub(crate) fn write<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}

/// A bounded number of recently used values. It allocates nothing until it is used, and a hit takes only a
/// shared lock.
pub(crate) struct Recent<K, V> {
    entries: RwLock<Entries<K, V>>,
    capacity: usize,
}

struct Entries<K, V> {
    values: HashMap<K, Entry<V>>,
    /// The keys, with the next to be considered for eviction first.
    queue: VecDeque<K>,
}

struct Entry<V> {
    value: Arc<V>,
    /// Earns the entry another turn through the queue.
    was_used: AtomicBool,
}

impl<K: Clone + Eq + Hash, V> Recent<K, V> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { entries: RwLock::new(Entries { values: HashMap::new(), queue: VecDeque::new() }), capacity }
    }

    /// `load` runs unlocked, so a slow one holds up no other thread. A failure is not remembered.
    pub(crate) fn get_or_load(&self, key: K, load: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        if let Some(Entry { value, was_used }) = read(&self.entries).values.get(&key) {
            was_used.store(true, Ordering::Relaxed);
            return Ok(Arc::clone(value));
        }

        let value = Arc::new(load()?);
        let Entries { values, queue } = &mut *write(&self.entries);
        if values.contains_key(&key) {
            return Ok(value);
        }
        while values.len() >= self.capacity
            && let Some(oldest) = queue.pop_front()
        {
            if values.get(&oldest).is_some_and(|entry| entry.was_used.swap(false, Ordering::Relaxed)) {
                queue.push_back(oldest);
            } else {
                values.remove(&oldest);
            }
        }
        queue.push_back(key.clone());
        values.insert(key, Entry { value: Arc::clone(&value), was_used: false.into() });
        Ok(value)
    }

    pub(crate) fn contains(&self, key: &K) -> bool {
        read(&self.entries).values.contains_key(key)
    }

    /// Forgets the values that `keep` rejects. It runs unlocked, too.
    pub(crate) fn retain(&self, keep: impl Fn(&V) -> bool) {
        let all: Vec<_> = read(&self.entries)
            .values
            .iter()
            .map(|(key, entry)| (key.clone(), Arc::clone(&entry.value)))
            .collect();
        for (key, _) in all.iter().filter(|(_, value)| !keep(value)) {
            let mut entries = write(&self.entries);
            entries.values.remove(key);
            entries.queue.retain(|known| known != key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_in_use_outlasts_a_scan_and_the_capacity_holds() {
        let (recent, mut loads) = (Recent::new(4), 0);
        for key in (1..100).flat_map(|key| [0, key]) {
            let load = || {
                loads += 1;
                Ok(key)
            };
            assert_eq!(*recent.get_or_load(key, load).unwrap(), key);
        }
        assert_eq!(loads, 100);
        recent.retain(|&value| value != 0);
        let entries = read(&recent.entries);
        assert_eq!((entries.values.len(), entries.queue.len()), (3, 3));
    }
}
