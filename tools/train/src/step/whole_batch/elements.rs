//! Whether a worker's elements of a value are those that one worker would compute.

use pdc_ir::{BinaryOp, DType, Dim, Error, Node, Op, OpClass, Tensor, UnaryOp};

use super::affine::Affine;
use super::examples::Sizes;
use super::layout::Layout;
use crate::optimiser::setting::refusal;

/// Why workers cannot share a node.
#[derive(Clone, Copy)]
pub(in crate::step) enum Cause {
    Moves,
    Numbers,
    Indexes,
    Nested,
    Differs,
}

impl Cause {
    pub fn at(self, node: &Node) -> Error {
        let cause = match self {
            Cause::Moves => "moves, pairs or combines them along the batch",
            Cause::Numbers => "depends on their positions in the batch, or on its size",
            Cause::Indexes => "has an index that may reach another example",
            Cause::Nested => "reduces over them inside a loop or a branch",
            Cause::Differs => "gives other results for examples together than for each alone",
        };
        let message = format!(
            "the node mixes examples in a way that workers cannot share, since it {cause}: \
             train on one"
        );
        refusal(message).at(&node.origin)
    }
}

#[derive(Clone)]
pub(super) enum Elements<'a> {
    /// They are, apart from the example's number and the batch's size in this formula.
    Affine(Affine),
    /// Coordinates, with one formula for each position along the layout's axis.
    Columns(Layout, Vec<Affine>),
    /// They are not, because of this node. That is an error only if an output depends on them.
    Mixed(&'a Node, Cause),
}

impl<'a> Elements<'a> {
    /// Elements that are the same as on one worker, and of which no more is known.
    pub fn plain() -> Elements<'a> {
        Elements::Affine(Affine::any())
    }

    pub fn is_mixed(&self) -> bool {
        matches!(self, Elements::Mixed(..))
    }

    /// The result of any function of some `operands`, which `node` computes.
    pub fn opaque(operands: &[Elements<'a>], node: &'a Node, sizes: &Sizes) -> Elements<'a> {
        if let Some(mixed) = operands.iter().find(|it| it.is_mixed()) {
            return mixed.clone();
        }
        let is_plain = |it: &Elements| matches!(it, Elements::Affine(it) if !sizes.is_local(it));
        if operands.iter().all(is_plain) {
            Elements::plain()
        } else {
            Elements::Mixed(node, Cause::Numbers)
        }
    }
}

pub(super) fn is_index(dtype: DType) -> bool {
    matches!(dtype, DType::I32 | DType::I64)
}

/// The formula of an op's integer result, if it has one.
pub(super) fn formula(op: &Op, operands: &[&Affine], sizes: &Sizes) -> Option<Affine> {
    match (op, operands) {
        (Op::Dims { dims, .. }, _) => match dims[..] {
            [dim] => Some(Affine::constant(sizes.canonical(dim))),
            _ => {
                let mut each = dims.iter().map(|&dim| Affine::any().times(sizes.canonical(dim)));
                each.find(|it| sizes.is_local(it))
            }
        },
        (Op::Unary(UnaryOp::Neg), &[x]) => Some(x.clone().times(-Dim::ONE)),
        (Op::Binary(op), &[x, y]) => match op {
            BinaryOp::Add => Some(x.clone().plus(y)),
            BinaryOp::Sub => Some(x.clone().plus(&y.clone().times(-Dim::ONE))),
            BinaryOp::Mul => match y.as_constant() {
                Some(factor) => Some(x.clone().times(factor)),
                None => Some(y.clone().times(x.as_constant()?)),
            },
            BinaryOp::Div => Some(x.divide(y.as_constant()?)?.0),
            BinaryOp::Rem => Some(x.divide(y.as_constant()?)?.1),
            _ => None,
        }
        .filter(|it| !it.is_long()),
        (&Op::WrapIndex(size), &[x]) => {
            let size = sizes.canonical(size);
            if x.is_below(size) {
                return Some(x.clone());
            }
            (!sizes.is_local(x)).then(|| Affine::below(size))
        }
        (Op::Gather { .. }, &[x, _]) => Some(x.clone()),
        (op, &[x]) if keeps_elements(op) => Some(x.clone()),
        _ => None,
    }
}

/// Whether each element of an integer result is one of the first operand's.
pub(super) fn keeps_elements(op: &Op) -> bool {
    op.class() == OpClass::View
        || matches!(op, Op::Cast(_) | Op::StopGradient | Op::Barrier | Op::Gather { .. })
}

/// The formula of a constant, in which a fixed batch size may have been folded. Its examples must
/// be equal or, as in `arange(batch) * length`, evenly spaced.
pub(super) fn of_constant(tensor: &Tensor, layout: Option<Layout>) -> Option<Affine> {
    let has_formula = is_index(tensor.dtype()) && tensor.count() > 0;
    let integer = |position: usize| tensor.get(position).to_i128();
    let Some(layout) = layout else {
        let is_scalar = has_formula && tensor.count() == 1;
        let scalar = is_scalar.then(|| Affine::constant((integer(0) as i64).into()));
        return Some(scalar.unwrap_or_else(Affine::any));
    };
    let shape = Vec::from_iter(tensor.shape().iter().map(|&size| Dim::from(size)));
    let count = layout.count.as_size()?;
    let run =
        (layout.stride(&shape)? * shape[layout.axis + 1..].iter().product::<Dim>()).as_size()?;
    let number = |position: usize| position / run % count;
    let in_first = |position: usize| position - number(position) * run;
    let mut positions = 0..tensor.count();
    if !has_formula {
        let width = tensor.bytes().len() / tensor.count().max(1);
        let bytes = |position: usize| &tensor.bytes()[position * width..][..width];
        return positions.all(|it| bytes(it) == bytes(in_first(it))).then(Affine::any);
    }

    let step = if count > 1 { integer(run) - integer(0) } else { 0 };
    let firsts = positions.clone().map(|it| integer(in_first(it)));
    let least = firsts.clone().min()?;
    let greatest = firsts.max()?;
    if !positions.all(|it| integer(it) == integer(in_first(it)) + step * number(it) as i128) {
        return None;
    }
    let dim = |number: i128| i64::try_from(number).ok().map(Dim::from);
    let first = dim(greatest - least + 1).map_or_else(Affine::any, Affine::below);
    let first = first.plus(&Affine::constant(dim(least)?));
    Some(first.plus(&Affine::number(layout.count).times(dim(step)?)))
}
