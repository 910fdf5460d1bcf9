//! Any bytes are refused or parsed as an artifact. Its code is never run.

#![no_main]

use pdc_format::{ALIGNMENT, Artifact, FORMAT_VERSION, MAGIC};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read(bytes);
    if let Some(body) = bytes.get(FIRST_MANIFEST..) {
        read(&seal(body));
    }
});

/// Where the manifest starts in an artifact with one level.
const FIRST_MANIFEST: usize = 3 * ALIGNMENT;

fn read(bytes: &[u8]) {
    if let Ok(artifact) = Artifact::parse(bytes) {
        let _ = artifact.verify_weights();
        for level in artifact.levels() {
            let _ = (level.name(), level.target(), level.manifest(), level.code());
        }
    }
}

/// An artifact with right checksums, so that mutations reach the manifest's decoder and verifier.
/// `body` starts with the manifest, and also stands in for the code and the weights.
fn seal(body: &[u8]) -> Vec<u8> {
    let sections = [(b"MANI", 0), (b"CODE", 0), (b"WGHT", u32::MAX)];
    let mut table = Vec::new();
    for (tag, level) in sections {
        table.extend(tag);
        table.extend([level, crc32fast::hash(body)].map(u32::to_le_bytes).concat());
        table.extend((body.len() as u64).to_le_bytes());
    }
    let version = 1 + body.len() as u32 % FORMAT_VERSION;
    let header = [version, sections.len() as u32, crc32fast::hash(&table)];
    let mut file = [&MAGIC[..], &header.map(u32::to_le_bytes).concat(), &table].concat();
    for _ in sections {
        file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
        file.extend(body);
    }
    file
}
