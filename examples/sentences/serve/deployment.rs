//! The artifact in use, which can be swapped at any time.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pdc_runtime::ThreadPool;
use pdc_sentences::{Encoder, Error};

/// An artifact, numbered from 1 in the order of loading.
pub struct Release {
    pub generation: u64,
    pub encoder: Encoder,
}

pub struct Deployment {
    /// Locked for a whole reload, so that an older file never replaces a newer one.
    artifact: Mutex<PathBuf>,
    /// Shared, so that the old and the new model do not compete for the cores.
    pool: ThreadPool,
    current: Mutex<Arc<Release>>,
}

impl Deployment {
    /// # Safety
    ///
    /// Every file that will be at this path must be trusted, and be put there by a rename.
    pub unsafe fn new(artifact: PathBuf, pool: ThreadPool) -> Result<Deployment, Error> {
        // SAFETY: the caller vouches for the file.
        let encoder = unsafe { Encoder::load(&artifact, &pool) }?;
        let current = Arc::new(Release { generation: 1, encoder }).into();
        Ok(Deployment { artifact: artifact.into(), pool, current })
    }

    /// A batch holds this until it ends, and the last holder of an old one unloads it.
    pub fn current(&self) -> Arc<Release> {
        self.current.lock().unwrap().clone()
    }

    /// Loads the file again, and returns its generation. On an error the old one stays in use.
    pub fn reload(&self) -> Result<u64, Error> {
        let artifact = self.artifact.lock().unwrap();
        // SAFETY: the caller of `new` vouched for every file at this path.
        let encoder = unsafe { Encoder::load(&artifact, &self.pool) }?;
        let generation = self.current().generation + 1;
        *self.current.lock().unwrap() = Arc::new(Release { generation, encoder });
        Ok(generation)
    }
}
