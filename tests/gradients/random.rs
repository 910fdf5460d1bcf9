//! The gradients of random programs. `PDC_SEEDS=1000..5000` chooses others.

#[allow(dead_code, reason = "its tolerances are for the forward pass")]
#[path = "../random_graphs/generator/mod.rs"]
mod generator;

use std::env;

use fastrand::Rng;
use pdc_compiler::autodiff::{Options, Request, check, differentiate, weighted_sum};
use pdc_compiler::ir::{DType, Graph, Interpreter, Op, Program, Tensor, text};

use crate::support::{Feed, compile, difference, run};
use generator::Case;

fn any_node(graph: &Graph, test: &impl Fn(&Op, DType) -> bool) -> bool {
    graph.nodes().iter().any(|node| {
        node.results.iter().any(|&result| test(&node.op, graph.ty(result).dtype))
            || node.op.regions().iter().any(|region| any_node(region, test))
    })
}

/// The generator likes ties, where finite differences say little. The floats come back as `f64`,
/// since rounding to 16 bits would make ties again.
fn jittered(feed: &Feed, random: &mut Rng) -> Feed {
    let mut jitter = |x: &Tensor| match x.dtype().is_float() {
        true => Tensor::from_fn(DType::F64, x.shape(), |at| {
            (x.get(at).to_f64() + 0.02 * random.f64() - 0.01).into()
        }),
        false => x.clone(),
    };
    feed.iter().map(|(name, x)| (name.clone(), jitter(x))).collect()
}

fn in_declared_types(program: &Program, feed: &Feed) -> Feed {
    let pairs = feed.iter().zip(program.typed_inputs());
    pairs.map(|((name, x), (_, ty))| (name.clone(), x.cast(ty.dtype))).collect()
}

fn largest(numbers: impl Iterator<Item = f64>) -> f64 {
    numbers.fold(0.0, |largest, number| number.abs().max(largest))
}

/// Returns whether the program has gradients that finite differences can judge.
fn verify(program: &Program, feeds: &[Feed], options: &Options) -> Result<bool, String> {
    let hides_slopes = |op: &Op, _| matches!(op, Op::StopGradient | Op::Bitcast(_));
    let has_float_input = program.typed_inputs().any(|(_, ty)| ty.dtype.is_float());
    let sum = weighted_sum(program).ok();
    let Some(sum) = sum.filter(|_| has_float_input && !any_node(program.graph(), &hides_slopes))
    else {
        return Ok(false);
    };
    let gradients = differentiate(&sum, &Request::default(), options).map_err(|e| e.to_string())?;
    let model = compile(&gradients, &crate::support::base()).map_err(|e| e.to_string())?;
    // Compiled code rounds 16-bit floats less often than the interpreter does.
    let has_halves = any_node(gradients.graph(), &|_, dtype| dtype.is_half());

    let mut is_judged = false;
    for feed in feeds {
        let loss = Interpreter::new(&sum).in_f64().run(feed.clone());
        if !loss.is_ok_and(|loss| loss[0].get(0).to_f64().is_finite()) {
            continue;
        }
        for comparison in check(program, feed, 3).map_err(|e| e.to_string())? {
            is_judged |= comparison.agreed > 0;
            if let Some(disagreement) = comparison.disagreement {
                return Err(format!("the gradient of {:?} {disagreement}", comparison.input));
            }
        }
        let feed = &in_declared_types(program, feed);
        let found = run(&mut model.session(), feed).map_err(|e| e.to_string())?;
        if has_halves {
            continue;
        }
        let expected = Interpreter::new(&gradients).run(feed.clone()).unwrap();
        let exact = Interpreter::new(&gradients).in_f64().run(feed.clone()).unwrap();
        for (at, name) in gradients.outputs().iter().enumerate().skip(1) {
            let pairs = || expected[at].scalars().zip(exact[at].scalars());
            let size = largest(pairs().map(|(rounded, _)| rounded.to_f64()));
            let rounding = largest(pairs().map(|(a, b)| a.to_f64() - b.to_f64()));
            let tolerance = 1e-4 * size.max(1.0) + 30.0 * rounding;
            if let Some(difference) = difference(&found[at], &expected[at], tolerance) {
                return Err(format!("once compiled, {name}: {difference}"));
            }
        }
    }
    Ok(is_judged)
}

fn verify_case(case: &Case) -> Result<bool, String> {
    let mut random = Rng::with_seed(case.seed);
    let feeds = Vec::from_iter(case.feeds[..2].iter().map(|feed| jittered(feed, &mut random)));
    verify(&case.program, &feeds, &Options { recompute: random.bool() })
}

#[test]
fn gradients_match_finite_differences_and_compile() {
    let seeds = env::var("PDC_SEEDS").unwrap_or("0..6".into());
    let (first, end) = seeds.split_once("..").expect("PDC_SEEDS is a range, such as 0..1000");
    let mut judged = 0;
    let mut failed = Vec::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let case = Case::new(seed);
        if let Ok(is_judged) = verify_case(&case) {
            judged += usize::from(is_judged);
            continue;
        }
        let mut shorter = (1..=case.steps).map(|steps| Case::beginning(seed, steps));
        let (fault, case) =
            shorter.find_map(|case| Some((verify_case(&case).err()?, case))).unwrap();
        println!(
            "seed {seed} fails: {fault}\nsizes: {:?}\n{}",
            case.sizes,
            text::print(&case.program)
        );
        failed.push(seed);
    }
    println!("{judged} programs have gradients to judge");
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    assert!(judged > 0, "none of these programs has gradients");
}
