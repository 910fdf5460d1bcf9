//! The arguments of a call, as a lowering sees them. It asks for the form that it needs, and it
//! does not matter whether the file has an attribute or a tensor.

use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, DType, Dim, Result, Scalar, Tensor, Value};
use pdc_ops::tensor::axes::wrap_axis;
use pdc_ops::tensor::{flatten, read_list, to_list, to_scalar};

use super::invalid;
use super::ops::harmless::is_observed_range;
use super::program::{Argument, Call, Named, Variable, dtype_of_code, dtype_of_name};
use super::table::letters;
use crate::items::Item;
use crate::ledger::{Content, Entry, Ledger};

/// Tensors with more elements than this are data, even if they are constant.
const MAX_SETTING_LENGTH: usize = 256;

pub struct Node<'a> {
    call: &'a Call,
    /// For each argument, what its variables hold, and all their elements if those are known.
    operands: Vec<(Vec<Item>, Option<Vec<Scalar>>)>,
    pub ledger: Ledger<'a>,
}

pub fn ledger_of(arguments: &[Named]) -> Ledger<'_> {
    arguments.iter().map(entry).collect()
}

fn entry(named: &Named) -> Entry<'_> {
    let content = match &named.argument {
        Argument::Variables(_) => Content::Input,
        Argument::Text(text) => Content::Text(text.as_bytes()),
        Argument::Numbers(numbers) => match numbers[..] {
            [] => Content::Text(&[]),
            [number] => Content::Number(number.to_f64()),
            _ => Content::Other,
        },
    };
    Entry::new(&named.name, content).settled_if(named.is_listed || is_observed_range(&named.name))
}

fn missing(name: &str) -> pdc_ir::Error {
    invalid(format!("the argument {name} is missing"))
}

impl<'a> Node<'a> {
    pub fn new(
        b: &mut Builder,
        call: &'a Call,
        mut read: impl FnMut(&mut Builder, Variable) -> Result<Item>,
    ) -> Result<Node<'a>> {
        let mut operands = Vec::new();
        for Named { argument, .. } in &call.arguments {
            let Argument::Variables(variables) = argument else { break };
            let items = variables.iter().map(|&it| read(b, it)).collect::<Result<Vec<_>>>()?;
            let known = items.iter().map(|item| b.known_tensor(item.tensor().ok()?));
            let known = known.map(|tensor| tensor.filter(|it| it.count() <= MAX_SETTING_LENGTH));
            let known: Option<Vec<&Tensor>> = known.collect();
            let numbers = known.map(|all| all.iter().flat_map(|it| it.scalars()).collect());
            operands.push((items, numbers));
        }
        Ok(Node { call, operands, ledger: ledger_of(&call.arguments) })
    }

    /// The position of the argument that counts, which has then been read if it `is_usable`. So
    /// have those that it overrides.
    fn position(&self, name: &str, is_usable: fn(&Argument) -> bool) -> Option<usize> {
        let arguments = &self.call.arguments;
        let has_key = |at: &usize| arguments[*at].key.chars().eq(letters(name));
        let Some(first) = (0..arguments.len()).find(has_key) else {
            self.ledger.miss(name);
            return None;
        };
        if !is_usable(&arguments[first].argument) {
            return None;
        }
        (first..arguments.len()).filter(has_key).for_each(|at| self.ledger.read(at));
        Some(first)
    }

    /// How many variables take a result.
    pub fn result_count(&self, result: usize) -> usize {
        self.call.results.get(result).map_or(0, Vec::len)
    }

    /// What the variables of an argument hold. An attribute has none.
    pub fn items(&self, name: &str) -> &[Item] {
        let position = self.position(name, |argument| matches!(argument, Argument::Variables(_)));
        position.map_or(&[], |at| &self.operands[at].0)
    }

    pub fn item(&self, name: &str) -> Result<&Item> {
        self.items(name).first().ok_or_else(|| missing(name))
    }

    /// A tensor with its offsets, which may be none.
    pub fn ragged(&self, name: &str) -> Result<Ragged> {
        self.item(name)?.ragged()
    }

    pub fn raggeds(&self, name: &str) -> Result<Vec<Ragged>> {
        self.items(name).iter().map(Item::ragged).collect()
    }

    pub fn tensor(&self, name: &str) -> Result<Value> {
        Ok(self.ragged(name)?.rows)
    }

    /// The tensor `x`.
    pub fn x(&self) -> Result<Value> {
        self.tensor("x")
    }

    pub fn optional(&self, name: &str) -> Result<Option<Value>> {
        self.items(name).first().map(|_| self.tensor(name)).transpose()
    }

    /// A list of at least one tensor.
    pub fn tensors(&self, name: &str) -> Result<Vec<Value>> {
        self.item(name)?;
        Ok(self.raggeds(name)?.into_iter().map(|tensor| tensor.rows).collect())
    }

    /// Numbers that must be known at compile time. An absent argument has none.
    pub fn numbers(&self, name: &str) -> Result<&[Scalar]> {
        let Some(at) = self.position(name, |_| true) else { return Ok(&[]) };
        match &self.call.arguments[at].argument {
            Argument::Numbers(numbers) => Ok(numbers),
            Argument::Variables(_) => self.operands[at].1.as_deref().ok_or_else(|| {
                invalid(format!("the argument {name} must be known when the model is compiled"))
            }),
            Argument::Text(_) => Err(invalid(format!("the argument {name} must be a number"))),
        }
    }

    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        Ok(self.numbers(name)?.iter().map(|it| it.cast(DType::I64).to_i128() as i64).collect())
    }

    pub fn floats(&self, name: &str) -> Result<Vec<f64>> {
        Ok(self.numbers(name)?.iter().map(|number| number.to_f64()).collect())
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.ints(name)?.first().copied().unwrap_or(default))
    }

    pub fn float(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.numbers(name)?.first().map_or(default, |number| number.to_f64()))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// Positive numbers, such as strides, which are 1 if they are left out.
    pub fn counts(&self, name: &str, length: usize) -> Result<Vec<usize>> {
        let given = self.ints(name)?;
        let are_fit = given.iter().all(|count| (1..=i32::MAX.into()).contains(count));
        match given.len() {
            0 => Ok(vec![1; length]),
            _ if are_fit && given.len() == length => {
                Ok(given.iter().map(|&n| n as usize).collect())
            }
            _ => Err(invalid(format!("{name} must be {length} positive numbers, not {given:?}"))),
        }
    }

    pub fn count(&self, name: &str) -> Result<usize> {
        Ok(self.counts(name, 1)?[0])
    }

    /// One of `rank` axes, which counts from the end if it is negative.
    pub fn axis(&self, name: &str, default: i64, rank: usize) -> Result<usize> {
        wrap_axis(self.int(name, default)?, rank)
    }

    pub fn text(&self, name: &str, default: &'a str) -> &'a str {
        let position = self.position(name, |argument| matches!(argument, Argument::Text(_)));
        match position.map(|at| &self.call.arguments[at].argument) {
            Some(Argument::Text(text)) => text,
            _ => default,
        }
    }

    /// The error for a text that is none of those that are supported.
    pub fn unknown(&self, name: &str) -> pdc_ir::Error {
        invalid(format!("the {name} {:?} is not supported", self.text(name, "")))
    }

    /// The argument `dtype`, unless it is left open.
    pub fn dtype(&self) -> Result<Option<DType>> {
        match self.text("dtype", "") {
            "" => {
                self.ints("dtype")?.into_iter().find(|&it| it >= 0).map(dtype_of_code).transpose()
            }
            name if name.starts_with("Undefined") => Ok(None),
            name => DType::from_name(name).map_or_else(|| dtype_of_name(name), Ok).map(Some),
        }
    }

    /// One number, which may be data, as a scalar of the given type.
    pub fn scalar(&self, b: &mut Builder, name: &str, dtype: DType) -> Result<Option<Value>> {
        // A weight stays tied to its constant, so that it can be differentiated.
        let Some(tensor) = self.optional(name)? else {
            return Ok(self.numbers(name)?.first().map(|&number| b.scalar(dtype, number)));
        };
        let scalar = to_scalar(b, tensor)?;
        b.cast(scalar, dtype).map(Some)
    }

    /// Integers, which may be data, as one `i64` vector of a fixed length.
    pub fn list(&self, b: &mut Builder, name: &str) -> Result<Value> {
        if let Ok(known) = self.ints(name) {
            return Ok(b.constant(Tensor::vector(&known)));
        }
        let mut parts = self.tensors(name)?;
        for part in &mut parts {
            let whole = b.cast(*part, DType::I64)?;
            *part = flatten(b, whole)?;
        }
        let joined = b.concat(&parts, 0)?;
        Ok(to_list(b, joined)?.0)
    }

    /// The same as dims.
    pub fn dims(&self, b: &mut Builder, name: &str) -> Result<Vec<Dim>> {
        let list = self.list(b, name)?;
        read_list(b, list, i64::MIN)
    }

    /// The same, where a negative one that is data fails the run.
    pub fn sizes(&self, b: &mut Builder, name: &str) -> Result<Vec<Dim>> {
        let list = self.list(b, name)?;
        read_list(b, list, 0)
    }

    /// The first of those.
    pub fn size(&self, b: &mut Builder, name: &str) -> Result<Dim> {
        self.sizes(b, name)?.first().copied().ok_or_else(|| missing(name))
    }
}
