//! Any bytes are refused or parsed as an artifact. Its code is never run.

#![no_main]

use pdc_format::{ALIGNMENT, Artifact, FORMAT_VERSION, MAGIC};

const HEADER_BYTES: usize = 44;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read(bytes);
    if let Some(body) = bytes.get(HEADER_BYTES..) {
        read(&seal(body));
    }
});

fn read(bytes: &[u8]) {
    if let Ok(artifact) = Artifact::parse(bytes) {
        let _ = artifact.verify_weights();
    }
}

/// An artifact with a right header, so that mutations reach the manifest's decoder and verifier.
/// `body` starts with the manifest, and also stands in for the code and the weights.
fn seal(body: &[u8]) -> Vec<u8> {
    let checked = body.repeat(2);
    let mut file = MAGIC.to_vec();
    file.extend(FORMAT_VERSION.to_le_bytes());
    file.extend(crc32fast::hash(&checked).to_le_bytes());
    file.extend(crc32fast::hash(body).to_le_bytes());
    file.extend((body.len() as u64).to_le_bytes().repeat(3));
    file.extend(checked);
    file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
    file.extend(body);
    file
}
