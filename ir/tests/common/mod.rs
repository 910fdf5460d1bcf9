//! What the tests share.

#![allow(dead_code, reason = "each test binary uses a part")]

use pdc_ir::{Interpreter, Program, Result, Tensor, text, verify};

/// The program with these statements.
pub fn program(statements: &str) -> Program {
    text::parse(&format!("pdir 1\n{statements}")).unwrap_or_else(|error| panic!("{error}"))
}

/// Why these statements, which start on line 2, are refused.
pub fn refusal(statements: &str) -> String {
    match text::parse(&format!("pdir 1\n{statements}")) {
        Ok(_) => panic!("this is accepted:\n{statements}"),
        Err(error) => error.to_string(),
    }
}

/// The tensor written as in `[1, 2] : f32[2]`.
pub fn tensor(literal: &str) -> Tensor {
    let program = program(&format!("%0 = constant {literal}\noutput \"\", %0"));
    program.graph().constant(program.graph().outputs()[0]).unwrap().clone()
}

/// Verifies and runs a program on its inputs in order.
pub fn run(program: &Program, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    verify(program).unwrap();
    let names = program.inputs().iter().map(|input| &input.name);
    Interpreter::new(program).run(names.zip(inputs.iter().cloned()))
}
