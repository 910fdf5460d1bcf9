//! Any bytes are refused, or import as a program that verifies and survives the passes.

#![no_main]

mod mutate;
#[allow(dead_code)]
#[path = "../../../../frontends/src/onnx/proto.rs"]
mod proto;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use pdc_frontends::onnx::{self, Bytes, Options};
use prost::Message;

fuzz_target!(|bytes: &[u8]| {
    let external_data = |_: &str| Ok(Bytes::from_static(&[1; 256]));
    let Ok(program) = onnx::from_bytes(bytes.to_vec(), external_data, &Options::default()) else {
        return;
    };
    pdc_ir::verify(&program).unwrap_or_else(|error| panic!("{error}"));
    pdc_fuzz::run_passes(program);
});

// Changed bytes seldom decode, so most mutations are made to the decoded model.
fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    if rng.u8(..8) > 0
        && let Ok(mut model) = proto::ModelProto::decode(&buffer[..size])
    {
        mutate::model(&mut model, &mut rng);
        let encoded = model.encode_to_vec();
        if encoded.len() <= max_size {
            buffer[..encoded.len()].copy_from_slice(&encoded);
            return encoded.len();
        }
    }
    fuzzer_mutate(buffer, size, max_size)
});
