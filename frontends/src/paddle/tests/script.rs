//! A short notation for programs of either format.
//!
//! A line is `KIND INPUTS -> OUTPUTS ; NAME=VALUE ...`, and its blocks follow it in braces. An input
//! or an output is `SLOT=NAMES` in ProgramDesc, and one name in PIR. Lists are joined by commas.

pub struct Line<'a> {
    pub kind: &'a str,
    pub inputs: Vec<&'a str>,
    pub outputs: Vec<&'a str>,
    pub attributes: Vec<(&'a str, Setting<'a>)>,
    pub blocks: Vec<Vec<Line<'a>>>,
}

pub enum Setting<'a> {
    Flag(bool),
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Text(&'a str),
}

pub fn parse(script: &str) -> Vec<Line<'_>> {
    let mut open: Vec<Vec<Line>> = vec![Vec::new()];
    for text in script.lines().map(str::trim).filter(|text| !text.is_empty()) {
        if text.starts_with('}') {
            let block = open.pop().unwrap();
            open.last_mut().unwrap().last_mut().unwrap().blocks.push(block);
        } else {
            open.last_mut().unwrap().push(line(text.trim_end_matches('{')));
        }
        if text.ends_with('{') {
            open.push(Vec::new());
        }
    }
    open.remove(0)
}

fn line(text: &str) -> Line<'_> {
    let (call, attributes) = text.split_once(';').unwrap_or((text, ""));
    let (inputs, outputs) = call.split_once("->").unwrap_or((call, ""));
    let mut inputs = inputs.split_whitespace();
    let attributes = attributes.split_whitespace().map(|word| word.split_once('=').unwrap());
    Line {
        kind: inputs.next().unwrap(),
        inputs: inputs.collect(),
        outputs: outputs.split_whitespace().collect(),
        attributes: attributes.map(|(name, value)| (name, setting(value))).collect(),
        blocks: Vec::new(),
    }
}

fn setting(text: &str) -> Setting<'_> {
    let integers = text.split(',').map(str::parse).collect::<Result<_, _>>();
    let floats = text.split(',').map(str::parse).collect::<Result<_, _>>();
    match (text.parse(), integers, floats) {
        (Ok(flag), ..) => Setting::Flag(flag),
        (_, Ok(integers), _) => Setting::Integers(integers),
        (.., Ok(floats)) => Setting::Floats(floats),
        _ => Setting::Text(text.trim_matches('\'')),
    }
}
