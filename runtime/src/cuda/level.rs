//! Which level of an artifact suits a GPU, and which of that level's images.

use pdc_format::{CudaImage, ImageKind, Manifest, Target};

use super::CudaError;
use super::context::Hardware;
use crate::Error;
use crate::loaded::LoadedLevel;

/// The best level for a GPU of the artifact that `loaded` is a level of.
pub(super) fn choose(loaded: &LoadedLevel, hardware: &Hardware) -> Result<LoadedLevel, Error> {
    let check = |manifest: &Manifest| Ok(image(manifest, hardware).map(drop)?);
    // SAFETY: whoever loaded the artifact vouched for all its levels.
    let mut chosen = unsafe { LoadedLevel::new(loaded.image.clone(), &check) };
    // The refusal is the last level's, which names only its own images.
    if let Err(Error::Cuda(CudaError::OtherArchitecture { artifact, .. })) = &mut chosen {
        *artifact = image_names(loaded.levels.iter().flat_map(|level| &level.target));
    }
    chosen
}

/// The closest cubin that the GPU and its driver can run, or else the closest PTX. A level that has
/// no kernel needs neither.
pub(super) fn image<'a>(
    manifest: &'a Manifest,
    hardware: &Hardware,
) -> Result<Option<&'a CudaImage>, CudaError> {
    let Hardware { architecture: gpu, driver, shared_bytes: limit, .. } = *hardware;
    let Target::Cuda(images) = &manifest.target else { return Err(CudaError::CpuArtifact) };
    let Some(greediest) = manifest.kernels.iter().max_by_key(|kernel| kernel.shared_bytes) else {
        return Ok(None);
    };
    let suitable = || images.iter().filter(|image| image.runs_on(gpu));
    let Some(oldest_driver) = suitable().map(CudaImage::oldest_driver).min() else {
        return Err(CudaError::OtherArchitecture {
            artifact: image_names([&manifest.target]),
            gpu,
        });
    };
    let needed = greediest.shared_bytes as usize;
    if needed > limit {
        return Err(CudaError::SharedMemory { kernel: greediest.name.clone(), needed, limit, gpu });
    }
    let loadable = suitable().filter(|image| image.oldest_driver() <= driver);
    let best = loadable.max_by_key(|image| (image.kind == ImageKind::Cubin, image.architecture));
    best.map(Some).ok_or(CudaError::OldDriver { found: driver, needed: oldest_driver })
}

fn image_names<'a>(targets: impl IntoIterator<Item = &'a Target>) -> String {
    let images = targets.into_iter().flat_map(|target| match target {
        Target::Cuda(images) => &images[..],
        _ => &[],
    });
    Vec::from_iter(images.map(CudaImage::to_string)).join(", ")
}
