//! Ragged inputs that share their sizes must be divided alike, since row-wise ops may pair their
//! rows.

use std::collections::HashMap;

use pdc_ir::formula::of;
use pdc_ir::{Dim, Origin, Program, Result, Rewriter};

use crate::Error;

/// The program with a check that ragged inputs have equal offsets, wherever one symbol counts their
/// rows and their levels have the same types.
pub fn compare_offsets(program: Program) -> crate::Result<Program> {
    let levels = program.input_levels();
    let pairs = alike(&program, &levels);
    if pairs.is_empty() {
        return Ok(program);
    }
    pdc_ir::verify(&program).and_then(|()| compare(&program, &pairs)).map_err(Error::Model)
}

/// The positions, among the inputs, of offsets that must be equal.
fn alike(program: &Program, levels: &[Vec<usize>]) -> Vec<[usize; 2]> {
    let size = |input: usize| program.graph().shape(program.graph().inputs()[input])[0];
    let mut firsts = HashMap::<Vec<Dim>, usize>::new();
    let mut pairs = Vec::new();
    for (input, own) in levels.iter().enumerate() {
        if !own.is_empty() && size(input).as_size().is_none() {
            let sizes = own.iter().chain([&input]).map(|&it| size(it)).collect();
            let first = *firsts.entry(sizes).or_insert(input);
            pairs.extend(levels[first].iter().zip(own).map(|(&a, &b)| [a, b]));
        }
    }
    pairs.retain(|[a, b]| a != b);
    pairs
}

fn compare(program: &Program, pairs: &[[usize; 2]]) -> Result<Program> {
    let graph = program.graph();
    let mut rewriter = Rewriter::new(graph);
    for pair in pairs {
        let offsets = rewriter.values(&pair.map(|input| graph.inputs()[input]));
        let [first, second] = pair.map(|input| &program.inputs()[input].name);
        let message = format!("the offsets {first:?} and {second:?} disagree");
        rewriter.builder.set_origin(Origin::new("input", second));
        rewriter.builder.require_all(of(offsets[0]).equal(offsets[1]), "offset", &message)?;
    }
    graph.nodes().iter().try_for_each(|node| rewriter.copy(node))?;
    program.with_graph(rewriter.finish())
}
