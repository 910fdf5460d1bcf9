//! `pdc bench`

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use pdc_driver::{ModelFormat, Result, Trace};
use pdc_runtime::{Model, Session, Size};
use serde::Serialize;

use crate::console::{self, counted};
use crate::destinations::Destinations;
use crate::flags::{Compiling, Running};
use crate::inputs::{self, Feed, InputFiles};
use crate::mapped::unless_rewritten;
use crate::products::{self, Arithmetic};

/// The first run pages in the weights and grows the arena; the second fills the caches.
const WARM_UP_RUNS: usize = 2;
const MIN_RUNS: usize = 3;
/// Bounds the memory that the times of a tiny model take.
const MAX_RUNS: usize = 1 << 22;
const TRACED_RUNS: usize = 3;

#[derive(Args)]
pub struct Arguments {
    /// An ONNX, Paddle, .pdir or .pdc model. Without input files, inputs are made up, and --dim sizes them
    model: PathBuf,
    /// How long to measure for
    #[arg(long, value_name = "S", default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Then measure each kernel, for as long again
    #[arg(long)]
    profile: bool,
    /// Then write the kernels and tasks of three runs as a Chrome trace, which Perfetto opens
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    inputs: InputFiles,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    compiling: Compiling,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, 0 or more")
}

#[derive(Serialize)]
struct Timings {
    median_ms: f64,
    min_ms: f64,
    runs: usize,
    threads: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Vec<KernelTiming>>,
    /// What the text says of the products, after a profile.
    #[serde(skip)]
    products: String,
}

/// One kernel's part in an average run.
#[derive(Serialize)]
struct KernelTiming {
    kernel: String,
    /// The source nodes that it computes, the main one first.
    nodes: Vec<String>,
    calls: f64,
    ms: f64,
    share: f64,
    gflops: f64,
    /// The most tasks that a call was cut into, and the most threads that one was offered to.
    tasks: usize,
    threads: usize,
    /// Only a product has this.
    #[serde(flatten)]
    arithmetic: Option<Arithmetic>,
}

impl Arguments {
    pub fn execute(mut self) -> Result<()> {
        Destinations::default().files(&self.trace).check(&self.model, self.inputs.paths())?;
        let model = self.model.clone();
        let report = unless_rewritten(&model, || self.measure());
        let report = report.map_err(|error| error.in_file(&model))?;
        if self.json { console::print_json(&report) } else { console::print(report.text()) }
    }

    fn measure(&mut self) -> Result<Timings> {
        let mut sizes = BTreeMap::new();
        if self.inputs.is_empty() && ModelFormat::of(&self.model)? == ModelFormat::Artifact {
            sizes = self.compiling.all_options()?.dims;
            self.compiling.dims.clear();
        }
        let given = self.inputs.read()?;
        let model = self.running.resources.configure(self.compiling.model(&self.model)?);
        let given = if self.inputs.is_empty() { inputs::make_up(&model, &sizes)? } else { given };
        let feed = Feed::new(given, &model)?;

        let mut session = self.running.session(&model);
        let grows = states_grow(&model);
        let mut time_one_run = || {
            if grows {
                session.reset();
            }
            let start = Instant::now();
            session.run(feed.views())?;
            Ok(start.elapsed())
        };
        repeat(WARM_UP_RUNS, self.seconds / 10, &mut time_one_run)?;
        let mut times = repeat(MIN_RUNS, self.seconds, time_one_run)?;
        if let Some(path) = &self.trace {
            trace(&mut session, &feed, grows)?.save(path)?;
        }
        let median = median(&mut times);
        Ok(Timings {
            median_ms: milliseconds(median),
            min_ms: milliseconds(times[0]),
            runs: times.len(),
            threads: model.threads(),
            profile: self
                .profile
                .then(|| profile(&model, &mut session, &feed, self.seconds, grows))
                .transpose()?,
            products: products::text(&model),
        })
    }
}

/// Whether each run would find larger states than the last, and so must start from the first ones.
pub fn states_grow(model: &Model) -> bool {
    model.states().iter().flat_map(|state| &state.shape).any(|size| !matches!(size, Size::Fixed(_)))
}

/// Calls `run` until both the count and the time are reached.
fn repeat<T>(count: usize, time: Duration, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    let start = Instant::now();
    let mut results = Vec::new();
    while results.len() < count || (start.elapsed() < time && results.len() < MAX_RUNS) {
        results.push(run()?);
    }
    Ok(results)
}

/// Sorts the times, of which there must be some.
pub fn median(times: &mut [Duration]) -> Duration {
    times.sort_unstable();
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

fn trace(session: &mut Session, feed: &Feed, reset: bool) -> Result<Trace> {
    let runs = repeat(TRACED_RUNS, Duration::ZERO, || {
        if reset {
            session.reset();
        }
        let start = Instant::now();
        Ok((start, session.trace(feed.views())?, start.elapsed()))
    })?;
    let mut trace = Trace::new();
    for (start, profile, time) in runs {
        trace.span("model", "run", start, time);
        trace.kernels("model", &profile);
    }
    Ok(trace)
}

/// Every kernel that ran, the slowest first.
fn profile(
    model: &Model,
    session: &mut Session,
    feed: &Feed,
    time: Duration,
    reset: bool,
) -> Result<Vec<KernelTiming>> {
    #[derive(Default)]
    struct Totals {
        calls: f64,
        ms: f64,
        flops: f64,
        tasks: usize,
        threads: usize,
    }
    let products = BTreeMap::from_iter(model.products().map(|it| (it.step, Arithmetic::of(&it))));
    let mut totals = BTreeMap::<_, Totals>::new();
    let runs = repeat(MIN_RUNS, time, || {
        if reset {
            session.reset();
        }
        for launch in session.profile(feed.views())?.launches {
            let arithmetic = products.get(&launch.step);
            let total = totals.entry((launch.kernel, launch.origins, arithmetic)).or_default();
            total.calls += launch.calls as f64;
            total.ms += milliseconds(launch.time);
            total.flops += launch.flops as f64;
            total.tasks = total.tasks.max(launch.tasks);
            total.threads = total.threads.max(launch.threads);
        }
        Ok(())
    })?;

    let runs = runs.len() as f64;
    let all_ms: f64 = totals.values().map(|total| total.ms).sum();
    let per_ms = |amount: f64, ms: f64| if ms > 0.0 { amount / ms } else { 0.0 };
    let kernels = totals.into_iter().map(|((kernel, nodes, arithmetic), total)| KernelTiming {
        kernel,
        nodes,
        calls: total.calls / runs,
        ms: total.ms / runs,
        share: per_ms(total.ms, all_ms),
        gflops: per_ms(total.flops, total.ms) / 1e6,
        tasks: total.tasks,
        threads: total.threads,
        arithmetic: arithmetic.cloned(),
    });
    let mut kernels: Vec<KernelTiming> = kernels.collect();
    kernels.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    Ok(kernels)
}

impl Timings {
    fn text(&self) -> String {
        let Timings { median_ms, min_ms, .. } = self;
        let runs = counted(self.runs, "run");
        let threads = counted(self.threads, "thread");
        let headline = format!("median {median_ms:.4} ms, min {min_ms:.4} ms, {runs}, {threads}");
        let Some(kernels) = &self.profile else { return headline };
        let mut rows = vec![
            [
                "ms",
                "share",
                "GFLOP/s",
                "calls",
                "tasks",
                "threads",
                "kernel",
                "product in",
                "source nodes",
            ]
            .map(String::from),
        ];
        rows.extend(kernels.iter().map(KernelTiming::row));
        let mut parts = vec![headline, console::table(&rows, 6)];
        if !self.products.is_empty() {
            parts.push(format!("products:\n{}", console::indent(&self.products)));
        }
        parts.join("\n\n")
    }
}

impl KernelTiming {
    fn row(&self) -> [String; 9] {
        let nodes = match &self.nodes[..] {
            [main, rest @ ..] if rest.len() > 1 => format!("{main} and {} more", rest.len()),
            few => few.join(", "),
        };
        [
            format!("{:.4}", self.ms),
            format!("{:.1}%", 100.0 * self.share),
            format!("{:.1}", self.gflops),
            format!("{}", (10.0 * self.calls).round() / 10.0),
            self.tasks.to_string(),
            self.threads.to_string(),
            self.kernel.clone(),
            self.arithmetic.as_ref().map_or("", Arithmetic::name).into(),
            nodes,
        ]
    }
}
