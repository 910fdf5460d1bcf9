//! Dims as people write them.

use std::fmt::{self, Debug, Display, Formatter};

use pdc_format::Arithmetic;

use super::{Atom, Dim, Symbol};

/// The bare name. With `{:#}`, the text form: odd names are quoted, and a range other than that of
/// a size follows in braces.
impl Display for Symbol {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = self.name();
        let plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.');
        if plain || !f.alternate() {
            f.write_str(name)?;
        } else {
            write!(f, "{name:?}")?;
        }
        if f.alternate() && self.range() != (0, i64::MAX) {
            let bound =
                |value, none| if value == none { String::new() } else { format!("{value}") };
            write!(f, "{{{}..{}}}", bound(self.min, i64::MIN), bound(self.max, i64::MAX))?;
        }
        Ok(())
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (op, left, right) = match self {
            Atom::Symbol(symbol) => return Display::fmt(symbol, f),
            Atom::Apply(op, left, right) => (op, left, right),
        };
        f.write_str(match op {
            Arithmetic::Add => "add(",
            Arithmetic::Mul => "mul(",
            Arithmetic::FloorDiv => "div(",
            Arithmetic::Min => "min(",
            Arithmetic::Max => "max(",
            Arithmetic::Broadcast => "broadcast(",
        })?;
        Display::fmt(left, f)?;
        f.write_str(", ")?;
        Display::fmt(right, f)?;
        f.write_str(")")
    }
}

impl Display for Dim {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.overflowed() {
            return f.write_str("overflow");
        }
        if let Some(value) = self.as_constant() {
            return write!(f, "{value}");
        }
        let mut terms = self.terms();
        terms.sort_by_key(|term| (term.factors.is_empty(), term.coefficient < 0));
        for (position, term) in terms.iter().enumerate() {
            f.write_str(match (position, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let mut separator = "";
            if term.coefficient.unsigned_abs() != 1 || term.factors.is_empty() {
                write!(f, "{}", term.coefficient.unsigned_abs())?;
                separator = "*";
            }
            for factor in &term.factors {
                f.write_str(separator)?;
                Display::fmt(factor, f)?;
                separator = "*";
            }
        }
        Ok(())
    }
}

impl Debug for Symbol {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}

impl Debug for Dim {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}
