//! Builds small ONNX models and checks their results.

use std::io;

pub use pdc_ir::{DType, Tensor};
use pdc_ir::{Element, Interpreter, Program};
use prost::Message;

use crate::Error;
use crate::onnx::proto::{
    AttributeProto, DimensionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto,
    TensorProto, TensorShapeProto, TensorTypeProto, TypeProto, ValueInfoProto,
    attribute_kind as kind,
};
use crate::onnx::{Options, from_bytes, tensor as element_types};

pub fn tensor<T: Element>(shape: &[usize], elements: &[T]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}

pub fn f32s(shape: &[usize], elements: &[f32]) -> Tensor {
    tensor(shape, elements)
}

pub fn i64s(shape: &[usize], elements: &[i64]) -> Tensor {
    tensor(shape, elements)
}

/// An `i64` vector.
pub fn list(elements: &[i64]) -> Tensor {
    Tensor::vector(elements)
}

pub fn scalar<T: Element>(element: T) -> Tensor {
    tensor(&[], &[element])
}

/// `f32` elements that count up from 0.
pub fn counting(shape: &[usize]) -> Tensor {
    Tensor::from_fn(DType::F32, shape, |at| (at as f64).into())
}

/// The number that the schema gives an element type.
pub fn type_code(dtype: DType) -> i32 {
    (0..32).find(|&code| element_types::dtype(code.into()) == Ok(dtype)).unwrap()
}

pub fn tensor_proto(name: &str, tensor: &Tensor) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: type_code(tensor.dtype()),
        raw_data: tensor.bytes().to_vec().into(),
        ..Default::default()
    }
}

macro_rules! attribute_from {
    ($($(#[$size:ident])? $ty:ty, $kind:ident, $field:ident, |$value:ident| $convert:expr;)*) => {$(
        impl$(<const $size: usize>)? From<$ty> for AttributeProto {
            fn from($value: $ty) -> AttributeProto {
                AttributeProto { kind: kind::$kind, $field: $convert, ..Default::default() }
            }
        }
    )*};
}

attribute_from! {
    i64, INT, i, |value| value;
    f32, FLOAT, f, |value| value;
    &str, STRING, s, |value| value.into();
    DType, INT, i, |value| type_code(value).into();
    #[N] [i64; N], INTS, ints, |value| value.into();
    &[i64], INTS, ints, |value| value.into();
    #[N] [f32; N], FLOATS, floats, |value| value.into();
    &[f32], FLOATS, floats, |value| value.into();
    &[&str], STRINGS, strings, |value| value.iter().copied().map(Vec::from).collect();
    #[N] [&str; N], STRINGS, strings, |value| value.map(Vec::from).into();
    Tensor, TENSOR, t, |value| Some(tensor_proto("", &value).into());
    GraphProto, GRAPH, g, |value| Some(value.into());
}

/// Splits at spaces. `_` is the empty name of something that is left out.
pub fn names(text: &str) -> Vec<String> {
    text.split_whitespace().map(|name| if name == "_" { "" } else { name }.into()).collect()
}

/// Such as `node("Add", "x y", "sum")` or `node("com.microsoft.Gelu", "x", "y")`.
pub fn node(operator: &str, inputs: &str, outputs: &str) -> NodeProto {
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
    NodeProto {
        domain: domain.into(),
        op_type: op_type.into(),
        input: names(inputs),
        output: names(outputs),
        ..Default::default()
    }
}

pub fn constant(name: &str, value: Tensor) -> NodeProto {
    node("Constant", "", name).with("value", value)
}

impl NodeProto {
    pub fn with(mut self, name: &str, value: impl Into<AttributeProto>) -> NodeProto {
        self.attribute.push(AttributeProto { name: name.into(), ..value.into() });
        self
    }
}

/// A graph whose inputs and outputs have no types, as subgraphs may.
pub fn graph(
    inputs: &str,
    nodes: impl IntoIterator<Item = NodeProto>,
    outputs: &str,
) -> GraphProto {
    let untyped =
        |text| names(text).into_iter().map(|name| ValueInfoProto { name, ..Default::default() });
    GraphProto {
        input: untyped(inputs).collect(),
        node: nodes.into_iter().collect(),
        output: untyped(outputs).collect(),
        ..Default::default()
    }
}

/// Each size is a number or a name.
pub fn typed(name: &str, dtype: DType, sizes: &[impl ToString]) -> ValueInfoProto {
    let dim = |size: String| match size.parse() {
        Ok(number) => DimensionProto { dim_value: Some(number), ..Default::default() },
        Err(_) => DimensionProto { dim_param: size, ..Default::default() },
    };
    let shape = TensorShapeProto { dim: sizes.iter().map(ToString::to_string).map(dim).collect() };
    let tensor_type = TensorTypeProto { elem_type: type_code(dtype), shape: Some(shape) };
    let ty = TypeProto { tensor_type: Some(tensor_type), ..Default::default() };
    ValueInfoProto { name: name.into(), ty: Some(ty), ..Default::default() }
}

pub fn model(opset: i64, graph: GraphProto) -> ModelProto {
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: opset }];
    ModelProto { ir_version: 10, graph: Some(graph), opset_import, ..Default::default() }
}

pub fn import(model: &ModelProto) -> Result<Program, Error> {
    import_with(model, &Options::default())
}

fn import_with(model: &ModelProto, options: &Options) -> Result<Program, Error> {
    from_bytes(model.encode_to_vec(), |_| Err(io::ErrorKind::NotFound.into()), options)
}

/// How a case gives its inputs to the model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// As inputs of fixed shape.
    Fixed,
    /// The first as an input, and the others as initializers.
    Constants,
    /// As inputs with a symbol for each size, except the lengths of `i64` vectors.
    Symbolic,
}

/// A model with values for its inputs.
#[derive(Clone)]
pub struct Case {
    pub model: ModelProto,
    inputs: Vec<(String, Tensor)>,
    options: Options,
}

impl Case {
    /// One node, whose inputs and attributes follow. It has one output unless told otherwise.
    pub fn op(operator: &str, opset: i64) -> Case {
        Case::graph(opset, [node(operator, "", "y0")], "y0")
    }

    /// Some nodes, whose inputs follow by [`Case::given`].
    pub fn graph(opset: i64, nodes: impl IntoIterator<Item = NodeProto>, outputs: &str) -> Case {
        let model = model(opset, graph("", nodes, outputs));
        Case { model, inputs: Vec::new(), options: Options::default() }
    }

    pub fn main_graph(&mut self) -> &mut GraphProto {
        self.model.graph.as_mut().unwrap()
    }

    /// Adds a named input to the model.
    pub fn given(mut self, name: &str, value: Tensor) -> Case {
        self.inputs.push((name.into(), value));
        self
    }

    /// Adds the next input of the one node.
    pub fn input(mut self, value: Tensor) -> Case {
        let name = self.next_input();
        self.given(&name, value)
    }

    /// Adds the next input of the one node, as an initializer in every form.
    pub fn constant(mut self, value: Tensor) -> Case {
        let name = self.next_input();
        self.main_graph().initializer.push(tensor_proto(&name, &value));
        self
    }

    /// Leaves out the next input of the one node.
    pub fn skip(mut self) -> Case {
        self.main_graph().node[0].input.push(String::new());
        self
    }

    /// Leaves out the inputs of the one node that come before this position.
    pub fn skip_to(mut self, position: usize) -> Case {
        self.main_graph().node[0].input.resize(position, String::new());
        self
    }

    pub fn with_whole_caches(mut self) -> Case {
        self.options.whole_caches = true;
        self
    }

    fn next_input(&mut self) -> String {
        let inputs = &mut self.main_graph().node[0].input;
        let name = format!("x{}", inputs.len());
        inputs.push(name.clone());
        name
    }

    /// Adds an attribute to the one node.
    pub fn with(mut self, name: &str, value: impl Into<AttributeProto>) -> Case {
        let node = &mut self.main_graph().node[0];
        *node = node.clone().with(name, value);
        self
    }

    /// Sets how many outputs the one node has.
    pub fn outputs(mut self, count: usize) -> Case {
        let outputs: String = (0..count).map(|index| format!("y{index} ")).collect();
        self.main_graph().node[0].output = names(&outputs);
        self.main_graph().output = graph("", [], &outputs).output;
        self
    }

    pub fn import(&self, form: Form) -> Result<Program, Error> {
        let mut case = self.clone();
        for (index, (name, value)) in self.inputs.iter().enumerate() {
            let is_list = value.dtype() == DType::I64 && value.shape().len() == 1;
            let size = |(axis, size): (usize, &usize)| match form {
                Form::Symbolic if !is_list => format!("{name}_{axis}"),
                _ => size.to_string(),
            };
            let sizes: Vec<String> = value.shape().iter().enumerate().map(size).collect();
            match form {
                Form::Constants if index > 0 => {
                    case.main_graph().initializer.push(tensor_proto(name, value));
                }
                _ => case.main_graph().input.push(typed(name, value.dtype(), &sizes)),
            }
        }
        import_with(&case.model, &self.options)
    }

    pub fn run(&self, form: Form) -> Result<Vec<Tensor>, Error> {
        let count = if form == Form::Constants { 1 } else { self.inputs.len() };
        Ok(Interpreter::new(&self.import(form)?).run(self.inputs.iter().take(count).cloned())?)
    }

    /// Checks the outputs in every form.
    #[track_caller]
    pub fn gives(&self, expected: &[Tensor]) {
        self.gives_in(&[Form::Fixed, Form::Constants, Form::Symbolic], expected);
    }

    #[track_caller]
    pub fn gives_in(&self, forms: &[Form], expected: &[Tensor]) {
        for &form in forms {
            match self.run(form) {
                Ok(found) => {
                    let agree = found.len() == expected.len()
                        && found.iter().zip(expected).all(|(a, b)| is_close(a, b));
                    assert!(agree, "{form:?}: found {found:?}, expected {expected:?}");
                }
                Err(error) => panic!("{form:?}: {error}"),
            }
        }
    }

    /// Checks that importing or running fails with these words.
    #[track_caller]
    pub fn fails(&self, words: &str) {
        let message = self.run(Form::Fixed).expect_err("it must fail").to_string();
        assert!(message.contains(words), "{message:?} does not say {words:?}");
    }
}

/// Integers must be equal, and floats agree to about four digits.
pub fn is_close(found: &Tensor, expected: &Tensor) -> bool {
    let close = |a: f64, b: f64| {
        a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= 1e-6 + 1e-4 * a.abs().min(b.abs())
    };
    if !expected.dtype().is_float() || found.ty() != expected.ty() {
        return found == expected;
    }
    found.scalars().zip(expected.scalars()).all(|(a, b)| close(a.to_f64(), b.to_f64()))
}
