//! Where a node came from, which every error names.

use std::fmt;
use std::sync::Arc;

/// The node of the source model that a node came from. The default is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin(Option<Arc<SourceNode>>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct SourceNode {
    kind: String,
    name: String,
    scope: Option<String>,
    note: Option<&'static str>,
}

impl Origin {
    /// The source node of this kind, such as `MatMul`, with this name.
    pub fn new(kind: impl Into<String>, name: impl Into<String>) -> Origin {
        Origin(Some(Arc::new(SourceNode {
            kind: kind.into(),
            name: name.into(),
            scope: None,
            note: None,
        })))
    }

    /// The same node in a [scope](Self::scope) that its name does not show.
    #[must_use]
    pub fn within(mut self, scope: impl Into<String>) -> Origin {
        if let Some(node) = &mut self.0 {
            Arc::make_mut(node).scope = Some(scope.into());
        }
        self
    }

    /// The same node with a [note](Self::note).
    #[must_use]
    pub fn noted(mut self, note: &'static str) -> Origin {
        if let Some(node) = &mut self.0 {
            Arc::make_mut(node).note = Some(note);
        }
        self
    }

    /// Why a product with a quantised operand does not run in 8 bits, as a clause.
    pub fn note(&self) -> Option<&'static str> {
        self.0.as_ref()?.note
    }

    /// Whether there is a source node.
    pub fn is_known(&self) -> bool {
        self.0.is_some()
    }

    /// Its operator, or empty.
    pub fn kind(&self) -> &str {
        self.0.as_ref().map_or("", |node| &node.kind)
    }

    /// Its name, or empty.
    pub fn name(&self) -> &str {
        self.0.as_ref().map_or("", |node| &node.name)
    }

    /// The modules that hold it, outermost first, with `/` between them. Unless one was
    /// [given](Self::within), that is its name up to the last `/`.
    pub fn scope(&self) -> &str {
        let given = self.0.as_ref().and_then(|node| node.scope.as_deref());
        given.unwrap_or_else(|| self.name().rsplit_once('/').map_or("", |(scope, _)| scope))
    }
}

/// Such as `MatMul "/classifier/MatMul"`.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(node) => write!(f, "{} {:?}", node.kind.escape_debug(), node.name),
            None => f.write_str("an unnamed node"),
        }
    }
}
