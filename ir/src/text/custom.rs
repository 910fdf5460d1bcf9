//! A custom operator's name, version and attributes, as in
//! `"Warp", version=1, with=["gain" float 0.5, "axes" ints [1, 2]]`.

use super::attribute::{Attribute, Attributes, BARE, Spelled};
use super::failure::{Failure, Parsed};
use super::token::{expect, integer, skip_gap, string, word};
use crate::custom::{Attribute as Setting, Operator};
use crate::{DType, Real, Tensor};

pub(super) fn spell_operator(out: &mut Spelled, operator: &Operator) {
    out.put(BARE, &operator.name);
    out.put("version", &operator.version);
    out.put_unless("with", &Vec::from_iter(operator.attributes.clone()), Vec::new());
}

pub(super) fn read_operator<'s>(given: &mut Attributes<'s>) -> Parsed<'s, Operator> {
    let name: String = given.bare("the operator's name in quotes")?;
    let mut operator = Operator::new(name, given.required("version")?);
    for (name, value) in given.optional::<Vec<(String, Setting)>>("with")?.unwrap_or_default() {
        if operator.attributes.contains_key(&name) {
            return Err(Failure::new(given.op, format!("the attribute {name:?} is given twice")));
        }
        operator.attributes.insert(name, value);
    }
    Ok(operator)
}

macro_rules! integers {
    ($($ty:ty)*) => {$(
        impl Attribute for $ty {
            fn spell(&self) -> String {
                self.to_string()
            }

            fn read<'s>(input: &mut &'s str) -> Parsed<'s, $ty> {
                integer(input)
            }
        }
    )*};
}

integers!(u8 u32 i64);

impl Attribute for (String, Setting) {
    fn spell(&self) -> String {
        let (kind, value) = match &self.1 {
            Setting::Int(value) => ("int", value.spell()),
            Setting::Float(value) => ("float", Real::from(*value).spell()),
            Setting::Text(value) => ("text", value.spell()),
            Setting::Bytes(values) => ("bytes", values.spell()),
            Setting::Ints(values) => ("ints", values.spell()),
            Setting::Floats(values) => {
                ("floats", Vec::from_iter(values.iter().copied().map(Real::from)).spell())
            }
            Setting::Texts(values) => ("texts", values.spell()),
            Setting::Tensor { dtype, shape, bytes } => {
                (dtype.name(), format!("{} {}", shape.spell(), bytes.spell()))
            }
            other => unreachable!("{other:?} has no spelling"),
        };
        format!("{:?} {kind} {value}", self.0)
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, Self> {
        let name = string(input)?;
        skip_gap(input);
        let kind = expect(input, "a kind of attribute, such as int, floats or text", word)?;
        skip_gap(input);
        let value = match (kind, DType::from_name(kind)) {
            ("int", _) => Setting::Int(integer(input)?),
            ("float", _) => Setting::Float(Real::read(input)?.get()),
            ("text", _) => Setting::Text(string(input)?),
            ("bytes", _) => Setting::Bytes(Vec::read(input)?),
            ("ints", _) => Setting::Ints(Vec::read(input)?),
            ("floats", _) => {
                Setting::Floats(Vec::read(input)?.into_iter().map(Real::get).collect())
            }
            ("texts", _) => Setting::Texts(Vec::read(input)?),
            (_, Some(dtype)) => {
                let shape: Vec<usize> = Vec::read(input)?;
                let bytes: Vec<u8> = Vec::read(input)?;
                let tensor = Tensor::from_bytes(dtype, &shape, bytes);
                let tensor = tensor.map_err(|error| Failure::refusal(kind, &error))?;
                Setting::Tensor { dtype, shape, bytes: tensor.bytes().into() }
            }
            _ => return Err(Failure::new(kind, format!("there is no kind of attribute `{kind}`"))),
        };
        Ok((name, value))
    }
}
