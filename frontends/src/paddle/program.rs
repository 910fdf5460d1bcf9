//! The form that both readers give: statements that read and write variables.

use std::collections::BTreeMap;
use std::fmt;

use pdc_ir::{DType, Origin, Result, Scalar, Tensor};

use super::proto::TensorDesc;
use super::table::{self, Format, Operator};
use super::{invalid, unfit};
use crate::{Error, Unsupported};

/// A position in [`ParsedProgram::names`].
pub type Variable = usize;

/// A Paddle program as read from a file of either format.
#[derive(Default)]
pub struct ParsedProgram {
    pub names: Vec<String>,
    pub feeds: Vec<Feed>,
    /// The name of each output, and the variable that holds it at the end.
    pub fetches: Vec<(String, Variable)>,
    /// In the order of the weights file.
    pub stored: Vec<Stored>,
    pub body: Vec<Statement>,
}

pub struct Feed {
    pub name: String,
    pub variable: Variable,
    pub declared: Declared,
    /// How many vectors of offsets it has.
    pub levels: usize,
}

/// A variable that starts with a saved value.
pub struct Stored {
    pub name: String,
    pub variable: Variable,
    pub declared: Declared,
    /// Whether the file says that it trains.
    pub is_trainable: bool,
}

pub struct Statement {
    pub origin: Origin,
    pub action: Action,
}

pub enum Action {
    Call(Call),
    /// Pairs of a target and a source. All sources are read before any target is written.
    Copy(Vec<(Variable, Variable)>),
    /// The blocks are for a condition that holds, and for one that does not.
    Branch(Control<2>),
    /// The block runs as long as the condition, which it overwrites, holds.
    Loop(Control<1>),
}

pub struct Call {
    pub operator: &'static Operator,
    /// Of two with one key, the first counts.
    pub arguments: Vec<Named>,
    /// The variables of each result in the operator's signature.
    pub results: Vec<Vec<Variable>>,
}

pub struct Named {
    /// As the file spells it.
    pub name: String,
    /// What lowerings find it by.
    pub key: String,
    /// Whether the operator's signature lists it.
    pub is_listed: bool,
    pub argument: Argument,
}

/// What one format has as an attribute, the other often has as an operand.
#[derive(Clone)]
pub enum Argument {
    Variables(Vec<Variable>),
    Numbers(Vec<Scalar>),
    Text(String),
}

pub struct Control<const BLOCKS: usize> {
    pub condition: Variable,
    pub blocks: [Vec<Statement>; BLOCKS],
    /// The variables whose values the blocks need from outside. Pruning finds them.
    pub reads: Vec<Variable>,
    /// Likewise, those that the blocks may write and that are needed afterwards.
    pub writes: Vec<Variable>,
}

impl<const BLOCKS: usize> Control<BLOCKS> {
    pub fn new(condition: Variable, blocks: [Vec<Statement>; BLOCKS]) -> Self {
        Control { condition, blocks, reads: Vec::new(), writes: Vec::new() }
    }
}

impl Action {
    pub fn at(self, origin: &Origin) -> Statement {
        Statement { origin: origin.clone(), action: self }
    }
}

/// A program that a reader is still adding to.
#[derive(Default)]
pub struct Draft {
    pub program: ParsedProgram,
    missing: BTreeMap<String, Unsupported>,
}

impl Draft {
    pub fn variable(&mut self, name: impl Into<String>) -> Variable {
        self.program.names.push(name.into());
        self.program.names.len() - 1
    }

    /// The operator of a source node. If there is none, [`finish`](Self::finish) will say so.
    pub fn operator(&mut self, format: Format, origin: &Origin) -> Option<&'static Operator> {
        let found = table::find(format, origin.kind());
        if found.is_none() {
            let operator = origin.kind().to_owned();
            let first = Unsupported { operator, first_use: origin.clone(), uses: 0 };
            self.missing.entry(first.operator.clone()).or_insert(first).uses += 1;
        }
        found
    }

    /// Unsupported operators come before any other fault, which they may have caused.
    pub fn finish(self, body: Result<Vec<Statement>>) -> Result<ParsedProgram, Error> {
        if !self.missing.is_empty() {
            return Err(Error::Unsupported(self.missing.into_values().collect()));
        }
        let mut program = ParsedProgram { body: body?, ..self.program };
        if program.fetches.is_empty() {
            return Err(unfit(
                "the program fetches nothing, so it is no inference model: export one with \
                 `paddle.jit.save` or `paddle.static.save_inference_model`",
            ));
        }
        program.stored.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(program)
    }
}

/// The type of a tensor as a file states it. A negative size is unknown.
#[derive(Clone, PartialEq)]
pub struct Declared {
    pub dtype: DType,
    pub dims: Vec<i64>,
}

impl Declared {
    pub fn of_desc(desc: &TensorDesc) -> Result<Declared> {
        Ok(Declared { dtype: dtype_of_code(desc.data_type.into())?, dims: desc.dims.clone() })
    }

    pub fn admits(&self, tensor: &Tensor) -> bool {
        let fits = |(&declared, &size): (&i64, &usize)| declared < 0 || declared == size as i64;
        let dims = &self.dims;
        let shape = tensor.shape();
        self.dtype == tensor.dtype()
            && dims.len() == shape.len()
            && dims.iter().zip(shape).all(fits)
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.dims)
    }
}

/// Each element type with its number in ProgramDesc, and its names in PIR's attributes and types.
const DTYPES: [(DType, i64, [&str; 2]); 13] = [
    (DType::Bool, 0, ["bool", "0.t_bool"]),
    (DType::I16, 1, ["int16", "0.t_i16"]),
    (DType::I32, 2, ["int32", "0.t_i32"]),
    (DType::I64, 3, ["int64", "0.t_i64"]),
    (DType::F16, 4, ["float16", "0.t_f16"]),
    (DType::F32, 5, ["float32", "0.t_f32"]),
    (DType::F64, 6, ["float64", "0.t_f64"]),
    (DType::U8, 20, ["uint8", "0.t_ui8"]),
    (DType::I8, 21, ["int8", "0.t_i8"]),
    (DType::BF16, 22, ["bfloat16", "0.t_bf16"]),
    (DType::U16, 36, ["uint16", "0.t_ui16"]),
    (DType::U32, 37, ["uint32", "0.t_ui32"]),
    (DType::U64, 38, ["uint64", "0.t_ui64"]),
];

pub fn dtype_of_code(code: i64) -> Result<DType> {
    let found = DTYPES.iter().find(|entry| entry.1 == code).map(|entry| entry.0);
    found.ok_or_else(|| invalid(format!("element type {code} is not supported")))
}

pub fn dtype_of_name(name: &str) -> Result<DType> {
    let found = DTYPES.iter().find(|entry| entry.2.contains(&name)).map(|entry| entry.0);
    found.ok_or_else(|| invalid(format!("the element type {name:?} is not supported")))
}
