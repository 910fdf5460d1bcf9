//! The user's choices, and the checks that they fit the passes and the program.

use pdc_ir::{ErrorKind, Input, Program, Symbol, Type};

use super::{PASSES, PLAN_MEMORY, Pass};
use crate::{Error, Processor, Result};

/// What the user chooses.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The names of optional passes to leave out, wherever they occur.
    pub disabled: Vec<String>,
    /// Dims of the inputs, each with the one size that it will have.
    pub dims: Vec<(String, usize)>,
    /// What the program is to run on.
    pub processor: Processor,
}

impl Options {
    /// Whether the pass with this name runs.
    pub(super) fn is_enabled(&self, name: &str) -> bool {
        !self.disabled.iter().any(|disabled| disabled == name)
    }

    pub(super) fn check_disabled(&self) -> Result<()> {
        let optional = PASSES.iter().filter(|pass| pass.optional).map(|pass| pass.name);
        let choices = distinct(optional.chain([PLAN_MEMORY]));
        match self.disabled.iter().find(|name| !choices.contains(&name.as_str())).cloned() {
            Some(name) if Pass::named(&name).is_some() => {
                Err(Error::MandatoryPass { name, choices })
            }
            Some(name) => Err(Error::UnknownPass { name, choices }),
            None => Ok(()),
        }
    }

    pub(super) fn check_dims(&self, program: &Program) -> Result<()> {
        let sizes = program.typed_inputs().flat_map(|(_, ty)| &ty.shape);
        let choices = distinct(sizes.filter_map(|size| Some(size.input_symbol()?.name())));
        for (state, ty) in program.typed_states() {
            let mut symbols = ty.shape.iter().filter_map(|size| size.as_symbol());
            if let Some(symbol) = symbols.find(|it| self.dims.iter().any(|pin| pin.0 == it.name()))
            {
                let message =
                    format!("cannot pin {symbol}: it is a size of state {:?}", state.name);
                return Err(Error::Model(pdc_ir::Error::new(ErrorKind::Input, message)));
            }
        }
        match self.dims.iter().find(|(name, _)| !choices.contains(&name.as_str())) {
            Some((name, _)) => Err(Error::UnknownDim { name: name.clone(), choices }),
            None => {
                program.typed_inputs().try_for_each(|(input, ty)| self.check_default(input, ty))
            }
        }
    }

    fn check_default(&self, input: &Input, ty: &Type) -> Result<()> {
        let sizes = input.default.iter().flat_map(|default| ty.shape.iter().zip(default.shape()));
        for (declared, &given) in sizes {
            let name = declared.input_symbol().map(Symbol::name);
            let given = given.saturating_sub(usize::from(declared.as_symbol().is_none()));
            let pin = self.dims.iter().rfind(|(pinned, _)| Some(pinned.as_str()) == name);
            if let Some((name, size)) = pin.filter(|&&(_, size)| size != given) {
                let input = &input.name;
                let message =
                    format!("cannot pin {name} to {size}: the default of {input:?} has {given}");
                return Err(Error::Model(pdc_ir::Error::new(ErrorKind::Input, message)));
            }
        }
        Ok(())
    }
}

fn distinct(names: impl Iterator<Item = &'static str>) -> Vec<&'static str> {
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.dedup();
    names
}
