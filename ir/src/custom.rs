//! Custom operators: the op that calls one, and the shape rules by which frontends import them.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use pdc_format::custom::{
    Argument, Attribute, Call, Destination, Failure, Functions, Operator,
};

use crate::{Builder, Condition, Op, Result, Tensor, Type, Value};

/// The attributes of [`Op::Custom`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Custom {
    /// What it calls.
    pub operator: Arc<Operator>,
    /// The types of its results, all of whose sizes are known before the call.
    pub results: Vec<Type>,
}

impl Custom {
    /// A call of `operator` with these results.
    pub fn new(operator: Operator, results: Vec<Type>) -> Custom {
        Custom { operator: Arc::new(operator), results }
    }
}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.operator.name, &self.results).hash(state);
    }
}

/// What a shape rule sees of a node.
#[non_exhaustive]
pub struct Site<'a> {
    /// The operator, with the node's attributes.
    pub operator: &'a Operator,
    /// The types of the inputs. Sizes may be symbols, and arithmetic on them gives formulas.
    pub inputs: Vec<&'a Type>,
    /// The value of each input that is known at compile time.
    pub constants: Vec<Option<&'a Tensor>>,
}

type Rule = dyn Fn(&Site) -> Result<Vec<Type>, Failure> + Send + Sync;

/// The custom operators that a frontend may import, each with its version and its shape rule.
#[derive(Clone, Default)]
pub struct ShapeRules(BTreeMap<String, (u32, Arc<Rule>)>);

impl ShapeRules {
    /// Declares an operator, which takes the place of any other of this name. The rule gives the
    /// types of a node's outputs, whose sizes must follow from those of its inputs.
    #[must_use]
    pub fn with(
        mut self,
        name: impl Into<String>,
        version: u32,
        rule: impl Fn(&Site) -> Result<Vec<Type>, Failure> + Send + Sync + 'static,
    ) -> ShapeRules {
        self.0.insert(name.into(), (version, Arc::new(rule)));
        self
    }

    /// Whether it has an operator of this name.
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Adds a node that calls one of its operators, and returns the outputs.
    pub fn apply(
        &self,
        b: &mut Builder,
        name: &str,
        attributes: impl IntoIterator<Item = (String, Attribute)>,
        inputs: &[Value],
    ) -> Result<Vec<Value>> {
        let unknown = || b.error(format!("the operator {name:?} has no shape rule"));
        let (version, rule) = self.0.get(name).ok_or_else(unknown)?;
        let mut operator = Operator::new(name, *version);
        operator.attributes.extend(attributes);
        let constants = inputs.iter().map(|&input| b.known_tensor(input)).collect();
        let site = Site { operator: &operator, inputs: b.graph().types(inputs), constants };
        let refusal = |cause| b.error(format!("the shape rule of {operator} failed: {cause}"));
        let results = rule(&site).map_err(refusal)?;
        if let Some(symbol) = stray_symbol(&site.inputs, &results) {
            return Err(refusal(format!("the size {symbol:?} is no size of an input").into()));
        }
        for &size in results.iter().flat_map(|ty| &ty.shape) {
            let message = format!("an output of {operator} has the negative size {size}");
            b.require(Condition::at_most(0, size), message)?;
        }
        b.push(Op::Custom(Custom::new(operator, results)), inputs)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, u32, *const ())> {
        self.0.iter().map(|(name, (version, rule))| (name, *version, Arc::as_ptr(rule).cast()))
    }
}

/// A symbol that the results have and the inputs lack.
fn stray_symbol(inputs: &[&Type], results: &[Type]) -> Option<&'static str> {
    let mut known = HashSet::new();
    let mut stray = None;
    for size in inputs.iter().flat_map(|ty| &ty.shape) {
        size.for_each_symbol(&mut |symbol| _ = known.insert(symbol));
    }
    for size in results.iter().flat_map(|ty| &ty.shape) {
        size.for_each_symbol(&mut |it| stray = stray.or((!known.contains(&it)).then(|| it.name())));
    }
    stray
}

/// A rule equals only its own clones.
impl PartialEq for ShapeRules {
    fn eq(&self, other: &ShapeRules) -> bool {
        self.entries().eq(other.entries())
    }
}

impl Eq for ShapeRules {}

impl fmt::Debug for ShapeRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.entries().map(|(name, version, _)| (name, version))).finish()
    }
}
