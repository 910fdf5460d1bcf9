//! Turning a model's stored weights into inputs, so that they can have gradients.

use std::collections::{BTreeMap, HashMap};

use pdc_ir::{Builder, Error, ErrorKind, Graph, Program, Result, Tensor, Value};

use super::draft::ProgramDraft;
use super::replay::{copy, inline};

fn for_each_initializer<'a>(graph: &'a Graph, visit: &mut impl FnMut(&'a str, &'a Tensor)) {
    for node in graph.nodes() {
        if let Some((name, tensor)) = node.stored() {
            visit(name, tensor);
        }
        node.op.regions().into_iter().for_each(|region| for_each_initializer(region, visit));
    }
}

/// The initializers that a program uses, in its regions too, by name.
pub fn initializers(program: &Program) -> BTreeMap<&str, &Tensor> {
    let mut found = BTreeMap::new();
    for_each_initializer(program.graph(), &mut |name, tensor| {
        found.entry(name).or_insert(tensor);
    });
    found
}

/// The program with each of these [`initializers`] as an input, whose default is the stored value.
pub fn lift_initializers(program: &Program, names: &[&str]) -> Result<Program> {
    let stored = initializers(program);
    let mut draft = ProgramDraft::begin(program)?;
    let mut lifted = HashMap::new();
    for &name in names {
        let missing = || Error::new(ErrorKind::Input, format!("there is no initializer {name:?}"));
        let &tensor = stored.get(name).ok_or_else(missing)?;
        lifted.insert(name, (tensor, draft.b.optional_input(name, tensor.ty(), tensor.clone())?));
    }
    let outputs = substitute(&mut draft.b, program.graph(), &draft.inputs, &lifted)?;
    let named = program.outputs().iter().cloned().zip(outputs.iter().copied());
    draft.finish(&outputs, named.collect())
}

/// Builds a graph with a value in place of each lifted initializer. Regions capture those they use.
fn substitute(
    b: &mut Builder,
    graph: &Graph,
    inputs: &[Value],
    lifted: &HashMap<&str, (&Tensor, Value)>,
) -> Result<Vec<Value>> {
    inline(b, graph, inputs, |b, node, operands| {
        if let Some((name, tensor)) = node.stored()
            && let Some(&(stored, value)) = lifted.get(name)
        {
            let ambiguous = || b.error(format!("two different initializers are named {name:?}"));
            return if tensor == stored { Ok(vec![value]) } else { Err(ambiguous()) };
        }
        let mut used = BTreeMap::new();
        for region in node.op.regions() {
            for_each_initializer(region, &mut |name, _| used.extend(lifted.get_key_value(name)));
        }
        if used.is_empty() {
            return copy(b, node, operands);
        }
        let mut op = node.op.clone();
        for region in op.regions_mut() {
            let mut inner = b.region()?;
            let types = region.types(region.inputs()).into_iter();
            let inputs: Vec<Value> = types.map(|ty| inner.parameter(ty.clone())).collect();
            let captured = used
                .iter()
                .map(|(&&name, &&(tensor, _))| (name, (tensor, inner.parameter(tensor.ty()))));
            let captured = captured.collect();
            let outputs = substitute(&mut inner, region, &inputs, &captured)?;
            *region = inner.finish_graph(&outputs).into();
        }
        let captured = used.values().map(|&&(_, value)| value);
        b.push(op, &Vec::from_iter(operands.iter().copied().chain(captured)))
    })
}
