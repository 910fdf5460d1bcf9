//! Writing an artifact, reading it back, and refusing it once it is damaged.

use pdc_format::*;

const CODE: &[u8] = b"some code";
const WEIGHTS_BYTES: usize = 3 * ALIGNMENT;

/// A valid manifest with two registers, two slots, and one of most other things.
fn manifest() -> Manifest {
    let size = Register(0);
    let shape = vec![Axis::Fixed(2), Axis::Symbolic { name: "n".into(), register: size }];
    let default = Some(Stored { shape: vec![2, 3], offset: 64 });
    Manifest {
        target: Target::Cpu(Cpu {
            architecture: Architecture::X86_64,
            os: "linux".into(),
            features: vec!["avx2".into()],
        }),
        inputs: vec![Input { name: "x".into(), dtype: DType::F32, shape: shape.clone(), default }],
        outputs: vec![Output { name: "y".into(), dtype: DType::F32, shape, slot: Slot(0) }],
        states: vec![State {
            varying: Vec::new(),
            name: "s".into(),
            dtype: DType::F32,
            shape: vec![2, 3],
            initial: Some(64),
            slot: Slot(1),
        }],
        plan: Plan {
            registers: vec![0, -1],
            slots: 2,
            steps: vec![launch(|_| {})],
            origins: vec![],
            overwrites: vec![(0, Slot(1))],
            products: vec![pdc_format::Product {
                step: 0,
                why_floats: Some("it is not quantised".into()),
            }],
            reads: Vec::new(),
            stacking: None,
        },
        kernels: vec![KernelEntry {
            name: "k".into(),
            offset: 4,
            threads: 1,
            ..Default::default()
        }],
        imports: vec![Import { name: "product_f32".into(), version: 1 }],
        transfer: None,
    }
}

fn launch(change: impl FnOnce(&mut Launch)) -> PlanStep {
    let size = Register(0);
    let mut launch = Launch {
        kernel: 0,
        buffers: vec![Place::Input(0), Place::Weights(0), Place::Arena(size), Place::Slot(Slot(1))],
        dims: vec![size],
        tasks: size,
        scratch: size,
        cycles: size,
        flops: size,
        origins: vec!["Add".into()],
        faults: vec![Fault { kind: FaultKind::DivisionByZero, origin: "Div".into() }],
    };
    change(&mut launch);
    PlanStep::Launch(launch)
}

fn call(input: Place, output: Place, size: Register) -> PlanStep {
    let operand = |place| vec![Operand { place, dtype: DType::F32, shape: vec![size] }];
    let operator = custom::Operator::new("Warp", 1);
    let inputs = operand(input);
    let outputs = operand(output);
    PlanStep::Custom(CustomCall { operator, inputs, outputs, origin: String::new() })
}

fn image(offset: u64, bytes: u64) -> CudaImage {
    let architecture = "sm_80".parse().unwrap();
    let compiler = CudaVersion { major: 12, minor: 9 };
    let modules = vec![CudaModule { offset, bytes }];
    CudaImage { kind: ImageKind::Ptx, architecture, is_exact: false, compiler, modules }
}

fn artifact(manifest: &Manifest) -> Vec<u8> {
    with_levels(&[("only", manifest, CODE)])
}

fn with_levels(levels: &[(&str, &Manifest, &[u8])]) -> Vec<u8> {
    let mut weights = WeightsLayout::default();
    let offsets = [vec![1; 5], vec![], vec![2; 65]].map(|tensor| weights.push(tensor));
    assert_eq!(offsets, [0, 64, 64]);
    let mut bytes = Vec::new();
    write(&mut bytes, levels, &weights).unwrap();
    bytes
}

/// Reads all but the weights.
fn load(bytes: &[u8]) -> Result<Artifact<'_>, FormatError> {
    let artifact = Artifact::parse(bytes)?;
    for level in artifact.levels() {
        level.name().and(level.manifest()).and(level.code())?;
    }
    Ok(artifact)
}

#[test]
fn an_artifact_reads_back() {
    let best = manifest();
    let lowest = Manifest { imports: Vec::new(), ..manifest() };
    let levels = [("best", &best, CODE), ("lowest", &lowest, b"other code")];
    let bytes = with_levels(&levels);
    let parsed = Artifact::parse(&bytes).unwrap();
    assert_eq!(parsed.levels().len(), 2);
    for (level, (name, manifest, code)) in parsed.levels().iter().zip(levels) {
        assert_eq!((&*level.name().unwrap(), level.code().unwrap()), (name, code));
        assert_eq!(level.manifest().unwrap(), *manifest);
        assert_eq!(level.target().unwrap(), manifest.target);
        assert_eq!((level.code().unwrap().as_ptr().addr() - bytes.as_ptr().addr()) % ALIGNMENT, 0);
    }
    assert_eq!(parsed.weights(), [&[1; 5][..], &[0; 59], &[2; 65], &[0; 63]].concat());
    assert_eq!(bytes.len() % ALIGNMENT, 0);
    parsed.verify_weights().unwrap();
}

/// Adds a section as a later release might, by the layout that the docs give.
fn with_section(artifact: &[u8], tag: &[u8; 4], level: u32) -> Vec<u8> {
    const CONTENTS: &[u8] = b"something new";
    let count = u32::from_le_bytes(artifact[12..16].try_into().unwrap());
    let table_end = 20 + 20 * count as usize;
    let entry = [level, crc32fast::hash(CONTENTS), CONTENTS.len() as u32, 0].map(u32::to_le_bytes);
    let table = [&artifact[20..table_end], tag, &entry.concat()].concat();
    let header = [count + 1, crc32fast::hash(&table)].map(u32::to_le_bytes).concat();
    let mut bytes = [&artifact[..12], &header, &table].concat();
    for part in [&artifact[table_end.next_multiple_of(ALIGNMENT)..], CONTENTS] {
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        bytes.extend(part);
    }
    bytes
}

#[test]
fn an_unknown_section_is_skipped_unless_its_tag_is_in_capitals() {
    let bytes = with_levels(&[("best", &manifest(), CODE), ("lowest", &manifest(), CODE)]);
    for level in [0, u32::MAX] {
        load(&with_section(&bytes, b"note", level)).unwrap().verify_weights().unwrap();
    }
    let refusal =
        "the artifact has a section NEXT that this release does not know: use a newer pdc";
    let shared = with_section(&bytes, b"NEXT", u32::MAX);
    assert_eq!(Artifact::parse(&shared).unwrap_err().to_string(), refusal);

    let in_best = with_section(&bytes, b"NEXT", 0);
    let parsed = Artifact::parse(&in_best).unwrap();
    assert_eq!(parsed.levels()[0].manifest().unwrap_err().to_string(), refusal);
    assert_eq!(parsed.levels()[1].manifest().unwrap(), manifest());
}

#[test]
fn a_failed_write_keeps_its_cause() {
    let mut too_small = [0; 10];
    let weights = WeightsLayout::<Vec<u8>>::default();
    let error = write(&mut too_small[..], &[("only", &manifest(), CODE)], &weights).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::WriteZero);
}

#[test]
fn every_other_length_is_refused() {
    let mut bytes = artifact(&manifest());
    for length in 1..bytes.len() {
        match Artifact::parse(&bytes[..length]) {
            Err(FormatError::Truncated { expected, found }) => {
                assert!(found == length as u64 && found < expected);
            }
            other => panic!("at {length} bytes: {other:?}"),
        }
    }
    bytes.push(0);
    assert!(matches!(Artifact::parse(&bytes), Err(FormatError::Damaged(_))));
}

#[test]
fn every_flipped_bit_is_noticed() {
    let bytes = artifact(&manifest());
    for index in 0..bytes.len() {
        for bit in 0..8 {
            let mut damaged = bytes.clone();
            damaged[index] ^= 1 << bit;
            let parsed = load(&damaged);
            // Loading must not read the weights.
            assert!(parsed.is_ok() || index < bytes.len() - WEIGHTS_BYTES);
            let verdict = parsed.and_then(|artifact| artifact.verify_weights());
            assert!(verdict.is_err(), "bit {bit} of byte {index}");
        }
    }
}

#[test]
fn foreign_files_and_other_versions_are_told_apart() {
    let mut bytes = artifact(&manifest());
    let as_text: Vec<_> = bytes.iter().copied().filter(|&byte| byte != b'\r').collect();
    for foreign in [&b""[..], b"PK\x03\x04", &[0; 100], &as_text] {
        assert!(matches!(Artifact::parse(foreign), Err(FormatError::Foreign)));
    }
    bytes[MAGIC.len()] = 9;
    assert!(matches!(Artifact::parse(&bytes), Err(FormatError::Version(9))));
}

fn complaint(change: impl FnOnce(&mut Manifest)) -> String {
    let mut manifest = manifest();
    change(&mut manifest);
    match load(&artifact(&manifest)) {
        Err(FormatError::Damaged(complaint)) => complaint,
        other => panic!("{other:?}"),
    }
}

#[test]
fn steps_must_refer_to_things_that_exist() {
    let good = Register(1);
    let bad = Register(2);
    let buffers =
        vec![ArenaBuffer { bytes: bad, tensors: 1, born: 0, dies: 0, origin: String::new() }];
    let require = PlanStep::Require {
        left: good,
        relation: Relation::Equal,
        right: good,
        message: String::new(),
        symbols: vec![("n".into(), bad)],
        origin: String::new(),
    };
    let cut = |given, set| {
        let side = Side { size: 1, step: 1, bytes: 1, cycles: 1 };
        let grid = Grid {
            items: 1,
            cycles: 1,
            rows: side,
            columns: side,
            max_rows: 1,
            min_rows: 1,
            wide_step: 1,
        };
        PlanStep::Cut(Cutting { grid: grid.map(|_| given), to: grid.cut(1).map(|_| set) }.into())
    };
    let start = |pattern, from| {
        PlanStep::Start(Transfer { pattern, from, given: good, taken: good, origin: String::new() })
    };
    let cases = [
        (PlanStep::Compute { op: Arithmetic::Add, to: bad, left: good, right: good }, "register 2"),
        (require, "register 2"),
        (PlanStep::Reserve { bytes: good, buffers }, "register 2"),
        (PlanStep::Allocate { slot: Slot(2), bytes: good, keep: false }, "slot 2"),
        (PlanStep::Swap(Slot(0), Slot(2)), "slot 2"),
        (PlanStep::ReadSizes { from: Place::Input(0), to: vec![good, bad] }, "register 2"),
        (PlanStep::ReadFlag { from: Place::Input(1), to: good }, "input 1"),
        (PlanStep::RandomKey { to: bad }, "register 2"),
        (cut(good, bad), "register 2"),
        (cut(bad, good), "register 2"),
        (launch(|launch| launch.kernel = 1), "kernel 1"),
        (launch(|launch| launch.buffers.push(Place::Weights(193))), "weights offset 193"),
        (launch(|launch| launch.buffers.push(Place::Arena(bad))), "register 2"),
        (launch(|launch| launch.dims.push(bad)), "register 2"),
        (launch(|launch| launch.flops = bad), "register 2"),
        (start(Pattern::Send { to: bad }, None), "register 2"),
        (start(Pattern::AllReduce(DType::F32), Some(Place::Input(1))), "input 1"),
        (PlanStep::Jump { to: 3 }, "jump to 3"),
        (PlanStep::JumpUnless { flag: bad, to: 2 }, "register 2"),
        (call(Place::Input(1), Place::Arena(good), good), "input 1"),
        (call(Place::Input(0), Place::Slot(Slot(2)), good), "slot 2"),
        (call(Place::Input(0), Place::Arena(good), bad), "register 2"),
    ];
    for (step, culprit) in cases {
        let found = complaint(|manifest| manifest.plan.steps.push(step));
        assert_eq!(found, format!("{culprit} is out of range"));
    }
}

#[test]
fn stacked_launches_must_be_consistent() {
    let PlanStep::Launch(launch) = launch(|_| {}) else { unreachable!() };
    let parts = vec![StackPart::Read(4); launch.buffers.len()];
    let stacked = StackedLaunch { step: 1, rows: Register(0), launch, parts };
    let valid = Stacking { rows: Register(1), sizes: Vec::new(), launches: vec![stacked; 2] };
    let malformed = "the stacked launches or their sizes are malformed";
    type Change = fn(&mut Stacking);
    let cases: [(Change, _); _] = [
        (|it| it.rows = Register(2), "register 2 is out of range"),
        (|it| it.launches[1].rows = Register(3), "register 3 is out of range"),
        (|it| it.launches[1].launch.kernel = 1, "kernel 1 is out of range"),
        (|it| it.launches[0].parts.clear(), "the stack for step 1 does not fit its launch"),
        (|it| it.launches[1].step = 0, malformed),
        (|it| it.sizes.push(PlanStep::Jump { to: 0 }), malformed),
    ];
    for (change, expected) in cases {
        let mut stacking = valid.clone();
        change(&mut stacking);
        assert_eq!(complaint(|manifest| manifest.plan.stacking = Some(stacking)), expected);
    }
}

#[test]
fn the_signature_must_be_consistent() {
    type Change = fn(&mut Manifest);
    let cases: [(Change, _); _] = [
        (
            |m| m.plan.steps.push(call(Place::Input(0), Place::Weights(0), Register(0))),
            "a custom operator writes to an input or a weight",
        ),
        (|m| m.target = Target::Cuda(vec![image(4, 6)]), "end of a module 10 is out of range"),
        (
            |m| {
                m.target = Target::Cuda(vec![image(0, 4)]);
                m.kernels[0].module = 1;
            },
            "module 1 is out of range",
        ),
        (|m| m.plan.overwrites.push((0, Slot(2))), "slot 2 is out of range"),
        (
            |m| (m.states[0].initial, m.states[0].shape) = (None, vec![1 << 61]),
            "size of a state 9223372036854775808 is out of range",
        ),
        (|m| m.kernels[0].offset = 9, "code offset 9 is out of range"),
        (|m| m.plan.slots = u32::MAX, "slot count 4294967295 is out of range"),
        (|m| m.plan.registers.clear(), "register 0 is out of range"),
        (|m| m.states[0].slot = Slot(0), "slot 0 holds two results"),
        (|m| m.states[0].initial = Some(2), "the weight at 2 is misaligned"),
        (|m| m.states[0].initial = Some(172), "end of a weight 196 is out of range"),
        (
            |m| m.states[0].shape = vec![1 << 62, 4],
            "end of a weight 18446744073709551615 is out of range",
        ),
    ];
    for (change, expected) in cases {
        assert_eq!(complaint(change), expected);
    }
}
