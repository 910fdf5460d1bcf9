//! The models of classical machine learning, and the steps around them.

mod attributes;
mod encoders;
mod linear;
mod svm;
mod trees;

use pdc_ops::classical::Classified;
use pdc_ops::classical::preprocessing::{RowNorm, impute, join_features, normalise, standardise};

use super::features::ML;
use super::prelude::*;

const INTEGER_LABELS: &str = "integer labels only";
const NO_STRINGS: &str = "no strings";
/// How often training reached each node.
const HIT_RATES: &str = "nodes_hitrates nodes_hitrates_as_tensor";

pub const OPERATORS: &[Operator] = &[
    one("TreeEnsemble", 5, trees::ensemble).in_domain(ML).ignoring("nodes_hitrates"),
    one("TreeEnsembleRegressor", 1, trees::regressor).in_domain(ML).ignoring(HIT_RATES),
    many("TreeEnsembleClassifier", 1, |b, n| trees::classifier(b, n).map(outputs))
        .in_domain(ML)
        .ignoring(HIT_RATES)
        .with_note(INTEGER_LABELS),
    one("LinearRegressor", 1, linear::regressor).in_domain(ML),
    many("LinearClassifier", 1, |b, n| linear::classifier(b, n).map(outputs))
        .in_domain(ML)
        .ignoring("multi_class")
        .with_note(INTEGER_LABELS),
    one("SVMRegressor", 1, svm::regressor).in_domain(ML),
    many("SVMClassifier", 1, |b, n| svm::classifier(b, n).map(outputs))
        .in_domain(ML)
        .with_note(INTEGER_LABELS),
    one("ZipMap", 1, zip_map)
        .in_domain(ML)
        .with_note("gives its tensor of probabilities, not maps; integer labels only"),
    one("LabelEncoder", 1, encoders::label)
        .in_domain(ML)
        .ignoring("default_string default_int64 default_float")
        .with_note(NO_STRINGS),
    one("OneHotEncoder", 1, encoders::one_hot).in_domain(ML).with_note(NO_STRINGS),
    one("Scaler", 1, scaler).in_domain(ML),
    one("Imputer", 1, imputer).in_domain(ML).ignoring("replaced_value_float replaced_value_int64"),
    one("Normalizer", 1, normalizer).in_domain(ML),
    one("FeatureVectorizer", 1, vectorizer).in_domain(ML),
];

fn outputs(Classified { labels, scores }: Classified) -> Vec<Value> {
    vec![labels, scores]
}

/// Every row's map would have the same keys, so the tensor says all that the maps do.
fn zip_map(b: &mut Builder, n: &Node) -> Result<Value> {
    let probabilities = n.input(0)?;
    let classes = attributes::labels(n, "classlabels_int64s")?.len();
    let columns = b.size(probabilities, wrap_axis(-1, b.rank(probabilities))?)?;
    let message = format!("there are {classes} labels for {columns} probabilities");
    b.require_equal(columns, classes.into(), &message)?;
    Ok(probabilities)
}

fn scaler(b: &mut Builder, n: &Node) -> Result<Value> {
    let offsets = n.get("offset")?.unwrap_or(vec![0.0]);
    let scales = n.get("scale")?.unwrap_or(vec![1.0]);
    standardise(b, n.input(0)?, &offsets, &scales)
}

fn imputer(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    if b.dtype(x).is_float() {
        let replacements: Vec<f64> = n.required("imputed_value_floats")?;
        impute(b, x, n.float("replaced_value_float", 0.0)?.into(), &Tensor::vector(&replacements))
    } else {
        let replacements: Vec<i64> = n.required("imputed_value_int64s")?;
        impute(b, x, n.int("replaced_value_int64", 0)?.into(), &Tensor::vector(&replacements))
    }
}

fn normalizer(b: &mut Builder, n: &Node) -> Result<Value> {
    let norms = [("MAX", RowNorm::Max), ("L1", RowNorm::L1), ("L2", RowNorm::L2)];
    normalise(b, n.input(0)?, n.choice("norm", &norms)?)
}

fn vectorizer(b: &mut Builder, n: &Node) -> Result<Value> {
    join_features(b, &n.all_inputs()?, &n.required::<Vec<usize>>("inputdimensions")?)
}
