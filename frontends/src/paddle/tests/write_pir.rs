//! Writes a case as PIR.
//!
//! `_` is an absent operand, `NAME:N` defines a list of `N`, and `args -> NAMES` gives a block its
//! arguments. A kind with no dialect is one of Paddle's operators.

use std::collections::HashMap;

use pdc_ir::Tensor;
use serde_json::{Value as Json, json};

use super::script::{Line, Setting, parse};
use super::support::{Case, declared_sizes};

pub fn program(case: &Case, is_symbolic: bool) -> Json {
    let mut writer = Writer { ids: HashMap::from([("_".into(), 0)]) };
    let mut ops = Vec::new();
    // Backwards, since the weights file must not depend on this order.
    for (name, weight) in case.weights.iter().rev() {
        let result = writer.define(name, dense(weight, false));
        let flags = if name.starts_with("frozen") { [1, 1, 0] } else { [1, 0, 1] };
        ops.push(json!({"#": "p", "A": [0, 1, 1, name], "O": result, "OA": flags}));
    }
    for feed in &case.feeds {
        let result = writer.define(&feed.name, dense(&feed.rows, is_symbolic));
        let name = attribute(&("name", Setting::Text(&feed.name)));
        ops.push(json!({"#": "1.data", "A": [name], "O": [result]}));
    }
    let fetches =
        case.fetches.split_whitespace().map(|name| format!("\nfetch {name} ; name={name}"));
    let script = case.script.clone() + &fetches.collect::<String>();
    ops.extend(parse(&script).iter().map(|line| writer.op(line)));
    json!({
        "base_code": {"magic": "pir", "trainable": false, "version": 4},
        "program": {"regions": [{"blocks": [{"ops": ops}]}]},
    })
}

fn dense(tensor: &Tensor, is_symbolic: bool) -> Json {
    let element = json!({"#": format!("0.t_{}", tensor.dtype())});
    json!({"#": "0.t_dtensor", "D": [element, declared_sizes(tensor, is_symbolic), "NCHW", [], 0]})
}

struct Writer {
    ids: HashMap<String, usize>,
}

impl Writer {
    fn define(&mut self, name: &str, ty: Json) -> Json {
        let id = self.ids.len();
        assert!(self.ids.insert(name.into(), id).is_none(), "{name} is defined twice");
        json!({"%": id, "TT": ty})
    }

    fn results(&mut self, line: &Line) -> Vec<Json> {
        let define = |word: &&str| match word.split_once(':') {
            Some((name, count)) => {
                let members = vec![Json::Null; count.parse().unwrap()];
                self.define(name, json!({"#": "0.t_vec", "D": members}))
            }
            None => self.define(word, Json::Null),
        };
        line.outputs.iter().map(define).collect()
    }

    fn op(&mut self, line: &Line) -> Json {
        let dialect = if line.kind.contains('.') { "" } else { "1." };
        let operands = Vec::from_iter(line.inputs.iter().map(|&it| json!({"%": self.ids[it]})));
        let regions = Vec::from_iter(line.blocks.iter().map(|block| self.region(block)));
        let (flags, attributes): (Vec<_>, Vec<_>) =
            line.attributes.iter().map(attribute).partition(|it| it["N"] == "stop_gradient");
        let of_result = |flag: &Json| json!({"N": flag["N"], "AT": {"D": [flag["AT"]]}});
        json!({
            "#": format!("{dialect}{}", line.kind),
            "I": operands,
            "O": self.results(line),
            "A": attributes,
            "OA": Vec::from_iter(flags.iter().map(of_result)),
            "regions": regions,
        })
    }

    fn region(&mut self, lines: &[Line]) -> Json {
        let (args, lines) = match lines {
            [first, rest @ ..] if first.kind == "args" => (self.results(first), rest),
            _ => (Vec::new(), lines),
        };
        let ops = Vec::from_iter(lines.iter().map(|line| self.op(line)));
        json!({"blocks": [{"args": args, "ops": ops}]})
    }
}

fn attribute((name, setting): &(&str, Setting)) -> Json {
    let float = |&number: &f64| match number {
        f64::NEG_INFINITY => json!({"#": "0.a_f64", "VD": "-INF"}),
        _ => json!({"#": "0.a_f64", "D": number}),
    };
    let value = match setting {
        Setting::Flag(flag) => json!({"#": "0.a_bool", "D": flag}),
        Setting::Integers(all) => json!({"#": "1.a_intarray", "D": all}),
        Setting::Floats(all) => {
            json!({"#": "0.a_array", "D": Vec::from_iter(all.iter().map(float))})
        }
        Setting::Text(text) => json!({"#": "0.a_str", "D": text}),
    };
    json!({"N": name, "AT": value})
}
