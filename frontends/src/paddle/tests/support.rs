//! A model with values for its inputs, and checks of its results.

use std::collections::BTreeMap;

use pdc_ir::{Interpreter, Program};
use prost::Message;

use super::{write_desc, write_pir};
use crate::Error;
use crate::onnx::tests::support::is_close;
pub use crate::onnx::tests::support::{Tensor, counting, f32s, i64s, list, scalar, tensor};
use crate::paddle::table::Format;
use crate::paddle::{Options, from_bytes};

#[derive(Clone)]
pub struct Feed {
    pub name: String,
    pub rows: Tensor,
    pub offsets: Vec<Tensor>,
}

#[derive(Clone)]
pub struct Case {
    format: Format,
    pub script: String,
    pub fetches: String,
    pub feeds: Vec<Feed>,
    pub weights: BTreeMap<String, Tensor>,
}

/// ProgramDesc, from a [script](super::script) and the variables to fetch.
pub fn desc(script: &str, fetches: &str) -> Case {
    let script = script.into();
    let fetches = fetches.into();
    Case { format: Format::Desc, script, fetches, feeds: Vec::new(), weights: BTreeMap::new() }
}

/// PIR, likewise.
pub fn pir(script: &str, fetches: &str) -> Case {
    Case { format: Format::Pir, ..desc(script, fetches) }
}

pub fn floats(elements: &[f32]) -> Tensor {
    Tensor::vector(elements)
}

pub fn column<T: pdc_ir::Element>(elements: &[T]) -> Tensor {
    tensor(&[elements.len(), 1], elements)
}

/// As exporters leave them: if any size is unknown, it is the first.
pub fn declared_sizes(tensor: &Tensor, is_symbolic: bool) -> Vec<i64> {
    let size = |(axis, &size): (usize, &usize)| match (axis, is_symbolic) {
        (0, true) => -1,
        _ => size as i64,
    };
    tensor.shape().iter().enumerate().map(size).collect()
}

impl Case {
    pub fn given(self, name: &str, value: Tensor) -> Case {
        self.ragged(name, value, &[])
    }

    pub fn ragged(mut self, name: &str, rows: Tensor, offsets: &[&[i64]]) -> Case {
        let offsets = offsets.iter().map(|level| list(level)).collect();
        self.feeds.push(Feed { name: name.into(), rows, offsets });
        self
    }

    pub fn weight(mut self, name: &str, value: Tensor) -> Case {
        self.weights.insert(name.into(), value);
        self
    }

    pub fn program_bytes(&self, is_symbolic: bool) -> Vec<u8> {
        match self.format {
            Format::Desc => write_desc::program(self, is_symbolic).encode_to_vec(),
            Format::Pir => write_pir::program(self, is_symbolic).to_string().into(),
        }
    }

    pub fn weight_bytes(&self) -> Vec<u8> {
        self.weights.values().flat_map(write_desc::record).collect()
    }

    pub fn import(&self, is_symbolic: bool) -> Result<Program, Error> {
        from_bytes(self.program_bytes(is_symbolic), self.weight_bytes(), &Options::default())
    }

    pub fn inputs(&self) -> Vec<(String, Tensor)> {
        let mut inputs = Vec::new();
        for Feed { name, rows, offsets } in &self.feeds {
            inputs.push((name.clone(), rows.clone()));
            let levels = offsets.iter().enumerate();
            inputs.extend(levels.map(|(level, it)| (format!("{name}.lod{level}"), it.clone())));
        }
        inputs
    }

    pub fn run(&self, is_symbolic: bool) -> Result<Vec<Tensor>, Error> {
        let program = self.import(is_symbolic)?;
        pdc_ir::verify(&program).unwrap();
        Ok(Interpreter::new(&program).run(self.inputs())?)
    }

    /// Checks the outputs, each followed by its offsets, with fixed and with unknown sizes.
    #[track_caller]
    pub fn gives(&self, expected: &[Tensor]) {
        for is_symbolic in [false, true] {
            let found = match self.run(is_symbolic) {
                Ok(found) => found,
                Err(error) => panic!("symbolic: {is_symbolic}: {error}"),
            };
            let agree = found.len() == expected.len()
                && found.iter().zip(expected).all(|(a, b)| is_close(a, b));
            assert!(agree, "symbolic: {is_symbolic}: found {found:?}, expected {expected:?}");
        }
    }

    /// Checks that importing or running fails with these words.
    #[track_caller]
    pub fn fails(&self, words: &str) {
        assert_fails(self.run(true), words);
    }
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, words: &str) {
    let message = result.err().expect("it must fail").to_string();
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}
