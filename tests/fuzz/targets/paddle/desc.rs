//! Small changes to a decoded ProgramDesc. One that finds nothing to change gives `None`.

use fastrand::Rng;
use pdc_fuzz::mutation::{FLOATS, integer, pick, rearrange};

use crate::proto::{Attr, OpDesc, ProgramDesc, VarDesc};

pub fn mutate(program: &mut ProgramDesc, rng: &mut Rng) -> Option<()> {
    let block = pick(&mut program.blocks, rng)?;
    match rng.u8(..12) {
        0 => rearrange(&mut block.ops, rng),
        1..6 => variable(pick(&mut block.vars, rng)?, rng),
        _ => op(pick(&mut block.ops, rng)?, &rng.choice(&block.vars)?.name, rng),
    }
}

fn variable(var: &mut VarDesc, rng: &mut Rng) -> Option<()> {
    let dense = &mut var.ty.dense;
    match rng.u8(..12) {
        0 => var.ty.kind = rng.i32(7..14),
        1 => dense.lod_level = rng.i32(0..3),
        2 | 3 => dense.tensor.data_type = rng.choice([0, 2, 3, 4, 5, 6, 20])?,
        4..7 => rearrange(&mut dense.tensor.dims, rng)?,
        _ => *pick(&mut dense.tensor.dims, rng)? = integer(rng),
    }
    Some(())
}

fn op(op: &mut OpDesc, other_variable: &str, rng: &mut Rng) -> Option<()> {
    let slots = if rng.u8(..4) == 0 { &mut op.outputs } else { &mut op.inputs };
    match rng.u8(..10) {
        0 => rearrange(&mut pick(slots, rng)?.variables, rng),
        1 | 2 => {
            pick(slots, rng)?.variables = vec![other_variable.into()];
            Some(())
        }
        3 => rearrange(&mut op.attrs, rng),
        _ => attribute(pick(&mut op.attrs, rng)?, rng),
    }
}

fn attribute(attr: &mut Attr, rng: &mut Rng) -> Option<()> {
    match attr {
        Attr { b: Some(flag), .. } => *flag ^= true,
        Attr { f: Some(float), .. } => *float = *rng.choice(FLOATS)?,
        Attr { s: Some(text), .. } => rearrange(text, rng)?,
        Attr { block: Some(block), .. } => *block = rng.i32(-1..4),
        Attr { floats, .. } if !floats.is_empty() => rearrange(floats, rng)?,
        _ => {
            attr.longs.extend(attr.i.take().into_iter().chain(attr.ints.drain(..)).map(i64::from));
            match pick(&mut attr.longs, rng).filter(|_| rng.u8(..4) > 0) {
                Some(number) => *number = integer(rng),
                None => rearrange(&mut attr.longs, rng)?,
            }
        }
    }
    Some(())
}
