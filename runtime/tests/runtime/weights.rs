//! The check of the weights, and how much of them stays resident.

use std::fs;

use pdc_runtime::{Error, Linked, LoadOptions, Model};
use tempfile::NamedTempFile;

use crate::models::{lookup, run, vector};

const PAGE: usize = 4096;

/// An artifact with so many bytes of random weights after those that it uses.
fn artifact_with(bytes: usize) -> Vec<u8> {
    let mut weights = vec![0_u8; bytes];
    fastrand::Rng::with_seed(0).fill(&mut weights);
    let mut builder = lookup();
    builder.store(&weights);
    builder.artifact()
}

fn file_with(artifact: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, artifact).unwrap();
    file
}

/// A copy that starts on a cache line, so that it is used in place.
fn leaked(artifact: &[u8]) -> &'static [u8] {
    let room = vec![0; artifact.len() + 64].leak();
    let start = room.as_ptr().align_offset(64);
    let copy = &mut room[start..][..artifact.len()];
    copy.copy_from_slice(artifact);
    copy
}

/// The record of an object file, whose models can be loaded but not run: the code is only data.
fn linked(artifact: &'static [u8]) -> &'static Linked {
    Box::leak(Box::new(Linked {
        version: Linked::VERSION,
        artifact: artifact.as_ptr(),
        artifact_bytes: artifact.len() as u64,
        code: artifact.as_ptr(),
        code_offset: 0,
    }))
}

fn is_refused(outcome: Result<impl Sized, Error>) -> bool {
    let message = "the artifact is damaged: the weights fail their checksum";
    outcome.is_err_and(|error| error.to_string() == message)
}

#[test]
fn every_way_of_loading_refuses_a_zeroed_page_unless_told_not_to_look() {
    let mut artifact = artifact_with(4 * PAGE);
    artifact[2 * PAGE..3 * PAGE].fill(0);
    let file = file_with(&artifact);
    let artifact = leaked(&artifact);
    let trusting = LoadOptions::default().with_weights_check(false);
    // SAFETY: the models are never run, and the file does not change.
    unsafe {
        assert!(is_refused(Model::load(&file)));
        assert!(is_refused(Model::from_bytes(artifact)));
        assert!(is_refused(Model::from_static(artifact)));
        assert!(is_refused(Model::from_linked(linked(artifact))));
        for model in [
            trusting.load(&file),
            trusting.load_bytes(artifact),
            trusting.load_static(artifact),
            trusting.load_linked(linked(artifact)),
        ] {
            assert!(is_refused(model.unwrap().verify_weights()));
        }
    }
}

#[test]
fn damage_is_found_in_any_piece_on_any_number_of_threads() {
    let mut artifact = artifact_with((25 << 20) + 12_345);
    let end = artifact.len();
    for threads in [1, 3] {
        // SAFETY: the models are never run.
        let load =
            |it: &[u8]| unsafe { LoadOptions::default().with_threads(threads).load_bytes(it) };
        assert_eq!(load(&artifact).unwrap().threads(), threads);
        for position in [PAGE, 2 << 20, 13 << 20, end - 1] {
            artifact[position] ^= 1;
            assert!(is_refused(load(&artifact)), "{position}");
            artifact[position] ^= 1;
        }
    }
}

#[test]
fn static_weights_that_are_no_file_survive_their_check() {
    let artifact = artifact_with(5 << 20);
    let copy = leaked(&artifact);
    // SAFETY: the kernels are this crate's own.
    let model = unsafe { Model::from_static(copy) }.unwrap();
    assert!(copy == artifact);
    assert_eq!(run(&model, &vector(&[2])), Ok(vec![30]));
}

#[cfg(target_os = "linux")]
mod residence {
    use super::*;

    const BYTES: usize = 24 << 20;

    /// How much of the one mapping of a file is resident.
    fn resident_bytes(file: &NamedTempFile) -> usize {
        let mappings = fs::read_to_string("/proc/self/smaps").unwrap();
        let (_, ours) = mappings.split_once(file.path().to_str().unwrap()).unwrap();
        let (_, rest) = ours.split_once("Rss:").unwrap();
        rest.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
    }

    #[test]
    fn the_check_leaves_the_weights_of_a_file_on_the_disk() {
        let file = file_with(&artifact_with(BYTES));
        // SAFETY: the kernels are this crate's own, and the file does not change.
        let model = unsafe { Model::load(&file) }.unwrap();
        assert!(resident_bytes(&file) < BYTES / 4, "{}", resident_bytes(&file));
        assert_eq!(run(&model, &vector(&[2])), Ok(vec![30]));
    }

    #[test]
    fn the_check_leaves_the_weights_of_an_executable_on_the_disk() {
        let file = file_with(&artifact_with(BYTES));
        // SAFETY: the file does not change. It is mapped as the constants of a program are.
        let map = unsafe { memmap2::MmapOptions::new().map_copy_read_only(file.as_file()) };
        let artifact = Box::leak(Box::new(map.unwrap()));
        // SAFETY: the kernels are this crate's own.
        let model = unsafe { Model::from_static(artifact) }.unwrap();
        assert!(resident_bytes(&file) < BYTES / 4, "{}", resident_bytes(&file));
        assert_eq!(run(&model, &vector(&[2])), Ok(vec![30]));
    }

    #[test]
    fn the_initial_value_of_a_state_is_not_resident_twice() {
        const ELEMENTS: usize = 2 << 20;
        let mut builder = crate::builder::Builder::new();
        builder.state("table", &vec![7; ELEMENTS]);
        let file = file_with(&builder.artifact());
        // SAFETY: there are no kernels, and the file does not change.
        let mut session = unsafe { Model::load(&file) }.unwrap().session();
        session.run([]).unwrap();
        let resident = resident_bytes(&file);
        assert!(resident < ELEMENTS * size_of::<i64>() / 4, "{resident}");
        session.reset();
        session.run([]).unwrap();
        assert!(session.state("table").unwrap().as_slice::<i64>().unwrap() == vec![7; ELEMENTS]);
    }
}
