//! A timeline in Chrome's trace event format, which Perfetto and `chrome://tracing` open.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use pdc_runtime::Profile;
use serde_json::{Value, json};

use crate::Result;
use crate::error::replace;

/// Spans of time on named tracks. A viewer draws a span under another that contains it.
///
/// ```no_run
/// # use pdc_driver as pdc_compiler;
/// # fn trace(session: &mut pdc_runtime::Session) -> pdc_compiler::Result<()> {
/// let mut trace = pdc_compiler::Trace::new();
/// let start = std::time::Instant::now();
/// let profile = session.profile([])?;
/// trace.span("model", "run", start, start.elapsed());
/// trace.kernels("model", &profile);
/// trace.save("trace.json")
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Trace {
    tracks: Vec<String>,
    spans: Vec<Span>,
}

#[derive(Clone, Debug)]
struct Span {
    track: usize,
    name: String,
    start: Instant,
    time: Duration,
    /// What a viewer shows when the span is selected: an object, or null.
    details: Value,
}

impl Trace {
    /// An empty trace. Its clock starts with its earliest span.
    pub fn new() -> Trace {
        Trace::default()
    }

    /// Adds a span. Tracks appear in the order of their first spans.
    pub fn span(&mut self, track: &str, name: &str, start: Instant, time: Duration) {
        let track = self.track(track);
        self.spans.push(Span { track, name: name.into(), start, time, details: Value::Null });
    }

    /// Adds a span for each call of a kernel in a run, with its source nodes. If the run was
    /// [traced](pdc_runtime::Session::trace), each thread also gets a track with its tasks.
    pub fn kernels(&mut self, track: &str, profile: &Profile) {
        let kernels = self.track(track);
        for call in &profile.timeline {
            let launch = &profile.launches[call.launch];
            let tasks = call.first_task.map_or(&[][..], |at| &profile.tasks[at..][..call.tasks]);
            let mut details = json!({
                "nodes": launch.origins,
                "flops": call.flops,
                "tasks": call.tasks,
                "threads": call.threads,
            });
            if let Some(bytes) = call.bytes_per_thread {
                details["bytes_per_thread"] = bytes.into();
            }
            if let Some(longest) = tasks.iter().map(|task| task.time).max() {
                details["longest_task_us"] = microseconds(longest).into();
            }
            let name = launch.kernel.clone();
            self.spans.push(Span {
                track: kernels,
                name,
                start: call.start,
                time: call.time,
                details,
            });
            for task in tasks {
                let thread = format!("{track} thread {}", task.thread);
                let name = format!("{} task {}", launch.kernel, task.task);
                self.span(&thread, &name, task.start, task.time);
            }
        }
    }

    /// Adds a span for each exchange with other workers, which holds one for the wait at its end.
    /// Those that overlap go on tracks of their own, numbered after `track`.
    pub fn exchanges(&mut self, track: &str, profile: &Profile) {
        let mut exchanges: Vec<_> = profile.exchanges.iter().collect();
        exchanges.sort_by_key(|exchange| exchange.start);
        let mut lanes: Vec<Instant> = Vec::new();
        for it in exchanges {
            let lane = lanes.iter().position(|&end| end <= it.start).unwrap_or(lanes.len());
            lanes.resize(lanes.len().max(lane + 1), it.end);
            lanes[lane] = it.end;
            let name = format!("{track} {lane}");
            let track = self.track(&name);
            let start = it.start;
            let time = it.end - it.start;
            let details = json!({ "nodes": [it.origin], "bytes_sent": it.bytes_sent });
            self.spans.push(Span { track, name: it.name.into(), start, time, details });
            self.span(&name, "wait", it.awaited, it.end - it.awaited);
        }
    }

    /// Writes the JSON file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        replace(path.as_ref(), |sink| {
            sink.write_all(br#"{"traceEvents":["#)?;
            for (position, event) in self.events().enumerate() {
                write!(sink, "{}\n{event}", if position == 0 { "" } else { "," })?;
            }
            sink.write_all(b"\n]}\n")
        })
    }

    fn track(&mut self, name: &str) -> usize {
        self.tracks.iter().position(|track| track == name).unwrap_or_else(|| {
            self.tracks.push(name.into());
            self.tracks.len() - 1
        })
    }

    /// A track is a thread to the format, which counts microseconds.
    fn events(&self) -> impl Iterator<Item = Value> {
        let zero = self.spans.iter().map(|span| span.start).min().unwrap_or_else(Instant::now);
        let names = (1..).zip(&self.tracks).map(|(thread, name)| {
            json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": thread, "args": { "name": name } })
        });
        names.chain(self.spans.iter().map(move |Span { track, name, start, time, details }| {
            let start = microseconds(*start - zero);
            let time = microseconds(*time);
            let mut event =
                json!({ "ph": "X", "name": name, "pid": 1, "tid": track + 1, "ts": start, "dur": time });
            if !details.is_null() {
                event["args"] = details.clone();
            }
            event
        }))
    }
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}
