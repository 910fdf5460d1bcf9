//! One lowering for each operator, which serves both formats.

mod activation;
mod arithmetic;
mod arrays;
mod attention;
mod beam;
mod boxes;
mod conv;
mod creation;
mod dynamic_rnn;
pub mod harmless;
mod indexing;
mod loss;
mod matrix;
mod messages;
mod nms;
mod norm;
mod quantized;
mod recurrent;
mod reduce;
mod regions;
mod resize;
mod search;
mod sequence;
mod shape;
mod slicing;

use pdc_ir::{Builder, Dim, Result, Value};
use pdc_ops::tensor::to_matrix;

use super::node::Node;
use super::table::Operator;

/// Each with its title in the manual.
pub const FAMILIES: &[(&str, &[Operator])] = &[
    ("Arithmetic", arithmetic::OPERATORS),
    ("Activations", activation::OPERATORS),
    ("Constants and random numbers", creation::OPERATORS),
    ("Shapes", shape::OPERATORS),
    ("Slices and padding", slicing::OPERATORS),
    ("Indexing", indexing::OPERATORS),
    ("Reductions", reduce::OPERATORS),
    ("Sorting and searching", search::OPERATORS),
    ("Matrices", matrix::OPERATORS),
    ("Convolutions and pools", conv::OPERATORS),
    ("Resampling", resize::OPERATORS),
    ("Normalisation", norm::OPERATORS),
    ("Recurrent layers", recurrent::OPERATORS),
    ("Attention", attention::OPERATORS),
    ("Graphs", messages::OPERATORS),
    ("Losses", loss::OPERATORS),
    ("Quantisation", quantized::OPERATORS),
    ("Boxes", boxes::OPERATORS),
    ("Regions", regions::OPERATORS),
    ("Non-maximum suppression", nms::OPERATORS),
    ("Tensor arrays", arrays::OPERATORS),
    ("Sequences", sequence::OPERATORS),
    ("Decoding", beam::OPERATORS),
    ("Fluid's dynamic RNN and row-wise branches", dynamic_rnn::OPERATORS),
];

/// The axis of the channels of `x`, by the layout that the call states.
fn channel_axis(b: &Builder, n: &Node, x: Value) -> Result<usize> {
    b.size(x, 1)?;
    let is_last = n.text("data_format", n.text("data_layout", "")).ends_with('C');
    Ok(if is_last { b.rank(x) - 1 } else { 1 })
}

/// Applies a function of `[n, channels, spatial...]` to `x`, in whichever layout that is.
fn on_images(
    b: &mut Builder,
    n: &Node,
    apply: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let axis = channel_axis(b, n, n.x()?)?;
    let x = b.move_axis(n.x()?, axis, 1)?;
    let y = apply(b, x)?;
    b.move_axis(y, 1, axis)
}

/// `x` with its first so many axes as rows, and the others as columns.
fn as_matrix(b: &mut Builder, x: Value, leading: i64) -> Result<Value> {
    let negative = |_| b.error(format!("{} does not have {leading} axes", b.ty(x)));
    let axis = usize::try_from(leading).map_err(negative)?;
    to_matrix(b, x, axis)
}

fn to_dims<T: Into<Dim>>(numbers: Vec<T>) -> Vec<Dim> {
    numbers.into_iter().map(Into::into).collect()
}
