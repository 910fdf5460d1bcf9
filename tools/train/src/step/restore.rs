//! Giving an exported model the parameters of the module that it came from.

use std::collections::HashMap;

use pdc_ir::{Builder, Graph, Node, Op, Origin, Program, Result, Tensor, Value, evaluate};

use super::graphs::{find_node, for_each_node, prune, rewrite};

/// Splits the weights that an exporter has merged, and joins those that it has folded apart. It
/// then makes a `form` of the model, while the marks that nothing reads are still there.
pub(super) fn parameters(
    program: &Program,
    form: fn(&Program) -> Result<Program>,
) -> Result<Program> {
    let tied = tied_transposes(program);
    let renames =
        |graph: &Graph, node: &Node| node.is_note() && graph.constant(node.operands[0]).is_some();
    let is_copy = |node: &Node| node.origin.kind() == Origin::COPY;
    if tied.is_empty()
        && find_node(program, |it, node| renames(it, node) || is_copy(node)).is_none()
    {
        return form(program);
    }
    let restored = rewrite(program, |rewriter, node| {
        let b = &mut rewriter.builder;
        if renames(rewriter.source, node) {
            let filed = rewriter.source.constant(node.operands[0]).cloned();
            let own = b.constant(evaluate(&node.op, filed.as_slice())?);
            let filed = view(b, &node.op, own)?;
            rewriter.replace(&node.operands, &[filed]);
        } else if let Some((_, tensor)) = node.stored().filter(|_| is_copy(node)) {
            // Unless a note follows, it is a literal that happens to equal a weight.
            b.set_origin(Origin::new("Constant", node.origin.name()));
            let literal = b.constant(tensor.clone());
            rewriter.replace(&node.results, &[literal]);
        } else if let Some(table) = node.stored().and_then(|(name, _)| tied.get(name)) {
            b.set_origin(table.origin.clone());
            let table = b.apply(table.op.clone(), &[])?;
            let filed = view(b, &Op::Transpose(vec![1, 0]), table)?;
            rewriter.replace(&node.results, &[filed]);
        } else {
            return Ok(false);
        }
        Ok(true)
    })?;
    prune(form(&restored)?)
}

/// Transposes a weight, by a node that does not pass for a note.
fn view(b: &mut Builder, transposition: &Op, weight: Value) -> Result<Value> {
    if matches!(transposition, Op::Transpose(axes) if axes.is_sorted()) {
        return Ok(weight);
    }
    b.set_origin(Origin::new("Transpose", b.origin().name()));
    b.apply(transposition.clone(), &[weight])
}

/// The TorchScript exporter stores the transpose of a weight under a name of its own, and says no
/// more. If the weight is there too, as a tied embedding table is, only the numbers show it.
fn tied_transposes(program: &Program) -> HashMap<&str, &Node> {
    let mut folded = Vec::new();
    let mut named = HashMap::<&[usize], Vec<(&Node, &Tensor)>>::new();
    for_each_node(program.graph(), &mut |_, node| match node.stored() {
        Some((name, tensor)) if name.starts_with("onnx::") => folded.push((name, tensor)),
        Some((_, tensor)) => named.entry(tensor.shape()).or_default().push((node, tensor)),
        None => {}
    });
    let source = |(name, tensor): (_, &Tensor)| {
        let &[rows, columns] = tensor.shape() else { return None };
        let mirrors = |other: &Tensor| {
            let is_mirrored = |at| tensor.get(at) == other.get(at % columns * rows + at / columns);
            (0..tensor.count()).all(is_mirrored)
        };
        // Layers that start as zeros or as the identity are equal without being tied.
        let is_drawn = || tensor.scalars().any(|it| it.to_f64().fract() != 0.0);
        let mut candidates = named.get(&[columns, rows][..])?.iter();
        let (node, _) =
            candidates.find(|(_, other)| other.dtype() == tensor.dtype() && mirrors(other))?;
        is_drawn().then_some((name, *node))
    };
    folded.into_iter().filter_map(source).collect()
}

/// The program without what an importer has noted or marked, node for node, since the random
/// numbers of [`Rules::V1`](super::Rules::V1) follow from their positions.
pub(super) fn as_filed(program: &Program) -> Result<Program> {
    let mut originals = HashMap::new();
    rewrite(program, |rewriter, node| {
        let key = (std::ptr::from_ref(rewriter.source), node.origin.name().to_owned());
        let same = match node.origin.kind() {
            Origin::ASIDE | Origin::RUNNING | Origin::LOST => return Ok(true),
            _ if node.is_note() => return Ok(true),
            Origin::MODE | Origin::INFERENCE if node.op == Op::Select => Some(node.operands[1]),
            Origin::COPY => originals.get(&key).copied(),
            _ => {
                originals.extend(node.stored().map(|_| (key, node.results[0])));
                None
            }
        };
        let Some(same) = same.and_then(|value| rewriter.get(value)) else { return Ok(false) };
        rewriter.replace(&node.results, &[same]);
        Ok(true)
    })
}
