//! The time of each launch, and the limits of the machine that it ran on.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use pdc_ir::{Builder, DType, Dim, Program, ReduceOp, Tensor, Type, Value};
use pdc_runtime::{Model, Profile, TensorView};
use serde::Serialize;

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

/// The time of each kernel of a model, and the limits of the machine that it ran on.
#[derive(Serialize)]
pub struct Timing {
    threads: usize,
    runs: usize,
    /// The median of whole runs.
    seconds: f64,
    /// The most `f32` operations that the machine does in a second.
    flops: f64,
    /// The most bytes that it reads from memory in a second.
    bytes: f64,
    #[serde(skip)]
    steps: HashMap<usize, Cost>,
    #[serde(skip)]
    pub(crate) registers: Vec<i64>,
}

/// The totals of a kernel in one run.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Cost {
    pub calls: u64,
    seconds: f64,
    flops: u64,
}

impl Timing {
    /// Calls `run`, which profiles the model on so many `threads`, for about a second.
    ///
    /// Two small programs, the probes, then find the machine's limits. `compile` must compile them
    /// for the processor that the model runs on.
    pub fn measure<E: From<pdc_ir::Error> + From<pdc_runtime::Error>>(
        threads: usize,
        is_gpu: bool,
        mut run: impl FnMut() -> Result<Profile, E>,
        compile: impl Fn(Program) -> Result<Model, E>,
    ) -> Result<Timing, E> {
        let mut whole = Vec::new();
        let mut steps = HashMap::<usize, Vec<Cost>>::new();
        let mut registers = Vec::new();
        // The first run pages in the weights and grows the arena.
        run()?;
        repeat::<E>(MODEL_TIME, || {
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
        let compile = |probe| compile(probe).map(|model| model.with_threads(threads));
        let rows = if is_gpu { MANY_ROWS } else { PRODUCT_ROWS * threads };
        let product_rate = elements_per_second(compile, rows, |b, x| {
            let weights = b.constant(Tensor::new(&[WIDTH; 2], &vec![0.5_f32; WIDTH * WIDTH])?);
            b.matmul(x, weights)
        })?;
        let sum_rate =
            elements_per_second(compile, MANY_ROWS, |b, x| b.reduce(ReduceOp::Sum, x, &[1]))?;
        Ok(Timing {
            threads,
            runs: whole.len(),
            seconds: whole[whole.len() / 2].as_secs_f64(),
            flops: product_rate * (2 * WIDTH) as f64,
            bytes: sum_rate * size_of::<f32>() as f64,
            steps: steps.into_iter().map(median).collect(),
            registers,
        })
    }

    /// The cost of a kernel that these steps launch, each for a piece of it.
    pub(crate) fn of_steps(&self, steps: impl Iterator<Item = usize>) -> Cost {
        steps.filter_map(|step| self.steps.get(&step)).fold(Cost::default(), |sum, piece| Cost {
            calls: sum.calls.max(piece.calls),
            seconds: sum.seconds + piece.seconds,
            flops: sum.flops.saturating_add(piece.flops),
        })
    }
}

fn repeat<E>(time: Duration, mut run: impl FnMut() -> Result<(), E>) -> Result<(), E> {
    let start = Instant::now();
    let goes_on = |&runs: &usize| runs < MIN_RUNS || start.elapsed() < time;
    (0..MAX_RUNS).take_while(goes_on).try_for_each(|_| run())
}

/// The best rate at which a function of a matrix gets through its elements.
fn elements_per_second<E: From<pdc_ir::Error> + From<pdc_runtime::Error>>(
    compile: impl Fn(Program) -> Result<Model, E>,
    rows: usize,
    function: impl FnOnce(&mut Builder, Value) -> pdc_ir::Result<Value>,
) -> Result<f64, E> {
    let mut b = Builder::new();
    let shape = [rows, WIDTH];
    let x = b.input("x", Type::new(DType::F32, shape.map(Dim::from)))?;
    let y = function(&mut b, x)?;
    b.output("y", y)?;
    let model = compile(b.finish())?;

    let elements = vec![1.0_f32; rows * WIDTH];
    let mut session = model.session();
    let mut best = Duration::MAX;
    repeat::<E>(PROBE_TIME, || {
        let profile = session.profile([("x", TensorView::new(&shape, &elements)?)])?;
        best = best.min(profile.launches.iter().map(|launch| launch.time).sum());
        Ok(())
    })?;
    Ok(elements.len() as f64 / best.as_secs_f64())
}
