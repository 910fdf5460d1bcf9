//! Marks on a model that was exported in training mode, from which a trainer makes its two forms.
//!
//! A mark is a `select` that always takes its first choice, so it changes no result and folds away.

use crate::{Builder, DType, Op, Origin, Result, Value};

impl Origin {
    /// The kind of a `select` whose first choice is for training, and whose second for inference.
    pub const MODE: &str = "mode";
    /// The kind of an unused `select` between a running statistic and its value after a step.
    pub const RUNNING: &str = "running";
    /// The kind of the nodes that only those two read.
    pub const ASIDE: &str = "aside";
}

impl Builder {
    /// Gives `training`, and notes that the inference form has what `inference` builds in its place.
    pub fn in_training(
        &mut self,
        training: Value,
        inference: impl FnOnce(&mut Builder) -> Result<Value>,
    ) -> Result<Value> {
        self.mark(Origin::MODE, training, inference)
    }

    /// Notes that a step of training replaces a stored `statistic`, which may be behind views and
    /// casts, by what `next` builds.
    pub fn track_statistic(
        &mut self,
        statistic: Value,
        next: impl FnOnce(&mut Builder) -> Result<Value>,
    ) -> Result<()> {
        self.mark(Origin::RUNNING, statistic, next).map(drop)
    }

    /// The second choice is given the type of the first, with which it must agree in its count.
    fn mark(
        &mut self,
        kind: &str,
        first: Value,
        second: impl FnOnce(&mut Builder) -> Result<Value>,
    ) -> Result<Value> {
        let layer = self.origin().clone();
        let ty = self.ty(first).clone();
        self.set_origin(Origin::new(Origin::ASIDE, layer.name()));
        let second = second(self)?;
        let second = self.cast(second, ty.dtype)?;
        let second = self.reshape(second, &ty.shape)?;
        let always = self.full(&ty.with_dtype(DType::Bool), true)?;
        self.set_origin(Origin::new(kind, layer.name()));
        let marked = self.apply(Op::Select, &[always, first, second]);
        self.set_origin(layer);
        marked
    }
}
