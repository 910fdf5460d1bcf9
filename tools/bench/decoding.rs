//! What changing sizes cost: decodes with a key/value cache that grows on every run, beside as
//! many runs at the mean size.
//!
//! `cargo bench --bench decoding -- MODEL.pdc`, for a model that takes `input_ids` and caches of
//! shape `[1, heads, length, width]`.

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use pdc_runtime::{Model, Session, Size, TensorView};

const STEPS: usize = 255;
const ROUNDS: usize = 5;
const LIMIT: f64 = 1.05;

/// Milliseconds for one token at each of the cache's `lengths`.
fn decode(model: &Model, session: &mut Session, lengths: &[usize]) -> Result<f64, Box<dyn Error>> {
    let caches = || model.inputs().iter().filter(|input| input.name != "input_ids");
    let shape_at = |length: usize| -> Vec<usize> {
        let axes = caches().next().into_iter().flat_map(|cache| &cache.shape);
        axes.map(|axis| if let Size::Fixed(size) = axis { *size } else { length }).collect()
    };
    let past = vec![0.1_f32; shape_at(STEPS).iter().product()];

    let start = Instant::now();
    for &length in lengths {
        let shape = shape_at(length);
        let view = TensorView::new(&shape, &past[..shape.iter().product()])?;
        let token = ("input_ids", TensorView::new(&[1, 1], &[42_i64])?);
        session.run(caches().map(|cache| (cache.name.as_str(), view)).chain([token]))?;
    }
    Ok(start.elapsed().as_secs_f64() * 1e3 / lengths.len() as f64)
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let path = std::env::args().skip(1).find(|word| word != "--bench").ok_or("name an artifact")?;
    // SAFETY: whoever runs the benchmark compiled the artifact.
    let model = unsafe { Model::load(path) }?;
    let growing: Vec<usize> = (1..=STEPS).collect();
    let steady = vec![STEPS.div_ceil(2); STEPS];

    let mut best = [f64::INFINITY; 2];
    for _ in 0..ROUNDS {
        for (best, lengths) in best.iter_mut().zip([&growing, &steady]) {
            // A new session, so that growing its memory counts.
            *best = best.min(decode(&model, &mut model.session(), lengths)?);
        }
    }
    let ratio = best[0] / best[1];
    println!("growing {:.2} ms, mean size {:.2} ms a token: {ratio:.3} times", best[0], best[1]);
    Ok(if ratio <= LIMIT { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
