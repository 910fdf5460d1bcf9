// Written by pdc.

/// What a run takes.
#[derive(Clone, Copy, Debug)]
pub struct Inputs {
}

/// What a run gives.
#[derive(Clone, Debug)]
pub struct Outputs {
    /// ` count: i64[] `
    pub r#count: runtime::typed::Array<i64, 0>,
}

/// Runs the model from its initial states.
pub fn run(model: &runtime::Model, inputs: Inputs) -> Result<Outputs, runtime::Error> {
    unpack(model.run(pack(&inputs).iter().flatten().copied())?)
}

/// Runs the model in a session, which keeps its states.
pub fn run_in(session: &mut runtime::Session, inputs: Inputs) -> Result<Outputs, runtime::Error> {
    unpack(session.run(pack(&inputs).iter().flatten().copied())?)
}

fn pack<'a>(inputs: &'a Inputs) -> [Option<(&'a str, runtime::TensorView<'a>)>; 0] {
    [
    ]
}

fn unpack(outputs: runtime::Outputs) -> Result<Outputs, runtime::Error> {
    let mut outputs = runtime::typed::Unpack::new(outputs);
    Ok(Outputs {
        r#count: outputs.take("count")?,
    })
}
