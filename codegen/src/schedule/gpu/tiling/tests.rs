use pdc_format::ComputeCapability;
use pdc_ir::{DType, Symbol};

use super::*;

const HOPPER: GpuTarget = GpuTarget::of(ComputeCapability { major: 9, minor: 0 }, false);
const PORTABLE: GpuTarget = GpuTarget::portable(false);

fn problem(dtype: DType, target: GpuTarget, [count, rows, columns, depth]: [Dim; 4]) -> Problem {
    Problem {
        sizes: [count, rows, columns],
        depth,
        untiled_rows: 0,
        taps: 1,
        mode: MathMode::new(dtype, dtype, false),
        target,
        multiples: [1, 1],
        is_lean: true,
        epilogue_work: 4,
        output_bytes: dtype.size() as i64,
    }
}

/// The one tiling that runs when the symbols have these values, with its blocks and its split.
fn taken(problem: &Problem, choices: &[Choice], [n, m]: [i64; 2]) -> (Tiling, i64, i64) {
    let size_of = |symbol: Symbol| Some(if symbol.name() == "n" { n } else { m });
    let value = |dim: Dim| dim.evaluate(&size_of).expect("nothing overflows");
    let running = Vec::from_iter(choices.iter().filter(|choice| value(choice.flag) != 0));
    let [choice] = running[..] else { panic!("{} kernels run at {n}, {m}", running.len()) };
    assert_eq!(value(choice.flag), 1);
    let blocks = choice.tiling.grid(problem.sizes).iter().product();
    (choice.tiling, value(blocks), value(choice.split))
}

#[test]
fn one_kernel_runs_at_any_sizes_and_its_parts_have_counters() {
    let [n, m] = ["n", "m"].map(Dim::named);
    let size = Dim::from;
    let shapes = [
        [size(1), n * m, size(768), size(3072)],
        [size(1), n * 49, size(512), size(4608)],
        [size(1), size(96), size(40), n],
        [n, size(64), size(64), m],
        [m, n, n, size(2048)],
        [size(1), n, m, m],
    ];
    let values = [0, 1, 2, 7, 64, 129, 1000, 40_000, 1 << 20];
    for (dtype, target) in [(DType::F16, HOPPER), (DType::F16, PORTABLE), (DType::F64, PORTABLE)] {
        for shape in shapes {
            let problem = problem(dtype, target, shape);
            let choices = choose(&problem);
            assert!(choices.len() <= MAX_KERNELS as usize);
            for sizes in values.iter().flat_map(|&n| values.map(|m| [n, m])) {
                let (tiling, blocks, split) = taken(&problem, &choices, sizes);
                assert!(tiling.shared_bytes() <= target.shared_bytes);
                assert!(split == 1 || (split > 1 && blocks * split <= COOPERATING_BLOCKS as i64));
            }
        }
    }
}

#[test]
fn known_sizes_have_one_kernel_and_a_known_split() {
    let choices = choose(&problem(DType::F16, HOPPER, [1, 64, 64, 100_000].map(Dim::from)));
    let [Choice { split, flag, .. }] = choices[..] else { panic!("{} kernels", choices.len()) };
    assert_eq!(flag, Dim::ONE);
    assert!(split.as_constant() >= Some(8));
}

#[test]
fn blocks_grow_with_the_rows_and_only_small_products_are_split() {
    let problem = problem(DType::F16, HOPPER, [1.into(), Dim::named("n"), 768.into(), 3072.into()]);
    let choices = choose(&problem);
    let (small, _, small_split) = taken(&problem, &choices, [16, 0]);
    let (large, _, large_split) = taken(&problem, &choices, [1 << 20, 0]);
    assert!(small.shape[ROWS] <= 64 && small_split > 1);
    assert!(large.shape[ROWS] >= 128 && large_split == 1);
}

#[test]
fn every_kind_of_problem_has_a_tiling() {
    for dtype in [DType::F16, DType::F32, DType::I64] {
        for target in [HOPPER, PORTABLE] {
            let plain = problem(dtype, target, [Dim::ONE; 4]);
            let line = plain.mode.line_length();
            let hardest = Problem { multiples: [line; 2], is_lean: false, ..plain };
            assert!(!table::candidates(&hardest).is_empty());
        }
    }
}
