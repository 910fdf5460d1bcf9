//! One copy of each distinct value, kept for the life of the process.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::hash::{BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, PoisonError};

pub(super) struct Interner<T: 'static>(
    Mutex<HashSet<&'static T, BuildHasherDefault<DefaultHasher>>>,
);

impl<T: Eq + Hash> Interner<T> {
    pub(super) const fn new() -> Self {
        Interner(Mutex::new(HashSet::with_hasher(BuildHasherDefault::new())))
    }

    pub(super) fn intern(&self, value: T) -> Interned<T> {
        let mut values = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = values.get(&value) {
            return Interned(found);
        }
        let leaked = &*Box::leak(Box::new(value));
        values.insert(leaked);
        Interned(leaked)
    }
}

/// Equal and hashed by address, but ordered by content, so that order is the same in every run.
pub(super) struct Interned<T: 'static>(&'static T);

impl<T> Interned<T> {
    pub(super) fn get(self) -> &'static T {
        self.0
    }
}

impl<T> Clone for Interned<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Interned<T> {}

impl<T> PartialEq for Interned<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl<T> Eq for Interned<T> {}

impl<T> Hash for Interned<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

impl<T: Ord> Ord for Interned<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other { Ordering::Equal } else { self.0.cmp(other.0) }
    }
}

impl<T: Ord> PartialOrd for Interned<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
