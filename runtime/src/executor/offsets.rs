//! Checks the offsets of ragged inputs, before any kernel relies on them.

use pdc_format::ragged::{Entries, check_offsets};

use super::Executor;
use crate::Error;
use crate::loaded::LoadedLevel;

impl Executor {
    pub(super) fn check_offsets(&mut self, loaded: &LoadedLevel) -> Result<(), Error> {
        for (input, levels) in loaded.inputs.levels.iter().enumerate() {
            let mut entries = Entries::Rows(self.bindings.rows(input));
            for &level in levels.iter().rev() {
                let (location, bytes) = self.bindings.get(level);
                let mut copy = Vec::<i64>::new();
                // SAFETY: the input was bound for this run.
                let offsets = match unsafe { location.on_host(loaded, bytes) } {
                    Ok([]) => &[],
                    Ok(bytes) => bytemuck::cast_slice(bytes),
                    Err(address) => {
                        copy.resize(bytes / size_of::<i64>(), 0);
                        let device = &mut self.memory.device;
                        // SAFETY: both ranges have that many bytes, and `copy` outlasts the wait.
                        unsafe { device.download(address, copy.as_mut_ptr().cast(), bytes) }?;
                        self.wait()?;
                        &copy[..]
                    }
                };
                let name = || loaded.inputs.entries[level].name.clone();
                entries = check_offsets(offsets, entries)
                    .map_err(|cause| Error::Offsets { name: name(), cause })?;
            }
        }
        Ok(())
    }
}
