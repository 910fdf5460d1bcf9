//! The text form of a program, as kept in `.pdir` files. `docs/text-form.md` is its reference.
//!
//! ```
//! let program = pdc_ir::text::parse(
//!     r#"pdir 1
//!     %x = input "x" : f32[batch, 4]
//!     %total = reduce %x, sum, axes=[1]
//!     output "total", %total"#,
//! )?;
//! assert!(pdc_ir::text::print(&program).contains("%1 = reduce %0, sum, axes=[1] : f32[batch, 1]"));
//! # Ok::<(), pdc_ir::Error>(())
//! ```

mod attribute;
mod byte_product;
mod custom;
mod dim;
mod element;
mod failure;
mod files;
mod header;
mod migration;
mod ops;
mod printer;
mod reader;
mod statement;
mod token;
mod weights;

pub(crate) use element::spell_inline;
pub use files::{files_of, files_saved, load, save};
pub(crate) use ops::spell_attributes;

use crate::{Op, Program, Result};

/// The text of a program. Large tensors appear as the keys that [`save`] stores them under.
pub fn print(program: &Program) -> String {
    let (statements, _) = printer::statements(program);
    header::spell(None) + &statements
}

/// The attributes of an op as the text has them, with the elements of a small constant.
pub fn attributes(op: &Op) -> Vec<String> {
    match op {
        Op::Constant(tensor) => spell_inline(tensor).into_iter().collect(),
        _ => spell_attributes(op),
    }
}

/// Reads and verifies a program whose tensors are all in the text.
///
/// Nodes are taken as written: the compiler's first pass adds the run-time checks that they need.
pub fn parse(text: &str) -> Result<Program> {
    reader::read(text, None)
}
