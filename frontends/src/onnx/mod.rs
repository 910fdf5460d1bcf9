//! Imports ONNX models.
//!
//! Types come from the inputs and the operators alone. A file's other shape annotations are
//! ignored, because exporters get them wrong. A declared rank only chooses among those that a value
//! may have.

mod attribute;
mod coded;
mod custom;
mod external;
mod graph;
mod namesakes;
mod node;
mod ops;
mod order;
mod proto;
mod pytorch;
mod signature;
mod survey;
mod table;
mod tensor;
#[cfg(test)]
pub(crate) mod tests;
mod walk;

use std::io;
use std::path::{Path, PathBuf};

pub use bytes::Bytes;
use pdc_ir::{Error as GraphError, ErrorKind, Program, Tensor};
use prost::Message;

pub use crate::Options;
pub use table::{Operator, operators};

use crate::Error;
use crate::files::{Reader, refuse_foreign};
use external::ExternalData;
use proto::{ModelProto, TensorProto};

/// Protobuf messages nest at most 100 deep. A subgraph takes three levels, and its contents some more.
const MAX_SUBGRAPH_NESTING: usize = 30;

/// Imports a model file. Its external data must lie in its folder, or below.
pub fn load(path: &Path, options: &Options) -> Result<Program, Error> {
    load_with(Reader::COPYING, path, options)
}

/// Like [`load`], but it maps the files, so that the weights may be larger than memory.
///
/// # Safety
///
/// No file of the model may change while the program, or any tensor from it, is in use.
pub unsafe fn load_mapped(path: &Path, options: &Options) -> Result<Program, Error> {
    // SAFETY: the caller promises that the files stay as they are.
    load_with(unsafe { Reader::mapping() }, path, options)
}

fn load_with(reader: Reader, path: &Path, options: &Options) -> Result<Program, Error> {
    from_bytes(reader.whole(path)?, |location| reader.beside(path, location), options)
}

/// A model's file, and those of its external data.
pub fn files_of(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let model = decode(Reader::COPYING.whole(path)?)?;
    let data = external::locations(&model).into_iter().map(|it| path.with_file_name(it));
    Ok(data.chain([path.into()]).collect())
}

/// Imports a model from memory. `resolver` gives the whole content of a file of external data. It
/// is asked once for each, and only for relative paths that have no `..`.
pub fn from_bytes(
    bytes: impl Into<Bytes>,
    mut resolver: impl FnMut(&str) -> io::Result<Bytes>,
    options: &Options,
) -> Result<Program, Error> {
    let model = decode(bytes.into())?;
    let graph = model.graph.as_ref().ok_or_else(|| foreign("it has no graph"))?;
    if model.opset_import.is_empty() {
        return Err(foreign("it names no operator set"));
    }
    graph::import(&model, graph, &ExternalData::new(&mut resolver), options)
}

fn decode(bytes: Bytes) -> Result<ModelProto, Error> {
    refuse_foreign(&bytes)?;
    ModelProto::decode(bytes).map_err(|error| match error.to_string() {
        // prost tells this cause only in words.
        cause if cause.ends_with("recursion limit reached") => {
            let message = format!("subgraphs nest over {MAX_SUBGRAPH_NESTING} deep");
            GraphError::new(ErrorKind::Limit, message).into()
        }
        cause => foreign(&cause),
    })
}

fn foreign(cause: &str) -> Error {
    Error::Format { expected: "an ONNX model", cause: cause.into() }
}

/// Reads a serialised tensor, such as the `input_0.pb` of a test-data folder, and its name.
pub fn read_tensor(bytes: impl Into<Bytes>) -> Result<(String, Tensor), Error> {
    let foreign = |cause: String| Error::Format { expected: "an ONNX tensor", cause };
    let proto = TensorProto::decode(bytes.into()).map_err(|error| foreign(error.to_string()))?;
    let mut no_files = |_: &str| Err(io::Error::other("a lone tensor has no folder"));
    let tensor = tensor::Stored::read(&proto, &ExternalData::new(&mut no_files))?.elements()?;
    Ok((proto.name, tensor))
}

/// An error in how a file is put together. The caller adds the source node.
fn invalid(message: impl Into<String>) -> GraphError {
    GraphError::new(ErrorKind::Type, message)
}
