//! How grids are cut for threads.

use pdc_format::{Cut, Grid, Side};

/// A product of `f32`, as its schedule describes it.
fn product(rows: usize, depth: usize, columns: usize) -> Grid<usize> {
    Grid {
        items: 1,
        cycles: rows.max(6) * depth * columns / 16,
        rows: Side { size: rows, step: 1, bytes: 4 * depth, cycles: 4 },
        columns: Side { size: columns, step: 16, bytes: 4 * depth, cycles: 0 },
        max_rows: 144,
        min_rows: 144,
        wide_step: 64,
    }
}

fn parts(cut: Cut<usize>) -> [usize; 2] {
    [cut.row_parts, cut.column_parts]
}

#[test]
fn few_rows_split_the_weights_and_many_split_themselves() {
    assert_eq!(parts(product(1, 3072, 768).cut(16)), [1, 16]);
    assert_eq!(parts(product(128, 2048, 8192).cut(16)), [1, 16]);
    assert_eq!(parts(product(3136, 256, 64).cut(16)), [16, 1]);
    assert_eq!(parts(product(1024, 1024, 1024).cut(16)), [4, 4]);
    assert_eq!(product(128, 2048, 8192).cut(16).bytes_per_thread, (128 + 512) * 2048 * 4);
}

#[test]
fn nearly_every_thread_gets_a_patch_of_a_small_product() {
    for threads in [2, 3, 4, 6, 8, 12, 16, 24, 32, 64] {
        let [rows, columns] = parts(product(128, 384, 384).cut(threads));
        assert!(rows * columns <= threads && 10 * rows * columns >= 9 * threads, "{threads}");
    }
}

#[test]
fn items_are_cut_until_they_divide_among_the_threads() {
    let heads = |items| Grid { items, cycles: items * 500_000, ..product(128, 64, 16) };
    assert_eq!(parts(heads(12).cut(16)), [4, 1]);
    assert_eq!(parts(heads(3).cut(2)), [2, 1]);
    assert_eq!(parts(heads(64).cut(16)), [1, 1]);
}

#[test]
fn little_work_is_one_task() {
    assert_eq!(product(8, 32, 256).cut(64).into_array()[..4], [1; 4]);
}

#[test]
fn no_task_is_empty_or_too_tall_whatever_the_numbers() {
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..20_000 {
        let is_huge = random.u8(..10) == 0;
        let mut number = || {
            let bits = random.u32(..if is_huge { 63 } else { 12 });
            random.usize(..=1 << bits)
        };
        let mut grid = product(1, 1, 1).map(|_| number());
        grid.cycles = grid.cycles.saturating_mul(number());
        let threads = number() % 1025;
        let cut = grid.cut(threads);
        assert!(cut.into_array()[..5].iter().all(|&count| count > 0), "{grid:?}");
        if [grid.items, grid.rows.size, grid.columns.size].contains(&0) {
            continue;
        }

        let row_step = grid.rows.step.max(1);
        let row_steps = grid.rows.size.div_ceil(row_step);
        let column_steps = grid.columns.size.div_ceil(grid.columns.step.max(1) * cut.steps_at_once);
        assert!(cut.row_pieces <= row_steps / cut.row_parts, "{grid:?} on {threads}");
        assert!(cut.column_pieces <= column_steps / cut.column_parts, "{grid:?} on {threads}");
        let tallest = row_steps.div_ceil(cut.row_parts).div_ceil(cut.row_pieces);
        assert!(tallest <= (grid.max_rows / row_step).max(1), "{grid:?} on {threads}");
    }
}
