//! Einstein summation, as matrix products from left to right.

use std::collections::BTreeMap;

use pdc_ir::{Builder, Dim, ReduceOp, Result, Span, Value};

use crate::tensor::collapse;

/// The name of an axis.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One that `...` stands for, by its negative place from the last of those.
    Unnamed(isize),
    Letter(char),
}

/// A value with a label for each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

/// Evaluates an equation such as `"...ij,...jk->...ik"`.
pub fn einsum(b: &mut Builder, equation: &str, operands: &[Value]) -> Result<Value> {
    let (terms, output) = parse(b, equation, operands)
        .map_err(|cause| b.error(format!("the equation {equation:?} {cause}")))?;
    let mut sizes = BTreeMap::new();
    let mut last_use = BTreeMap::new();
    for (index, term) in terms.iter().enumerate() {
        for (&label, &size) in term.labels.iter().zip(b.shape(term.value)) {
            sizes
                .entry(label)
                .and_modify(|all: &mut Dim| *all = all.broadcast(size))
                .or_insert(size);
            last_use.insert(label, index);
        }
    }

    let mut product: Option<Term> = None;
    for (index, term) in terms.into_iter().enumerate() {
        let is_needed = |label: &Label| output.contains(label) || last_use[label] > index;
        let shape: Vec<Dim> = term.labels.iter().map(|label| sizes[label]).collect();
        let term = Term { value: b.broadcast(term.value, &shape)?, ..term }.diagonal(b)?;
        let earlier = product.as_ref().map_or(&[][..], |product| &product.labels);
        let term = term.sum(b, |label| is_needed(label) || earlier.contains(label))?;
        product = Some(match product {
            Some(product) => product.contract(b, term, is_needed)?,
            None => term,
        });
    }
    let product = product.ok_or_else(|| b.error("there is nothing to sum"))?;
    product.arranged(b, &output)
}

fn parse(
    b: &Builder,
    equation: &str,
    operands: &[Value],
) -> Result<(Vec<Term>, Vec<Label>), String> {
    let equation = equation.replace(' ', "");
    let (inputs, output) = match equation.split_once("->") {
        Some((inputs, output)) => (inputs, Some(output)),
        None => (equation.as_str(), None),
    };
    if inputs.split(',').count() != operands.len() {
        return Err(format!("does not take {} operands", operands.len()));
    }
    let mut terms = Vec::new();
    let mut uses = BTreeMap::<Label, usize>::new();
    for (text, &value) in inputs.split(',').zip(operands) {
        let letters = text.chars().filter(|&character| character != '.').count();
        let labels = parse_labels(text, b.rank(value).saturating_sub(letters))?;
        if labels.len() != b.rank(value) {
            return Err(format!("has {text:?} for {}", b.ty(value)));
        }
        labels.iter().for_each(|&label| *uses.entry(label).or_default() += 1);
        terms.push(Term { value, labels });
    }

    let is_unnamed = |label: &Label| matches!(label, Label::Unnamed(_));
    let output: Vec<Label> = match output {
        Some(text) => parse_labels(text, uses.keys().filter(|label| is_unnamed(label)).count())?,
        None => {
            uses.keys().copied().filter(|label| is_unnamed(label) || uses[label] == 1).collect()
        }
    };
    if output.iter().any(|label| uses.remove(label).is_none()) {
        return Err("has a letter in its result twice, or in no operand".into());
    }
    Ok((terms, output))
}

fn parse_labels(text: &str, unnamed: usize) -> Result<Vec<Label>, String> {
    let (before, unnamed, after) = match text.split_once("...") {
        Some((before, after)) => (before, unnamed as isize, after),
        None => (text, 0, ""),
    };
    let letter = |character: char| match character.is_ascii_alphabetic() {
        true => Ok(Label::Letter(character)),
        false => Err(format!("has {character:?} where a letter belongs")),
    };
    let unnamed = (-unnamed..0).map(|place| Ok(Label::Unnamed(place)));
    before.chars().map(letter).chain(unnamed).chain(after.chars().map(letter)).collect()
}

impl Term {
    /// Merges the axes that have one label.
    fn diagonal(mut self, b: &mut Builder) -> Result<Term> {
        let repeat = |labels: &[Label]| {
            (0..labels.len()).find_map(|second| {
                let first = labels[..second].iter().position(|&label| label == labels[second])?;
                Some((first, second))
            })
        };
        while let Some((first, second)) = repeat(&self.labels) {
            let size = b.shape(self.value)[first];
            let adjacent = b.move_axis(self.value, second, first + 1)?;
            let mut shape = b.ty(adjacent).with_dim(first, size * size).shape;
            shape.remove(first + 1);
            let merged = b.reshape(adjacent, &shape)?;
            self.value = b.slice(merged, first, Span { start: Dim::ZERO, step: size + 1, size })?;
            self.labels.remove(second);
        }
        Ok(self)
    }

    /// Sums the axes that are not kept.
    fn sum(mut self, b: &mut Builder, is_kept: impl Fn(&Label) -> bool) -> Result<Term> {
        let axes: Vec<usize> =
            (0..self.labels.len()).filter(|&axis| !is_kept(&self.labels[axis])).collect();
        self.value = collapse(b, ReduceOp::Sum, self.value, &axes)?;
        self.labels.retain(is_kept);
        Ok(self)
    }

    /// The product, summed over the shared axes that are not kept.
    fn contract(
        self,
        b: &mut Builder,
        other: Term,
        is_kept: impl Fn(&Label) -> bool,
    ) -> Result<Term> {
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            self.labels.iter().partition(|label| other.labels.contains(label));
        let columns: Vec<Label> =
            other.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let (batch, summed): (Vec<Label>, Vec<Label>) = shared.into_iter().partition(is_kept);

        let shape =
            [self.sizes(b, &batch), self.sizes(b, &rows), other.sizes(b, &columns)].concat();
        let left = self.matrices(b, &batch, [&rows, &summed])?;
        let right = other.matrices(b, &batch, [&summed, &columns])?;
        let product = if summed.is_empty() { b.mul(left, right)? } else { b.matmul(left, right)? };
        let product = b.cast(product, b.dtype(left))?;
        Ok(Term { value: b.reshape(product, &shape)?, labels: [batch, rows, columns].concat() })
    }

    /// The value as `[batch..., rows, columns]`.
    fn matrices(&self, b: &mut Builder, batch: &[Label], sides: [&[Label]; 2]) -> Result<Value> {
        let mut shape = self.sizes(b, batch);
        shape.extend(sides.map(|side| self.sizes(b, side).iter().product::<Dim>()));
        let arranged = self.arranged(b, &[batch, sides[0], sides[1]].concat())?;
        b.reshape(arranged, &shape)
    }

    fn arranged(&self, b: &mut Builder, order: &[Label]) -> Result<Value> {
        b.transpose(self.value, &self.axes(order))
    }

    fn sizes(&self, b: &Builder, labels: &[Label]) -> Vec<Dim> {
        self.axes(labels).into_iter().map(|axis| b.shape(self.value)[axis]).collect()
    }

    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }
}
