//! Activations.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[one("Softmax", 1, softmax)];

fn softmax(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = b.shape(x).to_vec();
    if n.opset >= 13 {
        return b.apply(Op::Softmax { axis: n.axis("axis", -1, shape.len())? }, &[x]);
    }
    // Before opset 13, all axes from `axis` on count as one.
    let axis = n.axis("axis", 1, shape.len())?;
    let rows = b.reshape(x, &[&shape[..axis], &[shape[axis..].iter().product()]].concat())?;
    let result = b.apply(Op::Softmax { axis }, &[rows])?;
    b.reshape(result, &shape)
}
