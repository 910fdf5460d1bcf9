//! Marks on a model that trains otherwise than it infers, from which a trainer makes its two forms.
//!
//! A mark is a `select` that always takes its first choice, so it changes no result and folds away.

use crate::{Builder, DType, Op, Origin, Result, Value};

impl Origin {
    /// The kind of a `select` whose first choice is for training, and whose second for inference.
    pub const MODE: &str = "mode";
    /// The kind of a `select` whose first choice is for inference, and whose second for training.
    pub const INFERENCE: &str = "inference";
    /// The kind of an unused `select` between a running statistic and its value after a step.
    pub const RUNNING: &str = "running";
    /// The kind of the nodes that only the marks read.
    pub const ASIDE: &str = "aside";
}

impl Builder {
    /// Gives `training`, and notes that the inference form has what `inference` builds in its
    /// place.
    pub fn in_training(
        &mut self,
        training: Value,
        inference: impl FnOnce(&mut Builder) -> Result<Value>,
    ) -> Result<Value> {
        self.mark(Origin::MODE, training, inference)
    }

    /// Gives `inference`, and notes that the training form has what `training` builds in its place.
    pub fn in_inference(
        &mut self,
        inference: Value,
        training: impl FnOnce(&mut Builder) -> Result<Value>,
    ) -> Result<Value> {
        self.mark(Origin::INFERENCE, inference, training)
    }

    /// Builds nodes that only marks will read.
    pub fn aside<T>(&mut self, build: impl FnOnce(&mut Builder) -> Result<T>) -> Result<T> {
        let layer = self.origin().clone();
        self.set_origin(Origin::new(Origin::ASIDE, layer.name()));
        let built = build(self);
        self.set_origin(layer);
        built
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
        let second = self.aside(|b| {
            let second = second(b)?;
            let second = b.cast(second, ty.dtype)?;
            b.reshape(second, &ty.shape)
        })?;
        let always = self.aside(|b| b.full(&ty.with_dtype(DType::Bool), true))?;
        self.set_origin(Origin::new(kind, layer.name()));
        let marked = self.apply(Op::Select, &[always, first, second]);
        self.set_origin(layer);
        marked
    }
}
