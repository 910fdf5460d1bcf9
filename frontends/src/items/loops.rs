//! Loops that count, carry sequences and optionals, and stack a value from each iteration.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Condition, DType, Dim, Error, Result, Type, Value};

use super::item::{Item, Layout, conform_all, join_all, layouts_of, local_symbols};
use super::sequence::Element;

/// A loop that runs while its condition holds and its count is below its limit.
#[derive(Default)]
pub struct Loop {
    /// An `i64` scalar.
    pub limit: Option<Value>,
    /// A `bool` scalar, for the first iteration.
    pub condition: Option<Value>,
    pub carried: Vec<Item>,
    pub captured: Vec<Item>,
}

/// What one iteration gives.
#[derive(Default)]
pub struct Iteration {
    /// Whether to go on, if the body has a say.
    pub proceed: Option<Value>,
    pub carried: Vec<Item>,
    /// Tensors to stack along a new first axis. Each must have one shape in all iterations.
    pub emitted: Vec<Value>,
}

/// What must be known of a body before the loop can start. Building the body finds it out.
#[derive(Clone, PartialEq)]
struct Plan {
    layouts: Vec<Layout>,
    emitted: Vec<Element>,
    /// The number of iterations, if it is known and there is something to stack.
    count: Option<Dim>,
}

/// Why a try at building a loop stopped.
enum Stop {
    Failed(Error),
    /// Building showed something that calls for another plan.
    Learnt(Plan),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}

impl Plan {
    /// The stack to write into, if its whole shape is known. Other stacks grow.
    fn whole_stack(&self, element: &Element) -> Option<Type> {
        let shape: Option<Vec<Dim>> = [self.count].iter().chain(&element.shape).copied().collect();
        Some(Type::new(element.dtype, shape?))
    }

    fn first_stack(&self, b: &mut Builder, element: &Element) -> Result<Value> {
        let sizes = element.shape.iter().map(|size| size.unwrap_or(Dim::ZERO));
        let empty = Type::new(element.dtype, [Dim::ZERO].into_iter().chain(sizes));
        b.full(&self.whole_stack(element).unwrap_or(empty), 0)
    }
}

impl Loop {
    /// A loop that runs `count` times.
    pub fn counted(b: &mut Builder, count: Dim) -> Result<Loop> {
        Ok(Loop { limit: Some(b.dim(DType::I64, count)?), ..Loop::default() })
    }

    /// Builds the loop, and returns the last carried items and the stacks. `body` gets the number
    /// of the iteration and the carried and the captured items, and may be called several times.
    pub fn build(
        &self,
        b: &mut Builder,
        mut body: impl FnMut(&mut Builder, Value, Vec<Item>, Vec<Item>) -> Result<Iteration>,
    ) -> Result<(Vec<Item>, Vec<Value>)> {
        let layouts = layouts_of(b, &self.carried, &Default::default())?;
        let mut plan = Plan { layouts, emitted: Vec::new(), count: None };
        // Each new plan assumes less about the shapes than the one before, so this ends.
        loop {
            match self.attempt(b, &plan, &mut body) {
                Ok(results) => return Ok(results),
                Err(Stop::Learnt(better)) => plan = better,
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
    }

    fn attempt(
        &self,
        b: &mut Builder,
        plan: &Plan,
        body: &mut impl FnMut(&mut Builder, Value, Vec<Item>, Vec<Item>) -> Result<Iteration>,
    ) -> Result<(Vec<Item>, Vec<Value>), Stop> {
        let items = conform_all(b, &plan.layouts, &self.carried)?;
        let zero = b.scalar(DType::I64, 0);
        let mut first = vec![zero];
        for element in &plan.emitted {
            first.push(plan.first_stack(b, element)?);
        }
        let items_at = first.len();
        first.extend(Item::values(&items));
        let first_shapes: Vec<Vec<Dim>> =
            first.iter().map(|&value| b.shape(value).to_vec()).collect();
        let captured = [Item::values(&self.captured), Vec::from_iter(self.limit)].concat();
        let limit =
            self.limit.filter(|_| always(b, self.condition)).and_then(|limit| b.known_dims(limit));
        let starts = goes_on(b, zero, self.limit, self.condition)?;

        let last = b.while_loop(starts, &first, &captured, |b, current, captured| {
            let index = current[0];
            let stacks = &current[1..items_at];
            let carried = Item::with_values(&items, &current[items_at..]);
            let step = body(b, index, carried, Item::with_values(&self.captured, captured))?;

            let mut local = local_symbols(b);
            for (&value, first_shape) in current.iter().zip(&first_shapes) {
                let varying =
                    b.shape(value).iter().zip(first_shape).filter(|(now, first)| now != first);
                local.extend(varying.filter_map(|(size, _)| size.as_symbol()));
            }
            let mut emitted: Vec<Element> = step
                .emitted
                .iter()
                .map(|&value| Element::of(b.ty(value)).without(&local))
                .collect();
            for (element, planned) in emitted.iter_mut().zip(&plan.emitted) {
                *element = element.join(planned)?;
            }
            let is_counted =
                always(b, step.proceed) && (plan.emitted.is_empty() || plan.count.is_some());
            let found = Plan {
                layouts: join_all(&plan.layouts, &layouts_of(b, &step.carried, &local)?)?,
                count: limit
                    .as_ref()
                    .filter(|_| is_counted && !emitted.is_empty())
                    .map(|limit| limit[0].max(0)),
                emitted,
            };
            if found != *plan {
                return Err(Stop::Learnt(found));
            }

            let mut next = vec![b.add_scalar(index, 1)?];
            for ((element, &stack), &value) in plan.emitted.iter().zip(stacks).zip(&step.emitted) {
                next.push(match plan.whole_stack(element) {
                    Some(_) => b.scatter(stack, 0, index, value, None)?,
                    None => append(b, stack, value)?,
                });
            }
            next.extend(Item::values(&conform_all(b, &plan.layouts, &step.carried)?));
            let limit = self.limit.and(captured.last().copied());
            Ok((goes_on(b, next[0], limit, step.proceed)?, next))
        })?;
        Ok((Item::with_values(&items, &last[items_at..]), last[1..items_at].to_vec()))
    }
}

fn always(b: &Builder, condition: Option<Value>) -> bool {
    condition.is_none_or(|condition| b.known_splat(condition) == Some(true.into()))
}

fn goes_on(
    b: &mut Builder,
    index: Value,
    limit: Option<Value>,
    condition: Option<Value>,
) -> Result<Value> {
    match (limit, condition.filter(|_| !always(b, condition))) {
        (Some(limit), Some(condition)) => (of(index).less(limit) & condition).build(b),
        (Some(limit), None) => of(index).less(limit).build(b),
        (None, Some(condition)) => Ok(condition),
        (None, None) => Ok(b.scalar(DType::Bool, true)),
    }
}

/// A stack with one more layer. While it is empty, it takes its shape from that layer.
fn append(b: &mut Builder, stack: Value, layer: Value) -> Result<Value> {
    let before = b.shape(stack).to_vec();
    let shape = b.shape(layer).to_vec();
    for (&old, &new) in before[1..].iter().zip(&shape) {
        let agree = Condition::equal(before[0].min(1) * (old - new), 0);
        b.require(agree, "a value that the loop stacks changes its shape")?;
    }
    let stack = b.reshape(stack, &[&before[..1], &shape].concat())?;
    let layer = b.unsqueeze(layer, 0)?;
    b.concat(&[stack, layer], 0)
}
