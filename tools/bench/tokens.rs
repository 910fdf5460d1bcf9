//! pdc's side of `generation.py`: gives a decoder some tokens one by one, and prints what each step
//! did as JSON.
//!
//! `cargo bench --bench tokens -- MODEL.pdc THREADS TOKEN...`, for a model that keeps its cache.

use std::error::Error;
use std::time::Instant;

use pdc_runtime::{Model, Session, TensorView};
use serde_json::json;

/// The address and the length of each state's bytes.
fn buffers(model: &Model, session: &Session) -> Result<Vec<(usize, usize)>, pdc_runtime::Error> {
    let extent = |view: TensorView| (view.as_bytes().as_ptr().addr(), view.as_bytes().len());
    model.states().iter().map(|state| session.state(&state.name).map(extent)).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [path, threads, tokens @ ..] = &words[..] else {
        return Err("name an artifact, a number of threads and the tokens".into());
    };
    // SAFETY: whoever runs the benchmark compiled the artifact.
    let model = unsafe { Model::load(path) }?.with_threads(threads.parse()?);
    let mut session = model.session();

    let mut times = Vec::new();
    let mut tops = Vec::new();
    let mut moves = Vec::new();
    for token in tokens {
        let ids = [token.parse::<i64>()?];
        let before = buffers(&model, &session)?;
        let start = Instant::now();
        let outputs = session.run([("input_ids", TensorView::new(&[1, 1], &ids)?)])?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
        let logits = outputs.get::<f32>("logits")?;
        tops.push((0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])));
        let after = buffers(&model, &session)?;
        moves.push(before.iter().zip(&after).any(|(before, after)| before.0 != after.0));
    }

    let memory = session.profile([("input_ids", TensorView::new(&[1, 1], &[0_i64])?)])?.memory;
    let sizes: Vec<u64> = buffers(&model, &session)?.iter().map(|it| it.1 as u64).collect();
    let report = json!({
        "ms": times,
        "top": tops,
        "moved": moves,
        "state_bytes": sizes,
        "other_bytes": memory.arena_bytes + memory.slot_bytes - sizes.iter().sum::<u64>(),
    });
    println!("{report}");
    Ok(())
}
