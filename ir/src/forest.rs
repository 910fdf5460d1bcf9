//! [`Op::Forest`](crate::Op::Forest): its type and its definition.

use crate::error::ensure;
use crate::formula::of;
use crate::{Builder, DType, Dim, Error, ReduceOp, Result, Span, Type, Value};

/// The operands of a forest of decision trees.
///
/// A *walk* takes one row of `x` down one tree. Each step goes from a node to its first child, or to
/// the node after that if the row's feature is at most the node's threshold. A leaf is its own first
/// child and has NaN for a threshold, so a walk stays there.
///
/// The numbers of features and of nodes are powers of two, and all links count modulo those. So a
/// kernel stays within its buffers at the cost of a mask, whatever the links are.
#[derive(Clone, Copy, Debug)]
pub struct Forest<T> {
    /// `[rows, features]`
    pub x: T,
    /// `[nodes]`, of the same type.
    pub thresholds: T,
    /// `u32[nodes, 2]`: each node's feature, and its first child. In place of a feature, a leaf has its
    /// row of `leaves`. A row past the last stands for the last.
    pub links: T,
    /// `u32[groups, trees, 2]`: each tree's root, and how many steps a walk takes.
    pub trees: T,
    /// `[leaves, width]`: what a walk that ends at each leaf gives.
    pub leaves: T,
}

impl<T> From<[T; 5]> for Forest<T> {
    fn from([x, thresholds, links, trees, leaves]: [T; 5]) -> Forest<T> {
        Forest { x, thresholds, links, trees, leaves }
    }
}

impl Forest<&Type> {
    pub(crate) fn result_type(self) -> Result<Type> {
        let Forest { x, thresholds, links, trees, leaves } = self;
        let refusal = format!("{thresholds}, {links}, {trees} and {leaves} are no forest for {x}");
        let (&[rows, features], &[nodes], &[groups, count, _], &[leaf_count, width]) =
            (&x.shape[..], &thresholds.shape[..], &trees.shape[..], &leaves.shape[..])
        else {
            return Err(Error::new(crate::ErrorKind::Type, refusal));
        };
        let is_wide_float = |ty: &Type| matches!(ty.dtype, DType::F32 | DType::F64);
        let fits = is_wide_float(x)
            && is_wide_float(leaves)
            && thresholds.dtype == x.dtype
            && *links == Type::new(DType::U32, [nodes, 2.into()])
            && *trees == Type::new(DType::U32, [groups, count, 2.into()])
            && leaf_count.range().0 > 0;
        ensure!(fits, Type, "{refusal}");
        let is_power_of_two = |size: Dim| size.as_size().is_some_and(usize::is_power_of_two);
        ensure!(
            is_power_of_two(features) && is_power_of_two(nodes),
            Type,
            "a forest's {features} features and {nodes} nodes must be powers of two"
        );
        Ok(Type::new(leaves.dtype, [rows, groups, width]))
    }
}

impl Builder {
    /// Takes all the walks together, a step at a time.
    pub(crate) fn define_forest(&mut self, op: ReduceOp, forest: Forest<Value>) -> Result<Value> {
        let Forest { x, thresholds, links, trees, leaves } = forest;
        let [rows, features] = [0, 1].map(|axis| self.shape(x)[axis]);
        let nodes = self.shape(thresholds)[0];
        let walks = [rows, self.shape(trees)[0], self.shape(trees)[1]];
        let [tested, children] = self.halves_of_pairs(links)?;
        let [roots, depths] = self.halves_of_pairs(trees)?;
        let roots = (of(roots) % nodes).build(self)?;
        let roots = self.broadcast(roots, &walks)?;
        let elements = self.reshape(x, &[rows * features])?;

        let zero = self.scalar(DType::I64, 0);
        let starts = self.scalar(DType::Bool, true);
        let captured = [elements, thresholds, tested, children, depths];
        let last = self.while_loop(starts, &[zero, roots], &captured, |b, carried, captured| {
            let (&[steps, node], &[elements, thresholds, tested, children, depths]) =
                (carried, captured)
            else {
                unreachable!("the loop has these values")
            };
            let feature = of(b.gather(tested, 0, node)?) % features;
            let place = (of(b.iota(&walks, 0)?) * features + feature).build(b)?;
            let holds = of(b.gather(elements, 0, place)?).at_most(b.gather(thresholds, 0, node)?);
            let child = (holds.cast(DType::I64) + b.gather(children, 0, node)?) % nodes;
            let next = of(steps).less(depths).select(child, node).build(b)?;
            let moves = (!of(next).equal(node)).build(b)?;
            let any_moves = b.reduce(ReduceOp::Max, moves, &[0, 1, 2])?;
            Ok::<_, Error>((b.reshape(any_moves, &[])?, vec![b.add_scalar(steps, 1)?, next]))
        })?;

        let leaf = of(self.gather(tested, 0, last[1])?).min(self.shape(leaves)[0] - 1);
        let leaf = leaf.build(self)?;
        let reached = self.gather(leaves, 0, leaf)?;
        self.reduce(op, reached, &[2])
    }

    /// The first and the second number of each pair along the last axis, as `i64`.
    fn halves_of_pairs(&mut self, pairs: Value) -> Result<[Value; 2]> {
        let last = self.rank(pairs) - 1;
        let wide = self.cast(pairs, DType::I64)?;
        let mut half = |position: i64| {
            let column = self.slice(wide, last, Span::new(position, 1))?;
            self.squeeze(column, &[last])
        };
        Ok([half(0)?, half(1)?])
    }
}
