//! What a name in a model can stand for, and how it passes through control flow as plain tensors.

use std::collections::HashSet;

use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, Code, DType, Dim, Error, ErrorKind, Result, Symbol, Type, Value};

use super::any_rank::AnyRank;
use super::sequence::{Element, Packed, Sequence};

/// A tensor, or a structure that is made of tensors.
#[derive(Clone, Debug)]
pub enum Item {
    Tensor(Value),
    /// A tensor whose element type is a code that no [`DType`] is, with a byte for each element.
    Coded(Value, Code),
    AnyRank(AnyRank),
    Sequence(Sequence),
    /// Rows, and then the offsets of each level: all tensors, or all sequences of one length.
    Ragged(Vec<Item>),
    /// An optional that is known to hold nothing.
    Nothing,
    /// An optional, whose content means something only if the `bool` scalar holds.
    Maybe(Value, Box<Item>),
}

impl From<Value> for Item {
    fn from(value: Value) -> Item {
        Item::Tensor(value)
    }
}

impl From<Ragged> for Item {
    fn from(Ragged { rows, offsets }: Ragged) -> Item {
        Item::from_parts([rows].into_iter().chain(offsets).map(Item::from).collect())
    }
}

fn mismatch(message: String) -> Error {
    Error::new(ErrorKind::Type, message)
}

fn needs_one_rank() -> Error {
    mismatch("a tensor of one rank is needed, but this one's depends on the run".into())
}

impl Item {
    /// The tensor, if it is one.
    pub fn tensor(&self) -> Result<Value> {
        match self {
            Item::Tensor(value) => Ok(*value),
            Item::Coded(_, code) => Err(mismatch(format!(
                "elements of {} can only be moved, dequantised or cast",
                code.name()
            ))),
            Item::AnyRank(_) => Err(needs_one_rank()),
            Item::Sequence(_) => Err(mismatch("a tensor is needed, not a sequence".into())),
            _ => Err(mismatch("a tensor is needed, not an optional".into())),
        }
    }

    /// The tensor and its offsets, if it has any.
    pub fn ragged(&self) -> Result<Ragged> {
        let parts: Vec<Value> = self.parts().iter().map(Item::tensor).collect::<Result<_>>()?;
        Ok(Ragged::new(parts[0], parts[1..].to_vec()))
    }

    /// Its rows, and then its offsets.
    pub fn parts(&self) -> &[Item] {
        if let Item::Ragged(parts) = self { parts } else { std::slice::from_ref(self) }
    }

    /// The item that has these [`parts`](Self::parts).
    pub fn from_parts(mut parts: Vec<Item>) -> Item {
        if parts.len() == 1 { parts.remove(0) } else { Item::Ragged(parts) }
    }

    /// The same structure, with `map` applied to each value in it.
    pub(super) fn map(&self, map: &mut dyn FnMut(Value) -> Value) -> Item {
        match self {
            Item::Tensor(value) => Item::Tensor(map(*value)),
            Item::Coded(codes, code) => Item::Coded(map(*codes), *code),
            Item::AnyRank(tensor) => {
                Item::AnyRank(AnyRank { elements: map(tensor.elements), ..tensor.clone() })
            }
            Item::Sequence(Sequence::List(values)) => {
                Item::Sequence(Sequence::List(values.iter().copied().map(map).collect()))
            }
            Item::Sequence(Sequence::Packed(Packed { data, table, shape })) => {
                let packed = Packed { data: map(*data), table: map(*table), shape: shape.clone() };
                Item::Sequence(Sequence::Packed(packed))
            }
            Item::Ragged(parts) => Item::Ragged(parts.iter().map(|part| part.map(map)).collect()),
            Item::Nothing => Item::Nothing,
            Item::Maybe(present, content) => Item::Maybe(map(*present), content.map(map).into()),
        }
    }

    /// The values that some items are made of.
    pub fn values(items: &[Item]) -> Vec<Value> {
        let mut values = Vec::new();
        for item in items {
            item.map(&mut |value| {
                values.push(value);
                value
            });
        }
        values
    }

    /// The same items, made of others in place of their [`values`](Self::values).
    pub fn with_values(items: &[Item], values: &[Value]) -> Vec<Item> {
        let mut values = values.iter().copied();
        let mut next = |_| values.next().expect("there is a new value for each old one");
        items.iter().map(|item| item.map(&mut next)).collect()
    }
}

/// The form that items take where two paths meet: after a branch, or at the head of a loop.
#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    Tensor(DType, usize),
    Coded(Code, usize),
    /// With nothing known of its elements if it is always empty.
    Sequence(Option<Element>),
    Ragged(Vec<Layout>),
    Nothing,
    Maybe(Box<Layout>),
}

impl Layout {
    /// The layout of an item, which does not mention the `local` symbols.
    pub fn of(b: &Builder, item: &Item, local: &HashSet<Symbol>) -> Result<Layout> {
        Ok(match item {
            &Item::Tensor(value) => Layout::Tensor(b.dtype(value), b.rank(value)),
            &Item::Coded(codes, code) => Layout::Coded(code, b.rank(codes)),
            Item::AnyRank(_) => return Err(needs_one_rank()),
            Item::Sequence(sequence) => {
                Layout::Sequence(sequence.element(b)?.map(|element| element.without(local)))
            }
            Item::Ragged(parts) => Layout::Ragged(layouts_of(b, parts, local)?),
            Item::Nothing => Layout::Nothing,
            Item::Maybe(_, content) => Layout::Maybe(Layout::of(b, content, local)?.into()),
        })
    }

    /// The layout that holds the items of both.
    pub fn join(&self, other: &Layout) -> Result<Layout> {
        use Layout::{Coded, Maybe, Nothing, Ragged, Sequence, Tensor};
        Ok(match (self, other) {
            _ if self == other => self.clone(),
            (Maybe(a), Maybe(b)) => Maybe(a.join(b)?.into()),
            (Nothing, Maybe(a)) | (Maybe(a), Nothing) => Maybe(a.clone()),
            (Nothing, a) | (a, Nothing) => Maybe(a.clone().into()),
            (Maybe(a), b) | (b, Maybe(a)) => Maybe(a.join(b)?.into()),
            (Sequence(None), Sequence(a)) | (Sequence(a), Sequence(None)) => Sequence(a.clone()),
            (Sequence(Some(a)), Sequence(Some(b))) => Sequence(Some(a.join(b)?)),
            (Sequence(None), Ragged(parts)) | (Ragged(parts), Sequence(None))
                if matches!(parts[0], Sequence(_)) =>
            {
                Ragged(parts.clone())
            }
            (Ragged(a), Ragged(b)) if a.len() == b.len() => Ragged(join_all(a, b)?),
            (Ragged(_), _) | (_, Ragged(_)) => {
                return Err(mismatch("a value has more levels of offsets on one path".into()));
            }
            (Tensor(a, a_rank), Tensor(b, b_rank)) => {
                return Err(mismatch(format!(
                    "a value is {a} of rank {a_rank} on one path and {b} of rank {b_rank} on another"
                )));
            }
            (Coded(..), _) | (_, Coded(..)) => {
                return Err(mismatch("a value has another type or rank on each path".into()));
            }
            _ => return Err(mismatch("a value is a sequence on one path only".into())),
        })
    }

    /// Converts an item that this layout holds, so that its values are those that the layout has.
    pub fn conform(&self, b: &mut Builder, item: &Item) -> Result<Item> {
        Ok(match (self, item) {
            (Layout::Sequence(Some(element)), Item::Sequence(sequence)) => {
                Item::Sequence(Sequence::Packed(sequence.pack(b, element)?))
            }
            (Layout::Ragged(layouts), Item::Ragged(parts)) => {
                Item::Ragged(conform_all(b, layouts, parts)?)
            }
            (Layout::Ragged(layouts), empty) => {
                Item::Ragged(conform_all(b, layouts, &vec![empty.clone(); layouts.len()])?)
            }
            (Layout::Maybe(layout), _) => {
                let (present, content) = match item {
                    Item::Maybe(present, content) => (*present, Item::clone(content)),
                    Item::Nothing => (b.scalar(DType::Bool, false), layout.filler(b)?),
                    content => (b.scalar(DType::Bool, true), content.clone()),
                };
                Item::Maybe(present, layout.conform(b, &content)?.into())
            }
            _ => item.clone(),
        })
    }

    /// What an empty optional holds.
    fn filler(&self, b: &mut Builder) -> Result<Item> {
        Ok(match *self {
            Layout::Tensor(dtype, rank) => {
                b.full(&Type::new(dtype, vec![Dim::ZERO; rank]), 0)?.into()
            }
            Layout::Coded(code, rank) => {
                Item::Coded(Layout::Tensor(code.dtype(), rank).filler(b)?.tensor()?, code)
            }
            Layout::Sequence(_) => Item::Sequence(Sequence::List(Vec::new())),
            Layout::Ragged(ref parts) => {
                Item::Ragged(parts.iter().map(|part| part.filler(b)).collect::<Result<_>>()?)
            }
            _ => Item::Nothing,
        })
    }
}

/// The symbols that the nodes of a region bind, which mean nothing outside it.
pub fn local_symbols(b: &Builder) -> HashSet<Symbol> {
    let graph = b.graph();
    graph.nodes().iter().flat_map(|node| graph.bound_symbols(node)).collect()
}

/// Each item [conformed](Layout::conform) to its layout.
pub fn conform_all(b: &mut Builder, layouts: &[Layout], items: &[Item]) -> Result<Vec<Item>> {
    layouts.iter().zip(items).map(|(layout, item)| layout.conform(b, item)).collect()
}

/// The layout of each item.
pub fn layouts_of(b: &Builder, items: &[Item], local: &HashSet<Symbol>) -> Result<Vec<Layout>> {
    items.iter().map(|item| Layout::of(b, item, local)).collect()
}

/// The layouts that hold the items of two paths.
pub fn join_all(first: &[Layout], second: &[Layout]) -> Result<Vec<Layout>> {
    same_count(first.len(), second.len())?;
    first.iter().zip(second).map(|(first, second)| first.join(second)).collect()
}

/// Refuses two paths that give different numbers of items.
pub(super) fn same_count(first: usize, second: usize) -> Result<()> {
    if first == second {
        return Ok(());
    }
    Err(mismatch(format!("there are {first} values on one path and {second} on another")))
}
