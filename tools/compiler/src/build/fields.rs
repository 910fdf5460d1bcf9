//! The fields that stand for a model's inputs or outputs.

use std::collections::{HashMap, HashSet};

use pdc_format::ragged;
use pdc_ir::Type;

/// An input or an output.
#[derive(Clone, Copy)]
pub(super) struct Port<'p> {
    pub name: &'p str,
    pub ty: &'p Type,
    pub optional: bool,
}

/// A dense tensor, or a ragged one with all its offsets.
pub(super) struct Field<'p> {
    /// Valid as a raw identifier, and unique.
    pub identifier: String,
    pub port: Port<'p>,
    pub levels: usize,
}

pub(super) fn fields<'p>(ports: &[Port<'p>]) -> Vec<Field<'p>> {
    let levels =
        ragged::levels(ports.iter().map(|port| (port.name, port.ty.dtype, port.ty.rank())));
    // Offsets have longer names than their rows, so this order meets the rows first.
    let mut order = Vec::from_iter(0..ports.len());
    order.sort_by_key(|&index| ports[index].name.len());
    let mut is_offsets = vec![false; ports.len()];
    for index in order {
        if !is_offsets[index] {
            levels[index].iter().for_each(|&level| is_offsets[level] = true);
        }
    }

    let mut identifiers = Identifiers::reserving(ports);
    let own_fields = (0..ports.len()).filter(|&index| !is_offsets[index]);
    let field = |index: usize| {
        let port = ports[index];
        let levels = &levels[index];
        let optional = port.optional && levels.iter().all(|&level| ports[level].optional);
        let identifier = identifiers.next(port.name);
        Field { identifier, port: Port { optional, ..port }, levels: levels.len() }
    };
    own_fields.map(field).collect()
}

/// A name that is an identifier already stays as it is. The others take what is left.
struct Identifiers {
    taken: HashSet<String>,
    /// The last number that was appended to each stem.
    suffixes: HashMap<String, usize>,
}

impl Identifiers {
    fn reserving(ports: &[Port]) -> Identifiers {
        let taken = ports.iter().map(|port| port.name.into()).collect();
        Identifiers { taken, suffixes: HashMap::new() }
    }

    fn next(&mut self, name: &str) -> String {
        if is_identifier(name) {
            return name.into();
        }
        let stem = snake_case(name);
        let stem = if is_identifier(&stem) { stem } else { snake_case(&format!("tensor_{stem}")) };
        let suffix = self.suffixes.entry(stem.clone()).or_insert(1);
        let mut identifier = stem.clone();
        while !self.taken.insert(identifier.clone()) {
            *suffix += 1;
            identifier = format!("{stem}_{suffix}");
        }
        identifier
    }
}

/// Whether a name is in snake case, and can follow `r#`.
pub(super) fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_lowercase())
        && name == snake_case(name)
        && !["crate", "self", "super"].contains(&name)
}

/// The ASCII words of a name, in lower case and joined by `_`.
fn snake_case(name: &str) -> String {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if previous.is_ascii_lowercase() && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
        previous = letter;
    }
    Vec::from_iter(spaced.split_whitespace()).join("_")
}
