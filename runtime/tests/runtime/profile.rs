//! Profiles of time and memory.

use std::time::Duration;

use pdc_format::{ArenaBuffer, PlanStep};

use crate::builder::Builder;
use crate::models::{scalar, squares};

#[test]
fn launches_are_totalled_over_a_loop() {
    let mut session = squares().load().session();
    let profile = session.profile([("x", scalar(4).view())]).unwrap();
    assert_eq!(profile.outputs.get::<i64>("y").unwrap(), [0, 1, 4, 9]);
    let [launch] = &profile.launches[..] else { panic!("{:?}", profile.launches) };
    assert_eq!((&*launch.kernel, &*launch.origins[0]), ("k0", "Node 0"));
    assert_eq!((launch.calls, launch.flops), (4, 4));
    assert!(launch.time > Duration::ZERO);
    let calls = &profile.timeline;
    assert_eq!(Vec::from_iter(calls.iter().map(|call| (call.launch, call.flops))), [(0, 1); 4]);
    assert_eq!(calls.iter().map(|call| call.time).sum::<Duration>(), launch.time);
    assert!(calls.windows(2).all(|pair| pair[0].start + pair[0].time <= pair[1].start));
    assert_eq!(profile.memory.slot_bytes, 32);
    assert!(session.profile([("x", scalar(0).view())]).unwrap().launches.is_empty());
}

#[test]
fn memory_figures_come_from_the_tenants() {
    fn segment(builder: &mut Builder, bytes: i64, buffers: &[(i64, u32, u32, u32)]) {
        let buffer = |&(bytes, tensors, born, dies)| ArenaBuffer {
            bytes: builder.register(bytes),
            tensors,
            born,
            dies,
            origin: String::new(),
        };
        let buffers = buffers.iter().map(buffer).collect();
        let bytes = builder.register(bytes);
        builder.push(PlanStep::Reserve { bytes, buffers });
    }

    let mut builder = Builder::new();
    builder.state("s", &[1, 2]);
    // The first two meet at tick 1. The third comes just after the first has gone.
    segment(&mut builder, 448, &[(300, 1, 0, 1), (100, 3, 1, 2), (200, 1, 2, u32::MAX)]);
    let turns = builder.register(3);
    builder.repeat(turns, |builder, _| segment(builder, 64, &[(50, 1, 0, 0)]));
    let memory = builder.load().session().profile([]).unwrap().memory;
    assert_eq!(memory.arena_bytes, 448);
    assert_eq!(memory.peak_live_bytes, 400);
    assert_eq!(memory.unshared_bytes, 300 + 3 * 100 + 200 + 50);
    assert_eq!(memory.slot_bytes, 16);
}
