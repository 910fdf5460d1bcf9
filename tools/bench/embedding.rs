//! Whether the cost of a step follows the rows that it touches: lazy Adam on a large embedding table,
//! beside a small one. Every batch has new random ids.
//!
//! `cargo bench --bench embedding`, which needs 8 GB of memory.

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use pdc_compiler::ir::{DType, Dim, Type};
use pdc_compiler::runtime::{Session, TensorView};
use pdc_compiler::train::{Loss, Model, Optimiser, Recipe, Step};
use pdc_compiler::{Options, Source};

const TABLES: [usize; 2] = [100_000, 10_000_000];
const WIDTH: usize = 32;
const IDS: usize = 4096;
const STEPS: usize = 200;
const ROUNDS: usize = 5;
const LIMIT: f64 = 2.0;

fn session(rows: usize) -> Result<Session, Box<dyn Error>> {
    let model = Model::build(0, |net| {
        let ids = net.input("ids", Type::new(DType::I64, [Dim::named("batch")]))?;
        let vectors = net.embedding("table", ids, rows, WIDTH)?;
        net.output("vectors", vectors)
    })?;
    let step = Step::new(&model, &Recipe::new(Loss::SquaredError, Optimiser::adam(1e-3).lazy()))?;
    Ok(Source::new(step.program().clone(), &Options::default())?.compile()?.model()?.session())
}

/// The median time of a step, in milliseconds.
fn train(session: &mut Session, rows: usize) -> Result<f64, Box<dyn Error>> {
    let label = vec![1.0_f32; IDS * WIDTH];
    let label = TensorView::new(&[IDS, WIDTH], &label)?;
    let mut times = Vec::new();
    for _ in 0..STEPS {
        let ids: Vec<i64> = (0..IDS).map(|_| fastrand::i64(0..rows as i64)).collect();
        let start = Instant::now();
        session.run([("ids", TensorView::new(&[IDS], &ids)?), ("label", label)])?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok(times[STEPS / 2].as_secs_f64() * 1e3)
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut sessions = [session(TABLES[0])?, session(TABLES[1])?];
    let mut best = [f64::INFINITY; 2];
    for _ in 0..ROUNDS {
        for ((best, session), rows) in best.iter_mut().zip(&mut sessions).zip(TABLES) {
            *best = best.min(train(session, rows)?);
        }
    }
    let [small, large] = TABLES;
    let ratio = best[1] / best[0];
    println!("{small} rows {:.3} ms, {large} rows {:.3} ms: {ratio:.2} times", best[0], best[1]);
    Ok(if ratio <= LIMIT { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
