//! Measures what no model can beat: the rate of `f32` arithmetic, and of reading memory.
//!
//! `inference.py` builds this file alone, for the CPU at hand, and gives it a number of threads.

use std::hint::black_box;
use std::time::Instant;

const ROUNDS: usize = 9;
/// For each thread: well past any cache.
const WORDS: usize = 1 << 25;

/// Keeps `SUMS` independent multiply-adds in flight, and returns the operations that it did.
fn arithmetic<const SUMS: usize>() -> usize {
    const STEPS: usize = 1 << 22;
    let (factor, mut sums) = black_box((0.5_f32, [1.0_f32; SUMS]));
    for _ in 0..STEPS {
        sums = sums.map(|sum| sum.mul_add(factor, factor));
    }
    black_box(sums);
    2 * SUMS * STEPS
}

/// Reads four streams at once, which keeps more misses in flight than one, and returns the bytes.
fn read(words: &[u64]) -> usize {
    let [a, b, c, d] = [0, 1, 2, 3].map(|part| &words[part * WORDS / 4..][..WORDS / 4]);
    let lines = a.iter().zip(b).zip(c).zip(d);
    black_box(lines.fold(0, |all, (((a, b), c), d)| all ^ a ^ b ^ c ^ d));
    size_of_val(words)
}

/// The most units of work in a millisecond, with each thread doing `work`.
fn rate(threads: usize, work: impl Fn(usize) -> usize + Sync) -> f64 {
    let round = |_| {
        let start = Instant::now();
        let work = &work;
        let done: usize = std::thread::scope(|scope| {
            let all: Vec<_> = (0..threads).map(|at| scope.spawn(move || work(at))).collect();
            all.into_iter().map(|thread| thread.join().expect("the work cannot fail")).sum()
        });
        done as f64 / start.elapsed().as_secs_f64() / 1e3
    };
    (0..ROUNDS).map(round).fold(0.0, f64::max)
}

fn main() {
    let threads = std::env::args().nth(1).and_then(|word| word.parse().ok()).unwrap_or(1);
    // Twelve registers of 256 bits, or of 512.
    let flops = rate(threads, |_| arithmetic::<96>()).max(rate(threads, |_| arithmetic::<192>()));
    let memory = vec![vec![1; WORDS]; threads];
    let bytes = rate(threads, |at| read(&memory[at]));
    println!("{{\"flops_per_ms\": {flops}, \"bytes_per_ms\": {bytes}}}");
}
