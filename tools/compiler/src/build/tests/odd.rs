// Written by pdc.

/// What a run takes.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a> {
    /// ` inputIds: i64[rows] `
    pub r#input_ids_2: runtime::typed::Ragged<runtime::typed::View<'a, i64, 1>, &'a [i64], 2>,
    /// ` input_ids: bool[] `
    pub r#input_ids: runtime::typed::View<'a, bool, 0>,
    /// ` type: i64[1] `
    pub r#type: Option<runtime::typed::View<'a, i64, 1>>,
    /// ` \u{732b}: f16[*/ \u{60}n\u{60}\n] `
    pub r#tensor: runtime::typed::View<'a, runtime::f16, 1>,
}

/// What a run gives.
#[derive(Clone, Debug)]
pub struct Outputs {
    /// ` self: i64[sentences] `
    pub r#tensor_self: runtime::typed::Ragged<runtime::typed::Array<i64, 1>, runtime::typed::Array<i64, 1>, 1>,
    /// ` 0: bool[] `
    pub r#tensor_0: runtime::typed::Array<bool, 0>,
    /// ` \"); panic!(\"\n/// \u{60}\u{60}\u{60}\u{202e}\\: i64[1] `
    pub r#panic: runtime::typed::Array<i64, 1>,
    /// ` : f16[*/ \u{60}n\u{60}\n] `
    pub r#tensor: runtime::typed::Array<runtime::f16, 1>,
}

/// Runs the model from its initial states.
pub fn run(model: &runtime::Model, inputs: Inputs<'_>) -> Result<Outputs, runtime::Error> {
    unpack(model.run(pack(&inputs).iter().flatten().copied())?)
}

/// Runs the model in a session, which keeps its states.
pub fn run_in(session: &mut runtime::Session, inputs: Inputs<'_>) -> Result<Outputs, runtime::Error> {
    unpack(session.run(pack(&inputs).iter().flatten().copied())?)
}

fn pack<'a>(inputs: &'a Inputs<'_>) -> [Option<(&'a str, runtime::TensorView<'a>)>; 4] {
    [
        Some(("inputIds", inputs.r#input_ids_2.untyped())),
        Some(("input_ids", inputs.r#input_ids.untyped())),
        inputs.r#type.as_ref().map(|it| ("type", it.untyped())),
        Some(("\u{732b}", inputs.r#tensor.untyped())),
    ]
}

fn unpack(outputs: runtime::Outputs) -> Result<Outputs, runtime::Error> {
    let mut outputs = runtime::typed::Unpack::new(outputs);
    Ok(Outputs {
        r#tensor_self: outputs.take_ragged("self")?,
        r#tensor_0: outputs.take("0")?,
        r#panic: outputs.take("\"); panic!(\"\n/// ```\u{202e}\\")?,
        r#tensor: outputs.take("")?,
    })
}
