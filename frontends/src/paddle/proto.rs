//! The parts of ProgramDesc's protobuf schema that import reads. Decoding skips all other fields.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct ProgramDesc {
    #[prost(message, repeated, tag = "1")]
    pub blocks: Vec<BlockDesc>,
    #[prost(message, optional, tag = "4")]
    pub version: Option<Version>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Version {
    /// That of the release which wrote the file: 3003001 is 3.3.1.
    #[prost(int64, tag = "1")]
    pub version: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct BlockDesc {
    #[prost(message, repeated, tag = "3")]
    pub vars: Vec<VarDesc>,
    #[prost(message, repeated, tag = "4")]
    pub ops: Vec<OpDesc>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OpDesc {
    #[prost(message, repeated, tag = "1")]
    pub inputs: Vec<Slot>,
    #[prost(message, repeated, tag = "2")]
    pub outputs: Vec<Slot>,
    #[prost(string, tag = "3")]
    pub kind: String,
    #[prost(message, repeated, tag = "4")]
    pub attrs: Vec<Attr>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Slot {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    pub variables: Vec<String>,
}

/// Only the field of an attribute's type is present, so the type need not be read.
#[derive(Clone, PartialEq, Message)]
pub struct Attr {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, optional, tag = "3")]
    pub i: Option<i32>,
    #[prost(float, optional, tag = "4")]
    pub f: Option<f32>,
    #[prost(bytes = "vec", optional, tag = "5")]
    pub s: Option<Vec<u8>>,
    #[prost(int32, repeated, tag = "6")]
    pub ints: Vec<i32>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(bool, optional, tag = "10")]
    pub b: Option<bool>,
    #[prost(bool, repeated, tag = "11")]
    pub bools: Vec<bool>,
    #[prost(int32, optional, tag = "12")]
    pub block: Option<i32>,
    #[prost(int64, optional, tag = "13")]
    pub long: Option<i64>,
    #[prost(int64, repeated, tag = "15")]
    pub longs: Vec<i64>,
    #[prost(double, repeated, tag = "16")]
    pub doubles: Vec<f64>,
    #[prost(string, optional, tag = "17")]
    pub variable: Option<String>,
    #[prost(string, repeated, tag = "18")]
    pub variables: Vec<String>,
    #[prost(double, optional, tag = "19")]
    pub double: Option<f64>,
    #[prost(message, optional, tag = "20")]
    pub scalar: Option<ScalarDesc>,
    #[prost(message, repeated, tag = "21")]
    pub scalars: Vec<ScalarDesc>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ScalarDesc {
    #[prost(bool, optional, tag = "2")]
    pub b: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    pub i: Option<i64>,
    #[prost(double, optional, tag = "4")]
    pub r: Option<f64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct VarDesc {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub ty: VarType,
    #[prost(bool, tag = "3")]
    pub persistable: bool,
    #[prost(bool, tag = "5")]
    pub is_parameter: bool,
    #[prost(bool, tag = "6")]
    pub stop_gradient: bool,
}

pub const DENSE_TENSOR: i32 = 7;
pub const SELECTED_ROWS: i32 = 8;
pub const TENSOR_ARRAY: i32 = 13;

#[derive(Clone, PartialEq, Message)]
pub struct VarType {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(message, required, tag = "3")]
    pub dense: DenseDesc,
}

#[derive(Clone, PartialEq, Message)]
pub struct DenseDesc {
    #[prost(message, required, tag = "1")]
    pub tensor: TensorDesc,
    #[prost(int32, tag = "2")]
    pub lod_level: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorDesc {
    #[prost(int32, tag = "1")]
    pub data_type: i32,
    #[prost(int64, repeated, tag = "2")]
    pub dims: Vec<i64>,
}

/// Until early 2018 a variable's type was a number. This is enough of that layout to tell it.
#[derive(Clone, PartialEq, Message)]
pub struct EarlyProgramDesc {
    #[prost(message, repeated, tag = "1")]
    pub blocks: Vec<EarlyBlockDesc>,
}

#[derive(Clone, PartialEq, Message)]
pub struct EarlyBlockDesc {
    #[prost(message, repeated, tag = "3")]
    pub vars: Vec<EarlyVarDesc>,
}

#[derive(Clone, PartialEq, Message)]
pub struct EarlyVarDesc {
    #[prost(int32, tag = "2")]
    pub kind: i32,
}
