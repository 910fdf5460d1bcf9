//! The arguments of the operators that give a program its structure, and so have no lowering.

use pdc_ir::Result;

use super::node::ledger_of;
use super::ops::harmless;
use super::program::{Argument, Named};

/// The slots and attributes that the readers use or have no need of, by either format's kind.
fn known(kind: &str) -> Option<&'static str> {
    Some(match kind {
        "feed" | "fetch" | "1.feed" | "1.fetch" => "X col name deepcopy",
        "1.data" => "name shape dtype",
        "0.shadow_output" => "output_name no_need_buffer",
        "while" | "1.while" => "X Condition sub_block skip_eager_deletion_vars",
        "conditional_block" | "conditional_block_infer" => {
            "Cond Input sub_block is_scalar_condition skip_eager_deletion_vars"
        }
        "select_input" => "X Mask",
        "1.if" => "fake_false_branch",
        "1.pylayer" => "backward_function_id",
        "0.slice" => "index",
        "0.combine" | "0.split" | "1.assign_out_" => "",
        _ => return None,
    })
}

/// Refuses an argument that a structural operator is not known to have. Any other operator passes,
/// since its lowering sees to that.
pub fn audit<'a>(kind: &str, arguments: impl Iterator<Item = (&'a str, Argument)>) -> Result<()> {
    let Some(known) = known(kind) else { return Ok(()) };
    let named = |(name, argument): (&str, _)| Named {
        name: name.into(),
        key: String::new(),
        is_listed: false,
        argument,
    };
    let arguments = Vec::from_iter(arguments.map(named));
    ledger_of(&arguments).audit(Ok(()), &[known, harmless::EVERYWHERE])
}
