//! What runs allocate, and the limit on it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::RefCell;

use pdc_runtime::{Error, Model, TensorMut};

use crate::builder::Builder;
use crate::models::{lookup, outcome, run, scalar, squares, times_33, vector};

/// What one thread has done with the heap.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    allocations: usize,
    allocated: usize,
    held: isize,
    pub peak: isize,
}

thread_local! {
    static USAGE: RefCell<Usage> =
        const { RefCell::new(Usage { allocations: 0, allocated: 0, held: 0, peak: 0 }) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on from the caller.
        let start = unsafe { System.alloc(layout) };
        if !start.is_null() {
            USAGE.with_borrow_mut(|usage| {
                usage.allocations += 1;
                usage.allocated += layout.size();
                usage.held += layout.size() as isize;
                usage.peak = usage.peak.max(usage.held);
            });
        }
        start
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        USAGE.with_borrow_mut(|usage| usage.held -= layout.size() as isize);
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(start, layout) }
    }
}

pub fn usage_of(work: impl FnOnce()) -> Usage {
    USAGE.take();
    work();
    USAGE.take()
}

#[test]
fn a_steady_run_allocates_only_its_outputs() {
    for threads in [1, 3] {
        let model = times_33().load().with_threads(threads);
        run(&model, &vector(&[1; 4096])).unwrap();
        for n in [4096, 1024, 4096] {
            let x = vector(&vec![1; n]);
            let usage = usage_of(|| drop(model.run([("x", x.view())]).unwrap()));
            // The elements, the shape, and the list of outputs.
            assert_eq!(usage.allocations, 3);
            assert!((8 * n..8 * n + 128).contains(&usage.allocated), "{}", usage.allocated);
            assert_eq!(usage.held, 0);
        }
    }
}

#[test]
fn a_list_grows_in_amortised_linear_time_even_near_the_limit() {
    let n = 20_000;
    let bytes = 160_000;
    for limit in [usize::MAX, bytes + 8] {
        let mut session = squares().load().with_memory_limit(limit).session();
        let x = scalar(n);
        let usage = usage_of(|| drop(session.run([("x", x.view())]).unwrap()));
        assert!(usage.allocations < 50, "{}", usage.allocations);
        assert!(usage.allocated < 20 * bytes, "{}", usage.allocated);
    }
}

#[test]
fn the_limit_counts_the_arena_the_slots_and_the_scratch() {
    let cases = [
        // The arena and the output.
        (100, 1600, ""),
        // The arena and the scratch.
        (1, 8 + 256, "\n  in Node 0"),
    ];
    for (n, needed, node) in cases {
        let model = times_33().load();
        let x = vector(&vec![1; n]);
        assert_eq!(run(&model.clone().with_memory_limit(needed), &x), Ok(vec![33; n]));
        let limit = needed - 1;
        let message = format!(
            "the run needs at least {needed} bytes of memory, but its limit is {limit}{node}"
        );
        assert_eq!(run(&model.with_memory_limit(limit), &x), Err(message));
    }
}

#[test]
fn the_limit_ends_a_list_that_grows_for_ever() {
    let mut session = squares().load().session();
    session.set_memory_limit(10_000);
    let x = scalar(i64::MAX);
    let usage = usage_of(|| {
        let result = session.run([("x", x.view())]);
        assert!(matches!(result, Err(Error::MemoryLimit { needed: 10_008, limit: 10_000, .. })));
    });
    // A list that is being moved is briefly held twice.
    assert!(usage.peak < 21_000, "{}", usage.peak);
    assert_eq!(outcome(session.run([("x", scalar(3).view())])), Ok(vec![0, 1, 4]));
}

#[test]
fn earlier_runs_do_not_count_against_the_limit() {
    let mut builder = Builder::new();
    let in_arena = builder.scalar_input("arena");
    let in_slot = builder.scalar_input("slot");
    let slot = builder.slot();
    builder.reserve(in_arena);
    builder.allocate(slot, in_slot, false);
    let mut session = builder.load().session();
    let mut fits = |limit, arena, slot| {
        session.set_memory_limit(limit);
        session.run([("arena", scalar(arena).view()), ("slot", scalar(slot).view())]).is_ok()
    };
    assert!(fits(8000, 1000, 0));
    assert!(fits(8000, 1, 999));
    assert!(fits(8000, 999, 1));
    assert!(!fits(8000, 999, 2));
    assert!(!fits(800, 500, 0));
    assert!(fits(800, 50, 50));
}

#[test]
fn a_steady_run_into_a_slice_allocates_no_tensor() {
    let mut session = times_33().load().session();
    let x = vector(&[1; 10_000]);
    let mut room = vec![0_i64; 10_008];
    let aligned = room.as_ptr().align_offset(64);
    // Kernels write straight to the aligned slice, and the other takes a copy.
    for start in [aligned, aligned + 1] {
        let mut y = TensorMut::new(&mut room[start..]);
        let mut run = || session.run_into([("x", x.view())], [("y", &mut y)]).unwrap();
        let first = usage_of(&mut run).allocated;
        assert!(start != aligned || first < 2 * 80_000, "{first}");
        assert!(usage_of(run).allocated < 1000);
        assert_eq!(room[start..][..10_000], [33; 10_000]);
    }
}

#[test]
fn static_weights_are_copied_only_to_align_them() {
    let mut builder = lookup();
    builder.store(&[0_u8; 1 << 20]);
    let artifact = builder.artifact();
    for (shift, megabytes) in [(0, 0), (1, 1)] {
        let room = vec![0; artifact.len() + 64].leak();
        let start = room.as_ptr().align_offset(64) + shift;
        let bytes = &mut room[start..][..artifact.len()];
        bytes.copy_from_slice(&artifact);
        let usage = usage_of(move || {
            // SAFETY: the kernels are this crate's own.
            let model = unsafe { Model::from_static(bytes) }.unwrap();
            assert_eq!(run(&model, &vector(&[2, 0])), Ok(vec![30, 10]));
        });
        assert_eq!(usage.allocated >> 20, megabytes);
    }
}
