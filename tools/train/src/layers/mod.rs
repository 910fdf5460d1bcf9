//! Layers over the graph builder.
//!
//! A layer with weights takes a name, and calls them `NAME.weight`, `NAME.bias` and so on. Layers
//! of the same name share their weights. Images are `[batch, channels, spatial...]`.
//!
//! ```
//! use pdc_ir::{DType, Dim, Type};
//! use pdc_train::Model;
//! use pdc_train::layers::Sliding;
//!
//! let lenet = Model::build(0, |net| {
//!     let shape = [Dim::named("batch"), 1.into(), 28.into(), 28.into()];
//!     let mut x = net.input("image", Type::new(DType::F32, shape))?;
//!     for (name, channels) in [("conv1", 6), ("conv2", 16)] {
//!         x = net.conv(name, x, channels, Sliding::new(5))?;
//!         x = net.relu(x)?;
//!         x = net.max_pool(x, Sliding::new(2).stride(2))?;
//!     }
//!     let x = net.flatten(x)?;
//!     let x = net.dropout(x, 0.1)?;
//!     let logits = net.linear("classifier", x, 10)?;
//!     net.output("logits", logits)
//! })?;
//! # Ok::<(), pdc_ir::Error>(())
//! ```

mod dense;
mod norm;
mod recurrent;
mod rowwise;
mod spatial;

use std::borrow::{Borrow, BorrowMut};
use std::collections::HashMap;
use std::ops::{Deref, DerefMut};

use pdc_ir::{Builder, DType, Origin, Result, Tensor, Value};

use crate::{Init, Model};
pub use spatial::{Convolution, Sliding};

/// A [`Builder`] with layers. It has all the builder's methods too.
pub struct Network {
    builder: Builder,
    is_training: bool,
    seed: u64,
    /// The first value of each parameter, which the two forms of a model share.
    initial: HashMap<String, Tensor>,
    /// Each running statistic's state, with its latest value.
    statistics: HashMap<String, (Value, Value)>,
}

impl Model {
    /// Calls `define` twice: for the model as it trains, and as it infers. Each parameter's first
    /// value follows from its name and `seed`.
    pub fn build(seed: u64, define: impl Fn(&mut Network) -> Result<()>) -> Result<Model> {
        let mut net = Network {
            builder: Builder::default(),
            is_training: true,
            seed,
            initial: HashMap::new(),
            statistics: HashMap::new(),
        };
        define(&mut net)?;
        let training = std::mem::take(&mut net.builder).finish();
        net.is_training = false;
        define(&mut net)?;
        Ok(Model { training, inference: net.builder.finish() })
    }
}

impl Deref for Network {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Network {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Borrow<Builder> for Network {
    fn borrow(&self) -> &Builder {
        &self.builder
    }
}

/// This lets the cell of a [recurrence](pdc_ir::ragged::Recurrence) or a search use layers.
impl BorrowMut<Builder> for Network {
    fn borrow_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Network {
    /// Whether this is the form of the model that trains.
    pub fn is_training(&self) -> bool {
        self.is_training
    }

    /// Gives a parameter its first value, in place of the one that its layer would draw. This must
    /// come before the layer.
    pub fn preset(&mut self, name: &str, value: Tensor) {
        self.initial.insert(name.into(), value);
    }

    /// The parameter of this name, which is drawn by `init` unless it has a value already.
    pub fn parameter(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        init: Init,
    ) -> Result<Value> {
        let ty = pdc_ir::Type::new(dtype, shape.iter().copied());
        if !dtype.is_float() || ty.bytes().overflowed() {
            return Err(self.error(format!("the parameter {name:?} cannot be {ty}")));
        }
        let seed = name
            .bytes()
            .fold(self.seed, |seed, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..));
        let draw = || init.tensor(dtype, shape, seed);
        let tensor = self.initial.entry(name.into()).or_insert_with(draw).clone();
        if tensor.ty() != ty {
            return Err(self.error(format!("the parameter {name:?} is {}, not {ty}", tensor.ty())));
        }
        Ok(self.named_constant(Origin::PARAMETER, name, tensor))
    }

    fn named_constant(&mut self, kind: &str, name: &str, tensor: Tensor) -> Value {
        let layer = self.origin().clone();
        self.set_origin(Origin::new(kind, name));
        let value = self.constant(tensor);
        self.set_origin(layer);
        value
    }

    /// Builds a layer, which its nodes and its errors then name.
    fn layer<T>(
        &mut self,
        kind: &str,
        name: &str,
        build: impl FnOnce(&mut Network) -> Result<T>,
    ) -> Result<T> {
        let outer = self.origin().clone();
        let origin = Origin::new(kind, name);
        self.set_origin(origin.clone());
        let result = build(self).map_err(|error| error.at(&origin));
        self.set_origin(outer);
        result
    }

    /// A parameter of the layer being built, with the element type of `like`.
    fn own(&mut self, role: &str, like: Value, shape: &[usize], init: Init) -> Result<Value> {
        let name = format!("{}.{role}", self.origin().name());
        self.parameter(&name, self.dtype(like), shape, init)
    }

    /// The size of an axis that weights depend on.
    fn width(&self, x: Value, axis: usize) -> Result<usize> {
        let varies = || self.error(format!("axis {axis} of {} must have a fixed size", self.ty(x)));
        self.size(x, axis)?.as_size().ok_or_else(varies)
    }

    fn last_axis(&self, x: Value) -> Result<usize> {
        self.rank(x).checked_sub(1).ok_or_else(|| self.error("the input is a scalar"))
    }
}
