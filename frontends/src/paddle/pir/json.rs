//! The parts of PIR's JSON that import reads.

use pdc_ir::{Result, Scalar};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::paddle::invalid;
use crate::paddle::program::{Argument, Declared, dtype_of_name};

/// What says that a file is PIR. It is read first, since another version may differ in all else.
#[derive(Deserialize)]
pub struct Header {
    #[serde(default)]
    pub base_code: Json,
}

#[derive(Deserialize)]
pub struct File {
    pub program: Module,
}

#[derive(Deserialize)]
pub struct Module {
    pub regions: [Region; 1],
}

#[derive(Deserialize)]
pub struct Region {
    pub blocks: Vec<Block>,
}

#[derive(Deserialize)]
pub struct Block {
    #[serde(default)]
    pub args: Vec<Definition>,
    #[serde(default)]
    pub ops: Vec<Op>,
}

#[derive(Deserialize)]
pub struct Op {
    /// `DIALECT.NAME` with the dialect as a number, or `p` for a parameter.
    #[serde(rename = "#")]
    pub name: String,
    #[serde(rename = "I", default)]
    pub operands: Vec<Use>,
    #[serde(rename = "O")]
    results: Option<Results>,
    #[serde(rename = "A", default)]
    pub attributes: Vec<Json>,
    /// The attributes of its results.
    #[serde(rename = "OA", default)]
    pub flags: Vec<Json>,
    #[serde(default)]
    pub regions: Vec<Region>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Results {
    List(Vec<Definition>),
    OfParameter(Definition),
}

/// An operand, which is absent if its id is 0.
#[derive(Deserialize)]
pub struct Use {
    #[serde(rename = "%")]
    pub id: i64,
}

#[derive(Deserialize)]
pub struct Definition {
    #[serde(rename = "%", alias = "#")]
    pub id: i64,
    #[serde(rename = "TT", default)]
    ty: Json,
}

impl Op {
    pub fn results(&self) -> &[Definition] {
        match &self.results {
            Some(Results::List(results)) => results,
            Some(Results::OfParameter(result)) => std::slice::from_ref(result),
            None => &[],
        }
    }

    pub fn named_attributes(&self) -> impl Iterator<Item = (&str, Argument)> {
        self.attributes.iter().filter_map(|it| Some((it["N"].as_str()?, argument(&it["AT"]))))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        named(&self.attributes, name)?["D"].as_str()
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        named(&self.attributes, name)?["D"].as_i64()
    }

    /// The type that `full` makes. That of its result may have been changed to suit a loop.
    pub fn filled(&self) -> Option<Declared> {
        let dims = Vec::deserialize(&named(&self.attributes, "shape")?["D"]).ok()?;
        Some(Declared { dtype: dtype_of_name(self.text("dtype")?).ok()?, dims })
    }

    /// For each result that the file says it of, whether no gradient flows back through it.
    pub fn stops_gradient(&self) -> Vec<bool> {
        if self.name == "p" {
            // A parameter's flags have no names: persistable, stop_gradient and trainable.
            let stated = self.flags.get(1).zip(self.flags.get(2));
            return Vec::from_iter(stated.map(|(stops, trains)| stops != 0 || trains == 0));
        }
        let flags = named(&self.flags, "stop_gradient").and_then(|flags| flags["D"].as_array());
        flags.into_iter().flatten().map(|flag| flag["D"] == true).collect()
    }

    pub fn is_persistable(&self) -> bool {
        named(&self.flags, "persistable").is_some_and(|flags| flags["D"][0]["D"] == true)
    }
}

fn named<'a>(attributes: &'a [Json], name: &str) -> Option<&'a Json> {
    attributes.iter().find(|attribute| attribute["N"] == name).map(|attribute| &attribute["AT"])
}

impl Definition {
    /// How many tensors it has, if it is a list.
    pub fn members(&self) -> Option<usize> {
        self.ty["D"].as_array().filter(|_| self.ty["#"] == "0.t_vec").map(Vec::len)
    }

    pub fn declared(&self) -> Result<Declared> {
        let parts = Some(&self.ty["D"]).filter(|_| self.ty["#"] == "0.t_dtensor");
        let parts = parts.and_then(|parts| {
            let dims = parts[1].as_array()?.iter().map(Json::as_i64).collect::<Option<_>>()?;
            Some((parts[0]["#"].as_str()?, dims))
        });
        let (dtype, dims) =
            parts.ok_or_else(|| invalid("its type is not that of a dense tensor"))?;
        Ok(Declared { dtype: dtype_of_name(dtype)?, dims })
    }
}

/// Releases differ in how wide an attribute's numbers are, so all widths are read alike.
fn argument(attribute: &Json) -> Argument {
    if let Some(text) = attribute["D"].as_str() {
        return Argument::Text(text.into());
    }
    let mut numbers = Vec::new();
    collect_numbers(attribute, &mut numbers);
    Argument::Numbers(numbers)
}

fn collect_numbers(json: &Json, numbers: &mut Vec<Scalar>) {
    match (json, json["VD"].as_str()) {
        (_, Some("INF")) => numbers.push(f64::INFINITY.into()),
        (_, Some("-INF")) => numbers.push(f64::NEG_INFINITY.into()),
        (_, Some(_)) => numbers.push(f64::NAN.into()),
        (Json::Object(_), _) => collect_numbers(&json["D"], numbers),
        (Json::Array(list), _) => list.iter().for_each(|it| collect_numbers(it, numbers)),
        (&Json::Bool(flag), _) => numbers.push(flag.into()),
        _ => numbers.extend(json.as_i64().map(Scalar::from).or(json.as_f64().map(Scalar::from))),
    }
}
