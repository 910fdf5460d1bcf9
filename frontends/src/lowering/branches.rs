//! Branches whose results may be sequences and optionals.

use pdc_ir::{Builder, Condition, Error, Result, Value};

use super::item::{Item, Layout, conform_all, join_all, layouts_of, local_symbols};

/// Why a first try at building control flow stopped.
pub(super) enum Stop<T> {
    Failed(Error),
    /// Building showed something that calls for another plan.
    Learnt(T),
}

impl<T> From<Error> for Stop<T> {
    fn from(error: Error) -> Stop<T> {
        Stop::Failed(error)
    }
}

/// Gives the items of `build(builder, side, captured)` for the side that a `bool` scalar chooses.
///
/// Ranks are static. If they differ between the sides and sizes alone choose, as in PyTorch's
/// `squeeze`, the side of lower rank is built, and a run that would take the other fails.
pub fn branch(
    b: &mut Builder,
    condition: Value,
    captured: &[Item],
    build: impl Fn(&mut Builder, bool, Vec<Item>) -> Result<Vec<Item>>,
) -> Result<Vec<Item>> {
    let flag = b.known_dims(condition).map(|dims| dims[0]);
    if let Some(side) = flag.and_then(|flag| flag.as_constant()) {
        return build(b, side != 0, captured.to_vec());
    }
    let values = Item::values(captured);
    let outer = &*b;
    let mut merged = None;
    // One side is built inside the other's closure, so that both are open when they are joined.
    let then = outer.branch(&values, |then_b, inputs| {
        let then = build(then_b, true, Item::with_values(captured, inputs))?;
        let then_layouts = layouts_of(then_b, &then, &local_symbols(then_b))?;
        let mut layouts = Vec::new();
        let otherwise = outer.branch(&values, |b, inputs| {
            let items = build(b, false, Item::with_values(captured, inputs))?;
            let own_layouts = layouts_of(b, &items, &local_symbols(b))?;
            if let Some(flag) = flag
                && let Some(side) = side_of_lower_rank(&then_layouts, &own_layouts)
            {
                return Err(Stop::Learnt((flag, side)));
            }
            layouts = join_all(&then_layouts, &own_layouts)?;
            Ok(Item::values(&conform_all(b, &layouts, &items)?))
        })?;
        let then = conform_all(then_b, &layouts, &then)?;
        let outputs = Item::values(&then);
        merged = Some((otherwise, then));
        Ok(outputs)
    });
    match then {
        Ok(then) => {
            let (otherwise, items) = merged.expect("both sides were built");
            Ok(Item::with_values(&items, &b.choose(condition, &values, then, otherwise)?))
        }
        Err(Stop::Learnt((flag, side))) => {
            let message = "the branches give different ranks, and these sizes take the one that \
                           was not compiled: pin the sizes";
            b.require(Condition::equal(flag, i64::from(side)), message)?;
            build(b, side, captured.to_vec())
        }
        Err(Stop::Failed(error)) => Err(error),
    }
}

fn side_of_lower_rank(then: &[Layout], otherwise: &[Layout]) -> Option<bool> {
    then.iter().zip(otherwise).find_map(|pair| match pair {
        (Layout::Tensor(_, then), Layout::Tensor(_, otherwise)) if then != otherwise => {
            Some(then < otherwise)
        }
        _ => None,
    })
}
