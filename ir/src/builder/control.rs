//! Branches and loops.
//!
//! A region's closure gets a builder of its own, and its own handles on the captured values.

use crate::{Builder, Dim, Error, ErrorKind, Graph, Op, Type, Value};

/// A loop's body is built again whenever a size turns out to vary, and that multiplies when loops
/// nest. This bounds the total for one outermost region.
const MAX_LOOP_RETRIES: usize = 4096;

impl Builder {
    /// Runs `then` if the `bool` scalar `condition` holds, or else `otherwise`. Their results must
    /// agree in element type and rank.
    pub fn if_else<E: From<Error>>(
        &mut self,
        condition: Value,
        captured: &[Value],
        then: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>, E>,
        otherwise: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        let then = self.branch(captured, then)?;
        let otherwise = self.branch(captured, otherwise)?;
        Ok(self.choose(condition, captured, then, otherwise)?)
    }

    /// Builds one branch for [`choose`](Self::choose), without adding to this graph.
    pub fn branch<E: From<Error>>(
        &self,
        captured: &[Value],
        build: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>, E>,
    ) -> Result<Graph, E> {
        let mut inner = self.region().map_err(|error| error.at(&self.origin))?;
        let captured = inner.capture(self, captured)?;
        let outputs = build(&mut inner, &captured)?;
        Ok(inner.finish_graph(&outputs))
    }

    /// Like [`if_else`](Self::if_else), for branches that are built already.
    pub fn choose(
        &mut self,
        condition: Value,
        captured: &[Value],
        then: Graph,
        otherwise: Graph,
    ) -> Result<Vec<Value>, Error> {
        let pairs =
            then.types(then.outputs()).into_iter().zip(otherwise.types(otherwise.outputs()));
        let mut results = Vec::new();
        for (first, second) in pairs {
            let mut ty = first.clone();
            self.generalise(&mut ty, second, first);
            results.push(ty);
        }
        let op = Op::If { then: then.into(), otherwise: otherwise.into(), results };
        self.push(op, &[&[condition], captured].concat())
    }

    /// While the `bool` scalar `condition` holds, runs `body`, which maps the carried and the
    /// captured values to the next condition and carried values. Returns the last carried values.
    ///
    /// `body` is called again each time that a carried size turns out to vary.
    pub fn while_loop<E: From<Error>>(
        &mut self,
        condition: Value,
        carried: &[Value],
        captured: &[Value],
        mut body: impl FnMut(&mut Builder, &[Value], &[Value]) -> Result<(Value, Vec<Value>), E>,
    ) -> Result<Vec<Value>, E> {
        if self.depth == 0 {
            self.shared.borrow_mut().loop_retries = 0;
        }
        let first: Vec<Type> = self.graph.types(carried).into_iter().cloned().collect();
        let mut types = first.clone();
        loop {
            let mut inner = self.region().map_err(|error| error.at(&self.origin))?;
            let current: Vec<Value> = types.iter().map(|ty| inner.parameter(ty.clone())).collect();
            let inner_captured = inner.capture(self, captured)?;
            let (proceed, next) = body(&mut inner, &current, &inner_captured)?;
            if next.len() != carried.len() {
                let message =
                    format!("a loop carries {} values, not {}", carried.len(), next.len());
                return Err(self.error(message).into());
            }

            let tried = types.clone();
            for ((ty, &next), first) in types.iter_mut().zip(&next).zip(&first) {
                self.generalise(ty, inner.ty(next), first);
            }
            if types == tried {
                let body = inner.finish_graph(&[&[proceed], &next[..]].concat());
                let operands = [&[condition], carried, captured].concat();
                return Ok(self.push(Op::While(body.into()), &operands)?);
            }
            self.count_retry()?;
        }
    }

    /// Puts a new symbol on each axis where `ty` is still as in `original` but differs from
    /// `other`.
    fn generalise(&mut self, ty: &mut Type, other: &Type, original: &Type) {
        for ((size, other), original) in ty.shape.iter_mut().zip(&other.shape).zip(&original.shape)
        {
            if size == original && size != other {
                *size = Dim::from(self.fresh_symbol("n", 0, i64::MAX));
            }
        }
    }

    fn count_retry(&mut self) -> Result<(), Error> {
        let mut shared = self.shared.borrow_mut();
        shared.loop_retries += 1;
        if shared.loop_retries > MAX_LOOP_RETRIES {
            let message = "too many nested loops change the sizes of their values";
            return Err(Error::new(ErrorKind::Limit, message).at(&self.origin));
        }
        Ok(())
    }

    /// Adds an input to a region for a value of the builder around it, and knows it as that does.
    pub fn parameter_for(&mut self, outer: &Builder, value: Value) -> Value {
        let input = self.parameter(outer.ty(value).clone());
        self.known[input.index()].clone_from(&outer.known[value.index()]);
        input
    }

    /// Ends a region that takes all its [parameters](Self::parameter) in this order.
    pub fn finish_region(mut self, inputs: &[Value], outputs: &[Value]) -> Graph {
        self.graph.inputs = inputs.to_vec();
        self.finish_graph(outputs)
    }

    /// Adds an input for each captured value. One whose elements are known is built again inside,
    /// where it can fold, and its input goes unused. Floats stay tied to the value outside, which
    /// may be a weight that is yet to be differentiated.
    fn capture(&mut self, outer: &Builder, captured: &[Value]) -> Result<Vec<Value>, Error> {
        let inputs: Vec<Value> =
            captured.iter().map(|&value| self.parameter(outer.ty(value).clone())).collect();
        let mut values = Vec::new();
        for (&value, input) in captured.iter().zip(inputs) {
            let is_float = outer.dtype(value).is_float();
            let copy = if is_float { None } else { self.import_known(outer, value)? };
            values.push(copy.unwrap_or(input));
        }
        Ok(values)
    }
}
