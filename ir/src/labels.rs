//! The names that a source file gives its values, by which any of them can become an output.

use crate::{Builder, Error, ErrorKind, Origin, Program, Result, Value};

/// How many near names an error suggests.
const SUGGESTIONS: usize = 3;

/// Why a value in a region cannot leave it.
pub(crate) const IN_REGION: &str = "it exists only inside a loop, a branch or a fused kernel";

#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub name: String,
    /// The source node that defines it.
    pub origin: Origin,
    /// Its value in the program's graph, or why it has none there.
    pub value: Result<Value, &'static str>,
}

impl Builder {
    /// Records the source's name for a value that the current source node defines, for
    /// [`Program::keeping`]. Of two values with one name, the later counts.
    pub fn label(&mut self, name: &str, value: Value) {
        self.add_label(name, if self.is_region() { Err(IN_REGION) } else { Ok(value) });
    }

    /// Records a name of the source that no value of the program's graph stands for, and why.
    pub fn label_absent(&mut self, name: &str, why: &'static str) {
        self.add_label(name, Err(why));
    }
}

impl Program {
    /// The program with more outputs: the values that have these [labels](Builder::label), and the
    /// results of the source nodes that have these names. Any pass forgets the labels.
    pub fn keeping(mut self, names: &[impl AsRef<str>]) -> Result<Program> {
        for name in names.iter().map(AsRef::as_ref) {
            for (name, value) in self.values_named(name)? {
                // The offsets of a ragged tensor come along.
                let levels = (0..).map(|level| format!("{name}.lod{level}"));
                let offsets = levels.map_while(|name| Some((self.value(&name)?.ok()?, name)));
                let offsets: Vec<_> = offsets.collect();
                self.add_output(&name, value);
                offsets.iter().for_each(|(value, name)| self.add_output(name, *value));
            }
        }
        Ok(self)
    }

    fn add_output(&mut self, name: &str, value: Value) {
        if !self.outputs.iter().any(|output| output == name) {
            self.graph.outputs.insert(self.outputs.len(), value);
            self.outputs.push(name.into());
        }
    }

    fn signature(&self) -> impl Iterator<Item = (&str, Value)> {
        let outputs = self.outputs.iter().zip(&self.graph.outputs);
        let inputs = self.inputs.iter().map(|input| &input.name);
        let inputs = inputs.chain(self.states.iter().map(|state| &state.name));
        outputs.chain(inputs.zip(&self.graph.inputs)).map(|(name, &value)| (name.as_str(), value))
    }

    fn value(&self, name: &str) -> Option<Result<Value, &'static str>> {
        let labelled = || self.labels.iter().filter(|label| label.name == name);
        let output = self.outputs.iter().position(|output| output == name);
        let value = (output.map(|position| self.graph.outputs[position]))
            .or_else(|| labelled().rev().find_map(|label| label.value.ok()))
            .or_else(|| self.signature().find(|entry| entry.0 == name).map(|entry| entry.1));
        value.map(Ok).or_else(|| labelled().next().map(|label| label.value))
    }

    /// A node's only result goes by the node's name, and each of several by its own.
    fn values_named(&self, name: &str) -> Result<Vec<(String, Value)>> {
        let refusal = |why| Error::new(ErrorKind::Input, format!("cannot keep {name:?}: {why}"));
        let is_node = |label: &&Label| label.origin.is_known() && label.origin.name() == name;
        let of_node = || self.labels.iter().filter(is_node);
        let results: Vec<_> =
            of_node().filter_map(|label| Some((label.name.clone(), label.value.ok()?))).collect();
        // The text form's sigil may be left out.
        match (self.value(name).or_else(|| self.value(&format!("%{name}"))), &results[..]) {
            (Some(Ok(value)), _) | (_, &[(_, value)]) => Ok(vec![(name.into(), value)]),
            (_, [_, ..]) => Ok(results),
            (Some(Err(why)), []) => Err(refusal(why)),
            (None, []) => match of_node().find_map(|label| label.value.err()) {
                Some(why) => Err(refusal(why)),
                None => Err(refusal(&format!("no value or node has that name{}", self.near(name)))),
            },
        }
    }

    /// The end of a sentence that suggests names which contain `wanted`, or differ little from it.
    fn near(&self, wanted: &str) -> String {
        let labels = self.labels.iter().flat_map(|label| [&label.name, label.origin.name()]);
        let lower = wanted.to_lowercase();
        let scored = labels.chain(self.signature().map(|entry| entry.0)).filter_map(|name| {
            let other = name.to_lowercase();
            let most = lower.len().div_ceil(3);
            let gap = lower.len().abs_diff(other.len());
            let edits = (gap <= most).then(|| strsim::osa_distance(&lower, &other));
            let edits = edits.filter(|&edits| edits <= most && !name.is_empty());
            Some((other.contains(&lower).then_some(gap).or(edits)?, name))
        });
        let mut scored: Vec<_> = scored.collect();
        scored.sort_unstable();
        scored.dedup();
        let names = scored.iter().take(SUGGESTIONS).map(|(_, name)| format!("{name:?}"));
        match names.collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => none,
            names => format!(". Near ones: {names}"),
        }
    }
}
