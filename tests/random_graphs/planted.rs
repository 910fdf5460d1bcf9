//! Plants NaN, infinities and outliers among the inputs, and checks where they end up.

use fastrand::Rng;
use pdc_compiler::ir::{Interpreter, Scalar, Tensor};

use crate::generator::Case;
use crate::support::{Feed, base, compile, difference, run};

const NOT_FINITE: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

/// Values that stand for missing data. An `f16` holds only the first.
const OUTLIERS: [f64; 2] = [-9999.0, 1e20];

/// An input, and the position of one of its elements.
#[derive(Clone, Copy, Debug)]
struct Place {
    input: usize,
    element: usize,
}

pub fn check_planted(case: &Case, random: &mut Rng) -> Result<(), String> {
    let model = compile(&case.program, &base()).map_err(|error| error.to_string())?;
    // A failure of the interpreter is a bad index or the like, made of the planted value.
    let interpret = |feed: &Feed| Interpreter::new(&case.program).run(feed.iter().cloned()).ok();
    for clean in &case.feeds {
        let Some(place) = any_place(clean, random) else { continue };
        let special = NOT_FINITE[random.usize(..NOT_FINITE.len())];
        let outlier = OUTLIERS[random.usize(..OUTLIERS.len())];
        let feeds = [special, outlier].map(|value| planted(clean, place, value));
        let traced = planted(clean, place, f64::NAN);
        let [Some(with_special), Some(with_outlier), Some(with_nan), Some(without)] =
            [&feeds[0], &feeds[1], &traced, clean].map(interpret)
        else {
            continue;
        };
        let execute = |feed| run(&mut model.session(), feed).map_err(|error| error.to_string());

        let found = execute(&feeds[0])?;
        compare(case, &either_infinity(case, &found), &either_infinity(case, &with_special))
            .map_err(|fault| format!("{special} at {place:?}: {fault}"))?;

        // Rounding grows with the outlier where that arrives. Everywhere else, it must not.
        let found = execute(&feeds[1])?;
        let unreached = (0..found.len()).map(|at| {
            where_unchanged(&found[at], &with_outlier[at], [&with_nan[at], &without[at]])
        });
        compare(case, &Vec::from_iter(unreached), &with_outlier)
            .map_err(|fault| format!("{outlier:e} at {place:?}: {fault}"))?;
    }
    Ok(())
}

/// Large inputs are the likelier to be chosen, since those reach tiled kernels.
fn any_place(feed: &Feed, random: &mut Rng) -> Option<Place> {
    let floats = feed.iter().enumerate().filter(|(_, (_, x))| x.dtype().is_float());
    let places = floats
        .flat_map(|(input, (_, x))| (0..x.count()).map(move |element| Place { input, element }));
    random.choice(Vec::from_iter(places))
}

fn planted(feed: &Feed, place: Place, value: f64) -> Feed {
    let mut feed = feed.clone();
    let x = &mut feed[place.input].1;
    let element = |at| if at == place.element { Scalar::Float(value) } else { x.get(at) };
    *x = Tensor::from_fn(x.dtype(), x.shape(), element);
    feed
}

/// Makes NaN of the infinities in inexact outputs. A factor that is zero to rounding decides whether
/// a product by infinity is positive, negative or NaN.
fn either_infinity(case: &Case, outputs: &[Tensor]) -> Vec<Tensor> {
    let blur = |(output, &tolerance): (&Tensor, &f64)| {
        Tensor::from_fn(output.dtype(), output.shape(), |at| match output.get(at) {
            Scalar::Float(value) if tolerance > 0.0 && value.is_infinite() => f64::NAN.into(),
            element => element,
        })
    };
    outputs.iter().zip(&case.tolerances).map(blur).collect()
}

/// `found` where `expected` is what the `others` are too, and `expected` elsewhere.
fn where_unchanged(found: &Tensor, expected: &Tensor, others: [&Tensor; 2]) -> Tensor {
    if found.ty() != expected.ty() {
        return found.clone();
    }
    Tensor::from_fn(found.dtype(), found.shape(), |at| {
        let is_same =
            |other: &&Tensor| other.ty() == found.ty() && other.get(at) == expected.get(at);
        if others.iter().all(is_same) { found.get(at) } else { expected.get(at) }
    })
}

fn compare(case: &Case, found: &[Tensor], expected: &[Tensor]) -> Result<(), String> {
    for (at, name) in case.program.outputs().iter().enumerate() {
        if let Some(difference) = difference(&found[at], &expected[at], case.tolerances[at]) {
            return Err(format!("output {name:?}: {difference}"));
        }
    }
    Ok(())
}
