//! The Rust source of a model's typed wrapper. `tests/odd.rs` is an example.

use pdc_format::DType;
use pdc_ir::Program;

use super::fields::{Field, Port, fields};

/// Items for a module in which `runtime` names `pdc_runtime`.
pub(super) fn source(program: &Program) -> String {
    let inputs = program.typed_inputs().map(|(input, ty)| Port {
        name: &input.name,
        ty,
        optional: input.default.is_some(),
    });
    let types = program.graph().types(program.graph().outputs());
    let outputs = program.outputs().iter().zip(types);
    let outputs = outputs.map(|(name, ty)| Port { name, ty, optional: false });
    let [inputs, outputs] = [Vec::from_iter(inputs), Vec::from_iter(outputs)].map(|it| fields(&it));

    let lines = |fields: &[Field], line: fn(&Field) -> String| -> String {
        fields.iter().map(|field| line(field) + "\n").collect()
    };
    let input_fields = lines(&inputs, |field| declaration(field, input_type(field)));
    let output_fields = lines(&outputs, |field| declaration(field, output_type(field)));
    let givings = lines(&inputs, giving);
    let takings = lines(&outputs, taking);
    let (named, elided) = if inputs.is_empty() { ("", "") } else { ("<'a>", "<'_>") };
    let count = inputs.len();
    format!(
        "\
// Written by pdc.

/// What a run takes.
#[derive(Clone, Copy, Debug)]
pub struct Inputs{named} {{
{input_fields}}}

/// What a run gives.
#[derive(Clone, Debug)]
pub struct Outputs {{
{output_fields}}}

/// Runs the model from its initial states.
pub fn run(model: &runtime::Model, inputs: Inputs{elided}) -> Result<Outputs, runtime::Error> {{
    unpack(model.run(pack(&inputs).iter().flatten().copied())?)
}}

/// Runs the model in a session, which keeps its states.
pub fn run_in(session: &mut runtime::Session, inputs: Inputs{elided}) -> Result<Outputs, runtime::Error> {{
    unpack(session.run(pack(&inputs).iter().flatten().copied())?)
}}

fn pack<'a>(inputs: &'a Inputs{elided}) -> [Option<(&'a str, runtime::TensorView<'a>)>; {count}] {{
    [
{givings}    ]
}}

fn unpack(outputs: runtime::Outputs) -> Result<Outputs, runtime::Error> {{
    let mut outputs = runtime::typed::Unpack::new(outputs);
    Ok(Outputs {{
{takings}    }})
}}
"
    )
}

fn declaration(Field { identifier, port, .. }: &Field, ty: String) -> String {
    // One line of ASCII in one code span, so that rustdoc finds no markup or test in it.
    let description = format!("{}: {}", port.name, port.ty);
    let description = description.escape_default().to_string().replace('`', "\\u{60}");
    format!("    /// ` {description} `\n    pub r#{identifier}: {ty},")
}

fn element(dtype: DType) -> String {
    format!("{}{dtype}", if dtype.is_half() { "runtime::" } else { "" })
}

fn with_offsets(rows: String, offsets: &str, levels: usize) -> String {
    if levels == 0 { rows } else { format!("runtime::typed::Ragged<{rows}, {offsets}, {levels}>") }
}

fn input_type(Field { port, levels, .. }: &Field) -> String {
    let rows = format!("runtime::typed::View<'a, {}, {}>", element(port.ty.dtype), port.ty.rank());
    let ty = with_offsets(rows, "&'a [i64]", *levels);
    if port.optional { format!("Option<{ty}>") } else { ty }
}

fn output_type(Field { port, levels, .. }: &Field) -> String {
    let rows = format!("runtime::typed::Array<{}, {}>", element(port.ty.dtype), port.ty.rank());
    with_offsets(rows, "runtime::typed::Array<i64, 1>", *levels)
}

fn giving(Field { identifier, port, .. }: &Field) -> String {
    let name = port.name.escape_default();
    if port.optional {
        format!("        inputs.r#{identifier}.as_ref().map(|it| (\"{name}\", it.untyped())),")
    } else {
        format!("        Some((\"{name}\", inputs.r#{identifier}.untyped())),")
    }
}

fn taking(Field { identifier, port, levels }: &Field) -> String {
    let method = if *levels == 0 { "take" } else { "take_ragged" };
    format!("        r#{identifier}: outputs.{method}(\"{}\")?,", port.name.escape_default())
}
