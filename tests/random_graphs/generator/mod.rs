//! Builds a random valid program, with inputs for several runs and a tolerance for each output.
//!
//! Each step applies one recipe to values that earlier steps made. A recipe that cannot go on gives
//! up, and what it has built stays behind as dead code.

mod arithmetic;
mod bound;
mod contraction;
mod control;
mod movement;
mod operands;
mod quantized;
mod reduction;

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;
use pdc_compiler::ir::{self, Builder, DType, Dim, Program, Symbol, Type, Value};

use crate::support::Feed;
use bound::Bound;

/// How often a program runs, each time at other sizes.
const RUNS: usize = 4;

/// The most elements in a value, which keeps the interpreter quick.
const MAX_ELEMENTS: usize = 20_000;

/// A value with a greater error is checked, but nothing is built on it.
const MAX_ERROR: f64 = 0.1;

/// The size of something in each run.
pub type Sizes = [i64; RUNS];

pub struct Case {
    pub seed: u64,
    pub steps: usize,
    pub program: Program,
    pub feeds: Vec<Feed>,
    /// The symbols of the inputs.
    pub sizes: BTreeMap<&'static str, Sizes>,
    /// For each output, how far two correct results may be apart.
    pub tolerances: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Item {
    value: Value,
    bound: Bound,
}

enum Failure {
    /// The recipe does not suit the values that it drew.
    Unfit,
    Invalid(ir::Error),
}

impl From<ir::Error> for Failure {
    fn from(error: ir::Error) -> Failure {
        Failure::Invalid(error)
    }
}

type Made<T = Item> = Result<T, Failure>;

fn suits(condition: bool) -> Made<()> {
    if condition { Ok(()) } else { Err(Failure::Unfit) }
}

/// What the regions of a program share.
#[derive(Default)]
struct World {
    /// The recipes of this program, each as often as it is to be drawn.
    recipes: Vec<Recipe>,
    /// One in how many sizes of a symbol is 0 or 1.
    degenerate_odds: usize,
    /// One in how many choices breaks a chain: an old operand, or an output that has other uses.
    branching_odds: usize,
    feeds: [Feed; RUNS],
    /// The symbols of the inputs, and their sizes.
    symbols: Vec<Symbol>,
    sizes: BTreeMap<&'static str, Sizes>,
    /// The greatest values of the symbols that a run binds. No size falls as one of these grows.
    limits: BTreeMap<&'static str, Sizes>,
    states: Vec<Value>,
    /// Whether the product that is being built takes quantised operands.
    quantizes_factors: bool,
    /// Outputs that nothing may be built on.
    outputs: Vec<Item>,
}

/// The graph or region that is being built.
struct Scope<'a> {
    b: &'a mut Builder,
    world: &'a mut World,
    random: Rng,
    pool: Vec<Item>,
    depth: usize,
}

type Recipe = fn(&mut Scope) -> Made;

/// Each with how often it is drawn. Every program has the first.
const RECIPES: &[(usize, Recipe)] = &[
    (4, arithmetic::binary),
    (2, operands::fresh),
    (2, operands::restate),
    (1, operands::size),
    (1, operands::random_bits),
    (6, arithmetic::unary),
    (6, arithmetic::binary),
    (3, arithmetic::select),
    (3, arithmetic::cast),
    (1, arithmetic::identity),
    (1, arithmetic::bitcast),
    (1, arithmetic::gelu),
    (1, arithmetic::non_finite),
    (4, movement::reshape),
    (4, movement::transpose),
    (2, movement::broadcast),
    (4, movement::slice),
    (2, movement::unfold),
    (2, movement::pad),
    (3, movement::concat),
    (3, movement::gather),
    (2, movement::scatter),
    (4, reduction::reduce),
    (3, reduction::rows),
    (3, reduction::range),
    (2, reduction::softmax),
    (2, reduction::layer_norm),
    (2, reduction::scan),
    (1, reduction::sort),
    (2, reduction::segments),
    (4, contraction::matmul),
    (4, contraction::conv),
    (2, contraction::tiled_conv),
    (2, contraction::attention),
    (6, quantized::product),
    (2, quantized::round_trip),
    (2, quantized::pair),
    (2, quantized::pool),
    (1, quantized::lookup),
    (1, control::bind),
    (2, control::branch),
    (3, control::repeat),
    (1, control::state),
];

impl Case {
    /// A few programs are long enough to meet the limits on the size of a kernel.
    pub fn new(seed: u64) -> Case {
        Case::beginning(seed, if seed % 16 == 15 { 80 } else { 12 })
    }

    /// The first `steps` of a seed's program.
    pub fn beginning(seed: u64, steps: usize) -> Case {
        let mut builder = Builder::new();
        let mut random = Rng::with_seed(seed);
        // With few recipes, a program has long chains of them that it would otherwise seldom have.
        let odds = 1 << random.usize(..4);
        let chosen = RECIPES.iter().filter(|_| random.usize(..odds) == 0);
        let recipes = chosen.chain(&RECIPES[..1]).flat_map(|&(weight, it)| vec![it; weight]);
        let recipes = recipes.collect();
        let degenerate_odds = random.usize(2..12);
        let branching_odds = 2 << random.usize(..4);
        let mut world = World { recipes, degenerate_odds, branching_odds, ..World::default() };
        let mut scope =
            Scope { b: &mut builder, world: &mut world, random, pool: Vec::new(), depth: 0 };
        scope.grow(steps);
        let outputs = scope.choose_outputs();
        for (position, output) in outputs.iter().enumerate() {
            builder.output(&format!("y{position}"), output.value).unwrap();
        }
        Case {
            seed,
            steps,
            program: builder.finish(),
            feeds: world.feeds.into(),
            sizes: world.sizes,
            tolerances: outputs.iter().map(|output| 2.0 * output.bound.error).collect(),
        }
    }
}

impl Scope<'_> {
    fn grow(&mut self, steps: usize) {
        let recipes = self.world.recipes.clone();
        for _ in 0..steps {
            if let Some(item) = self.attempt(|scope| scope.one_of(&recipes)(scope)) {
                self.keep(item);
            }
        }
    }

    /// Tries a recipe until it fits, a few times at most.
    fn attempt<T>(&mut self, recipe: impl Fn(&mut Self) -> Made<T>) -> Option<T> {
        (0..8).find_map(|_| match recipe(self) {
            Ok(made) => Some(made),
            Err(Failure::Unfit) => None,
            Err(Failure::Invalid(error)) => panic!("a recipe builds an invalid program: {error}"),
        })
    }

    fn keep(&mut self, item: Item) {
        if item.bound.error <= MAX_ERROR && self.has_room(&self.shape(item)).is_ok() {
            self.pool.push(item);
        } else if self.depth == 0 && item.bound.error.is_finite() {
            self.world.outputs.push(item);
        }
    }

    /// Updates the states, and returns all that is unused and a little of what is.
    fn choose_outputs(&mut self) -> Vec<Item> {
        for state in self.world.states.clone() {
            let ty = self.b.ty(state).clone();
            if let Some(next) = self.attempt(|scope| scope.successor(state, &ty)) {
                self.b.update(state, next).unwrap();
            }
        }
        let nodes = self.b.graph().nodes();
        let used: HashSet<Value> = nodes.iter().flat_map(|node| node.operands.clone()).collect();
        let mut outputs = self.world.outputs.clone();
        for item in self.pool.clone() {
            if !used.contains(&item.value) || self.one_in(4 * self.world.branching_odds) {
                outputs.extend(vec![item; if self.one_in(12) { 2 } else { 1 }]);
            }
        }
        outputs
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.random.usize(..count) == 0
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn ty(&self, item: Item) -> Type {
        self.b.ty(item.value).clone()
    }

    fn dtype(&self, item: Item) -> DType {
        self.b.dtype(item.value)
    }

    fn shape(&self, item: Item) -> Vec<Dim> {
        self.b.shape(item.value).to_vec()
    }

    /// A value whose bound was `bound` before it was rounded to its type.
    fn item(&self, value: Value, bound: Bound) -> Made {
        Ok(Item { value, bound: bound.stored(self.b.dtype(value)) })
    }

    /// The greatest that a size is in each run.
    fn limit(&self, size: Dim) -> Made<Sizes> {
        let World { sizes, limits, .. } = &*self.world;
        let mut limit = [0; RUNS];
        for (run, limit) in limit.iter_mut().enumerate() {
            let known = |name| sizes.get(name).or(limits.get(name)).map(|sizes| sizes[run]);
            *limit = size.evaluate(&|symbol| known(symbol.name())).ok_or(Failure::Unfit)?;
        }
        Ok(limit)
    }

    /// What a size is in each run, if the inputs decide that.
    fn sizes(&self, size: Dim) -> Option<Sizes> {
        let mut is_decided = true;
        size.for_each_symbol(&mut |it| is_decided &= self.world.sizes.contains_key(it.name()));
        self.limit(size).ok().filter(|_| is_decided)
    }

    fn greatest(&self, size: Dim) -> Made<usize> {
        Ok(self.limit(size)?.into_iter().fold(0, i64::max) as usize)
    }

    fn has_room(&self, shape: &[Dim]) -> Made<()> {
        let count = shape.iter().map(|size| (*size).max(1)).product();
        suits(shape.len() <= 6 && self.greatest(count)? <= MAX_ELEMENTS)
    }
}
