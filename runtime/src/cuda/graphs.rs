//! Replays launches that recur as CUDA graphs, which cost the host one call however long they are.
//!
//! A graph is found by everything that its launches take. So when a size changes, a buffer moves or
//! two slots swap, there is nothing to invalidate: those are other launches.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::{mem, ptr};

use cudarc::driver::sys::{CUgraphExec, CUstream};

use super::CudaError;
use super::context::Owned;
use super::driver::{self, call};
use super::launches::Launches;
use super::module::Module;

/// Fewer launches than this cost about as much as a graph does.
const SHORTEST: usize = 3;

/// The graphs may hold the launches of a plan this many times over: about one for each shape.
const PLANS_KEPT: usize = 16;

/// The graphs may always hold this many launches, since a short plan's loop may meet many sizes.
const MIN_CAPACITY: usize = 1024;

/// A graph is evicted only after this many runs without it. If each new graph evicted an old one, a
/// cycle of more shapes than fit would build a graph on every run, which is slower than no graphs.
const IDLE_RUNS: usize = 256;

/// The most hashes that `seen` holds before it is emptied.
const MOST_SEEN: usize = 4096;

struct Graph {
    executable: Owned<CUgraphExec>,
    is_recent: bool,
}

pub(super) struct Graphs {
    graphs: HashMap<Launches, Graph>,
    /// The hashes of launches that have been submitted without a graph.
    seen: HashSet<u64>,
    /// How many launches the graphs hold, and how many they may.
    held: usize,
    capacity: usize,
    runs: usize,
}

impl Graphs {
    pub fn new(launches_in_plan: usize) -> Graphs {
        let capacity = (PLANS_KEPT * launches_in_plan).max(MIN_CAPACITY);
        Graphs { graphs: HashMap::new(), seen: HashSet::new(), held: 0, capacity, runs: 0 }
    }

    /// Counts a run, and now and then drops the idle graphs.
    pub fn age(&mut self) {
        self.runs += 1;
        if self.runs.is_multiple_of(IDLE_RUNS) {
            self.graphs.retain(|_, graph| mem::take(&mut graph.is_recent));
            self.held = self.graphs.keys().map(Launches::len).sum();
        }
    }

    pub fn clear(&mut self) {
        self.graphs.clear();
        self.held = 0;
    }

    /// Gives launches to a stream: as a graph from the second time on, if there is room for it.
    ///
    /// # Safety
    ///
    /// The context must be current, and the parameters be what the kernels need until they end.
    pub unsafe fn submit(
        &mut self,
        launches: &Launches,
        module: &Module,
        stream: CUstream,
    ) -> Result<(), CudaError> {
        let executable = if let Some(graph) = self.graphs.get_mut(launches) {
            graph.is_recent = true;
            graph.executable.handle
        } else if self.admits(launches) {
            let executable = instantiate(launches, module)?;
            let handle = executable.handle;
            self.graphs.insert(launches.clone(), Graph { executable, is_recent: true });
            self.held += launches.len();
            handle
        } else {
            // SAFETY: passed on from the caller.
            return unsafe { launches.submit(&module.kernels, stream) };
        };
        // SAFETY: the graph does just what the launches would.
        unsafe { call!(cuGraphLaunch(executable, stream)) }
    }

    fn admits(&mut self, launches: &Launches) -> bool {
        if launches.len() < SHORTEST || self.held + launches.len() > self.capacity {
            return false;
        }
        if self.seen.len() == MOST_SEEN {
            self.seen.clear();
        }
        let hash = self.graphs.hasher().hash_one(launches);
        let is_repeat = self.seen.remove(&hash);
        if !is_repeat {
            self.seen.insert(hash);
        }
        is_repeat
    }
}

/// Builds the graph node by node. Capturing it from a stream would fail if another thread of the
/// process synchronised the context meanwhile.
fn instantiate(launches: &Launches, module: &Module) -> Result<Owned<CUgraphExec>, CudaError> {
    let context = &module.context;
    // SAFETY: these make and destroy a graph, which its executable form does not need.
    let graph =
        unsafe { Owned::new(context, |to| call!(cuGraphCreate(to, 0)), driver::cuGraphDestroy) }?;
    let has_edges = context.hardware.driver >= driver::FIRST_WITH_EDGES;
    let mut last = None;
    launches.visit(&module.kernels, |launch, starts_early| {
        let overlapped = last.take_if(|_| starts_early && has_edges);
        let after = last.as_ref().map_or(ptr::null(), ptr::from_ref);
        let mut node = ptr::null_mut();
        let count = usize::from(last.is_some());
        // SAFETY: the driver copies the description, parameters and all, before it returns.
        unsafe { call!(cuGraphAddKernelNode_v2(&mut node, graph.handle, after, count, launch)) }?;
        if let Some(previous) = overlapped {
            // SAFETY: both are kernels of this graph.
            unsafe { driver::add_overlapping_edge(graph.handle, previous, node) }?;
        }
        last = Some(node);
        Ok(())
    })?;
    // SAFETY: these make and destroy an executable graph. One that is in flight is freed at its end.
    unsafe {
        let create = |to: &mut _| call!(cuGraphInstantiateWithFlags(to, graph.handle, 0));
        Owned::new(context, create, driver::cuGraphExecDestroy)
    }
}
