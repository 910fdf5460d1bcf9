//! Which GPU a model runs on, and when its code and weights are copied there.

use std::sync::{Arc, Mutex, OnceLock};

use super::context::{Context, Hardware};
use super::driver;
use super::gpu::Gpu;
use super::module::Module;
use super::queue::Queue;
use crate::Error;
use crate::loaded::LoadedLevel;
use crate::locks::lock;
use crate::pool::Pool;

/// The GPU that a model runs on, and its copy there, which the first run makes if need be.
#[derive(Default)]
pub(crate) struct Placement {
    pub(super) index: usize,
    module: OnceLock<Arc<Module>>,
    /// Held while the copy is made, so that sessions that start together make only one.
    loading: Mutex<()>,
}

impl Placement {
    /// Copies the best level for `gpu`, of the artifact that `loaded` is a level of, to it now.
    pub fn on(gpu: &Gpu, loaded: &LoadedLevel) -> Result<Placement, Error> {
        let module = Arc::new(Module::load(loaded, &gpu.context)?);
        Ok(Placement { index: gpu.index(), module: module.into(), loading: Mutex::new(()) })
    }

    /// The level of the artifact that is on the GPU, if one is yet.
    pub fn loaded(&self) -> Option<&Arc<LoadedLevel>> {
        self.module.get().map(|module| &module.loaded)
    }

    /// A queue for the best level, on this GPU, of the artifact that `loaded` is a level of.
    pub fn queue(&self, loaded: &LoadedLevel, pool: &Arc<Pool>) -> Result<Queue, Error> {
        // The child of a fork may have inherited it locked.
        driver::check_process()?;
        let loading = lock(&self.loading);
        let module = match self.module.get() {
            Some(module) => module,
            None => {
                let context = Arc::new(Context::retain(Hardware::find(self.index)?)?);
                let module = Arc::new(Module::load(loaded, &context)?);
                self.module.get_or_init(|| module)
            }
        };
        drop(loading);
        Queue::new(module.clone(), pool)
    }
}
