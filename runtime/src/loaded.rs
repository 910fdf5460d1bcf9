//! The chosen level of an artifact: verified, with the tables that its sessions share.

use std::ops::Range;
use std::sync::Arc;

use pdc_format::custom::Functions;
use pdc_format::{Artifact, Axis, CustomCall, DType, Manifest, Plan, PlanStep, VaryingAxis};

use crate::image::Image;
use crate::tensor::dense_bytes;
use crate::tensor_table::TensorTable;
use crate::{Error, LevelInfo, TensorInfo, levels};

/// The default of an input, or the initial value of a state.
pub(crate) struct Constant {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: usize,
    /// Where it is among the weights, unless it is a state that starts as zeros.
    pub offset: Option<usize>,
}

impl Constant {
    fn new(dtype: DType, shape: &[u64], offset: Option<u64>) -> Constant {
        let shape: Vec<_> = shape.iter().map(|&size| size as usize).collect();
        let bytes = dense_bytes(dtype, &shape).expect("a verified tensor's size does not overflow");
        Constant { dtype, shape, bytes, offset: offset.map(|offset| offset as usize) }
    }
}

/// Everything about a model that its sessions share.
pub(crate) struct LoadedLevel {
    pub manifest: Manifest,
    pub image: Arc<Image>,
    pub levels: Vec<LevelInfo>,
    weights: Range<usize>,
    pub code: Range<usize>,
    /// The first call of each custom operator.
    pub custom_calls: Vec<CustomCall>,
    pub inputs: TensorTable,
    pub outputs: Arc<TensorTable>,
    pub states: TensorTable,
    /// One for each input.
    pub defaults: Vec<Option<Constant>>,
    /// One for each state.
    pub initial_states: Vec<Constant>,
    /// For each slot, the index of the state that lives there.
    pub state_in_slot: Vec<Option<u32>>,
    /// For each slot, whether one step gives it its size, and no other replaces its buffer.
    pub is_allocated_once: Vec<bool>,
}

impl LoadedLevel {
    /// Opens the best level that passes the `check`.
    ///
    /// # Safety
    ///
    /// If the image is a valid artifact, its code and plan must be sound to run: kernels stay
    /// inside their buffers and write every byte that is later read or handed out.
    pub unsafe fn new(image: Arc<Image>, check: levels::Check) -> Result<LoadedLevel, Error> {
        let artifact = Artifact::parse(image.bytes())?;
        let (levels, manifest, code) = levels::choose(&artifact, check)?;
        let range_of = |part: &[u8]| {
            let start = part.as_ptr().addr() - image.bytes().as_ptr().addr();
            start..start + part.len()
        };

        let Manifest { inputs, outputs, states, .. } = &manifest;
        let input_infos = inputs.iter().map(|input| TensorInfo {
            optional: input.default.is_some(),
            ..TensorInfo::new(&input.name, input.dtype, &input.shape)
        });
        let output_infos =
            outputs.iter().map(|output| TensorInfo::new(&output.name, output.dtype, &output.shape));
        let state_infos = states.iter().map(|state| {
            let mut axes: Vec<_> = state.shape.iter().copied().map(Axis::Fixed).collect();
            for VaryingAxis { axis, name, before, .. } in &state.varying {
                axes[*axis as usize] = Axis::Symbolic { name: name.clone(), register: *before };
            }
            TensorInfo::new(&state.name, state.dtype, &axes)
        });
        let defaults = inputs.iter().map(|input| {
            let stored = input.default.as_ref()?;
            Some(Constant::new(input.dtype, &stored.shape, Some(stored.offset)))
        });
        let initial_states =
            states.iter().map(|state| Constant::new(state.dtype, &state.shape, state.initial));
        let mut state_in_slot = vec![None; manifest.plan.slots as usize];
        for (index, state) in (0..).zip(states) {
            state_in_slot[state.slot.0 as usize] = Some(index);
        }

        Ok(LoadedLevel {
            levels,
            weights: range_of(artifact.weights()),
            code: range_of(code),
            custom_calls: first_custom_calls(&manifest.plan),
            inputs: TensorTable::new("input", input_infos),
            outputs: Arc::new(TensorTable::new("output", output_infos)),
            states: TensorTable::new("state", state_infos),
            defaults: defaults.collect(),
            initial_states: initial_states.collect(),
            state_in_slot,
            is_allocated_once: allocated_once(&manifest.plan),
            manifest,
            image,
        })
    }

    pub fn weights(&self) -> &[u8] {
        &self.image.bytes()[self.weights.clone()]
    }

    pub fn code(&self) -> &[u8] {
        &self.image.bytes()[self.code.clone()]
    }

    /// Fails unless each custom operator has a function, even one in a branch that is seldom taken.
    pub fn check_functions(&self, functions: &Functions) -> Result<(), Error> {
        self.custom_calls.iter().try_for_each(|CustomCall { operator, origin, .. }| {
            let missing = |message| Error::MissingFunction { message, origin: origin.clone() };
            functions.check(operator).map_err(missing)
        })
    }

    /// The bytes of a constant, if they are stored.
    pub fn contents(&self, constant: &Constant) -> Option<&[u8]> {
        Some(&self.weights()[constant.offset?..][..constant.bytes])
    }
}

fn first_custom_calls(plan: &Plan) -> Vec<CustomCall> {
    let mut firsts: Vec<CustomCall> = Vec::new();
    for step in &plan.steps {
        let PlanStep::Custom(call) = step else { continue };
        let is_same = |first: &CustomCall| {
            first.operator.name == call.operator.name
                && first.operator.version == call.operator.version
        };
        if !firsts.iter().any(is_same) {
            firsts.push(call.clone());
        }
    }
    firsts
}

fn allocated_once(plan: &Plan) -> Vec<bool> {
    let mut verdicts = vec![None; plan.slots as usize];
    for step in &plan.steps {
        match step {
            PlanStep::Allocate { slot, keep, .. } => {
                let verdict = &mut verdicts[slot.0 as usize];
                *verdict = Some(verdict.is_none() && !keep);
            }
            PlanStep::Swap(first, second) => {
                verdicts[first.0 as usize] = Some(false);
                verdicts[second.0 as usize] = Some(false);
            }
            _ => {}
        }
    }
    verdicts.into_iter().map(|verdict| verdict == Some(true)).collect()
}
