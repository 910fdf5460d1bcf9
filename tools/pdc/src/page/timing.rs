//! The time of each launch, and the limits of the machine that it ran on.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use pdc_ir::{Builder, DType, Dim, ReduceOp, Tensor, Type, Value};
use pdc_runtime::{Profile, TensorView};
use serde::Serialize;

use crate::{Backend, Options, Result, Source};

const MODEL_TIME: Duration = Duration::from_secs(1);
const PROBE_TIME: Duration = Duration::from_millis(200);
const MIN_RUNS: usize = 3;
const MAX_RUNS: usize = 200;

/// The probes' rows have so many elements, which leaves the product's weights in a core's cache.
const WIDTH: usize = 384;
/// Rows for each thread of a CPU: a few milliseconds of multiplying.
const PRODUCT_ROWS: usize = 1536;
/// Rows that take 256 MiB, which is past most caches and fills a GPU.
const MANY_ROWS: usize = (256 << 20) / (WIDTH * size_of::<f32>());

#[derive(Serialize)]
pub(super) struct Timing {
    threads: usize,
    runs: usize,
    /// The median of whole runs.
    seconds: f64,
    /// The limits, in a second.
    flops: f64,
    bytes: f64,
    #[serde(skip)]
    steps: HashMap<usize, Cost>,
    #[serde(skip)]
    pub registers: Vec<i64>,
}

/// The totals of a kernel in one run.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Cost {
    pub calls: u64,
    seconds: f64,
    flops: u64,
}

impl Timing {
    pub fn measure(
        options: &Options,
        threads: usize,
        mut run: impl FnMut() -> Result<Profile>,
    ) -> Result<Timing> {
        let mut whole = Vec::new();
        let mut steps = HashMap::<usize, Vec<Cost>>::new();
        let mut registers = Vec::new();
        // The first run pages in the weights and grows the arena.
        run()?;
        repeat(MODEL_TIME, || {
            let start = Instant::now();
            let profile = run()?;
            whole.push(start.elapsed());
            for launch in profile.launches {
                let calls = launch.calls;
                let seconds = launch.time.as_secs_f64();
                steps.entry(launch.step).or_default().push(Cost {
                    calls,
                    seconds,
                    flops: launch.flops,
                });
            }
            registers = profile.registers;
            Ok(())
        })?;
        whole.sort_unstable();
        let median = |(step, mut costs): (usize, Vec<Cost>)| {
            costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
            (step, costs[costs.len() / 2])
        };
        let [flops, bytes] = limits(options, threads)?;
        Ok(Timing {
            threads,
            runs: whole.len(),
            seconds: whole[whole.len() / 2].as_secs_f64(),
            flops,
            bytes,
            steps: steps.into_iter().map(median).collect(),
            registers,
        })
    }

    /// The cost of a kernel that these steps launch, each for a piece of it.
    pub fn of_steps(&self, steps: impl Iterator<Item = usize>) -> Cost {
        steps.filter_map(|step| self.steps.get(&step)).fold(Cost::default(), |sum, piece| Cost {
            calls: sum.calls.max(piece.calls),
            seconds: sum.seconds + piece.seconds,
            flops: sum.flops.saturating_add(piece.flops),
        })
    }
}

fn repeat(time: Duration, mut run: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    let goes_on = |&runs: &usize| runs < MIN_RUNS || start.elapsed() < time;
    (0..MAX_RUNS).take_while(goes_on).try_for_each(|_| run())
}

/// The most `f32` operations in a second, and the most bytes from memory. Two small programs find
/// them, so that they hold for whatever the model runs on.
fn limits(options: &Options, threads: usize) -> Result<[f64; 2]> {
    let Options { backend, cpu, architectures, tf32, .. } = options.clone();
    let options = Options { backend, cpu, architectures, tf32, ..Options::default() };
    let rows = if backend == Backend::Cuda { MANY_ROWS } else { PRODUCT_ROWS * threads };
    let product = elements_per_second(&options, threads, rows, |b, x| {
        let weights = b.constant(Tensor::new(&[WIDTH; 2], &vec![0.5_f32; WIDTH * WIDTH])?);
        b.matmul(x, weights)
    })?;
    let sum =
        elements_per_second(&options, threads, MANY_ROWS, |b, x| b.reduce(ReduceOp::Sum, x, &[1]))?;
    Ok([product * (2 * WIDTH) as f64, sum * size_of::<f32>() as f64])
}

/// The best rate at which a function of a matrix gets through its elements.
fn elements_per_second(
    options: &Options,
    threads: usize,
    rows: usize,
    function: impl FnOnce(&mut Builder, Value) -> pdc_ir::Result<Value>,
) -> Result<f64> {
    let mut b = Builder::new();
    let shape = [rows, WIDTH];
    let x = b.input("x", Type::new(DType::F32, shape.map(Dim::from)))?;
    let y = function(&mut b, x)?;
    b.output("y", y)?;
    let model = Source::new(b.finish(), options)?.compile()?.model()?.with_threads(threads);

    let elements = vec![1.0_f32; rows * WIDTH];
    let mut session = model.session();
    let mut best = Duration::MAX;
    repeat(PROBE_TIME, || {
        let profile = session.profile([("x", TensorView::new(&shape, &elements)?)])?;
        best = best.min(profile.launches.iter().map(|launch| launch.time).sum());
        Ok(())
    })?;
    Ok(elements.len() as f64 / best.as_secs_f64())
}
