//! Any ProgramDesc or PIR, with any weights, is refused, or imports as a program that verifies and
//! survives the passes.

#![no_main]

mod desc;
mod pir;
#[allow(dead_code)]
#[path = "../../../../frontends/src/paddle/proto.rs"]
mod proto;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use pdc_frontends::paddle::{self, Options};
use prost::Message;

const SEPARATOR: &[u8] = b"<weights>";

/// The program, and the weights.
fn split(input: &[u8]) -> (&[u8], &[u8]) {
    match input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        Some(at) => (&input[..at], &input[at + SEPARATOR.len()..]),
        None => (input, &[]),
    }
}

fuzz_target!(|input: &[u8]| {
    let (program, weights) = split(input);
    if let Ok(program) = paddle::from_bytes(program.to_vec(), weights.to_vec(), &Options::default())
    {
        pdc_ir::verify(&program).unwrap_or_else(|error| panic!("{error}"));
        pdc_fuzz::run_passes(program);
    }
});

fn mutated(program: &[u8], rng: &mut fastrand::Rng) -> Option<Vec<u8>> {
    if let Ok(mut json) = serde_json::from_slice::<serde_json::Value>(program) {
        pir::mutate(json.get_mut("program")?, rng)?;
        return Some(json.to_string().into());
    }
    let mut decoded = proto::ProgramDesc::decode(program).ok()?;
    desc::mutate(&mut decoded, rng)?;
    Some(decoded.encode_to_vec())
}

// Changed bytes seldom decode, so most mutations are made to the decoded program.
fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    let (program, weights) = split(&buffer[..size]);
    let attempts = if rng.u8(..8) == 0 { 0 } else { 4 };
    let changed = (0..attempts).find_map(|_| mutated(program, &mut rng));
    match changed.map(|program| [&program, SEPARATOR, weights].concat()) {
        Some(input) if input.len() <= max_size => {
            buffer[..input.len()].copy_from_slice(&input);
            input.len()
        }
        _ => fuzzer_mutate(buffer, size, max_size),
    }
});
