//! Random programs, compiled in several ways and compared with the interpreter.
//!
//! `PDC_SEEDS=1000..5000 cargo test --release --test random_graphs` chooses other programs.

mod check;
mod generator;
mod planted;
mod regressions;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::env;
use std::ops::Range;

use pdc_compiler::ir::{BinaryOp, CompareOp, DType, Graph, UnaryOp, text};

use check::{check, check_for_gpu};
use generator::Case;

const DEFAULT_SEEDS: Range<u64> = 0..24;

fn seeds() -> Range<u64> {
    let Ok(range) = env::var("PDC_SEEDS") else { return DEFAULT_SEEDS };
    let parse = || {
        let (start, end) = range.split_once("..")?;
        Some(start.parse().ok()?..end.parse().ok()?)
    };
    parse().expect("PDC_SEEDS is a range, such as 0..1000")
}

#[test]
fn compiled_programs_agree_with_the_interpreter() {
    check_each_seed(check);
}

#[test]
fn programs_lowered_for_a_gpu_agree_with_the_interpreter() {
    check_each_seed(check_for_gpu);
}

type Check = fn(&Case) -> Result<(), String>;

fn check_each_seed(check: Check) {
    let mut failed = Vec::new();
    for seed in seeds() {
        // With `--nocapture`, this names a program whose code crashes the process.
        println!("seed {seed}");
        let case = Case::new(seed);
        if let Err(fault) = check(&case) {
            report(check, case, fault);
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

/// Prints the shortest beginning of a seed's program that fails.
fn report(check: Check, case: Case, fault: String) {
    let seed = case.seed;
    // The search takes minutes for a long program.
    println!("seed {seed} is being shortened: {fault}");
    let mut shorter = (1..case.steps).map(|steps| Case::beginning(seed, steps));
    let shortest = shorter.find_map(|case| check(&case).err().map(|fault| (case, fault)));
    let (case, fault) = shortest.unwrap_or((case, fault));
    println!("seed {seed} fails: {fault}\nsizes: {:?}", case.sizes);
    println!("{}", text::print(&case.program));
}

#[test]
fn the_programs_hold_every_op_and_element_type() {
    fn collect(graph: &Graph, seen: &mut BTreeSet<&str>) {
        for node in graph.nodes() {
            seen.insert(node.op.name());
            seen.extend(graph.types(&node.results).iter().map(|ty| ty.dtype.name()));
            node.op.regions().into_iter().for_each(|region| collect(region, seen));
        }
    }
    let mut seen = BTreeSet::new();
    (0..300).for_each(|seed| collect(Case::new(seed).program.graph(), &mut seen));

    let others = "constant dims iota select cast bitcast wrap_index reshape transpose broadcast \
        slice unfold pad concat gather scatter reduce scan arg_sort matmul conv softmax \
        log_softmax layer_norm gelu attention require bind random_key if while \
        stop_gradient barrier segment_reduce quantize dequantize unpack may_quantize";
    let missing: Vec<&str> = (others.split(' '))
        .chain(UnaryOp::ALL.iter().map(|op| op.name()))
        .chain(BinaryOp::ALL.iter().map(|op| op.name()))
        .chain(CompareOp::ALL.iter().map(|op| op.name()))
        .chain(DType::ALL.iter().map(|dtype| dtype.name()))
        .filter(|name| !seen.contains(name))
        .collect();
    assert!(missing.is_empty(), "no program has {missing:?}");
}
