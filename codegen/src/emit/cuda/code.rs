//! The text of an expression in C, which knows where it needs parentheses.

use std::fmt;

/// How tightly an expression holds together, loosest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Binding {
    /// An operator whose precedence few people remember, so that it always gets parentheses.
    Loose,
    And,
    Comparison,
    Sum,
    Product,
    Prefix,
    Atom,
}

#[derive(Clone)]
pub(super) struct Code {
    pub(super) text: String,
    pub(super) binding: Binding,
    /// 1 also for a vector whose lanes are all the same.
    pub lanes: usize,
    /// Whether it is an `int` that stands for an `i64`.
    pub is_narrow: bool,
    /// Whether it reads memory or a mutable variable.
    pub reads_state: bool,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Code {
    pub fn atom(text: impl Into<String>) -> Code {
        Code::of(text.into(), Binding::Atom, &[])
    }

    pub fn of(text: String, binding: Binding, parts: &[Code]) -> Code {
        let lanes = parts.iter().map(|part| part.lanes).fold(1, usize::max);
        let reads_state = parts.iter().any(|part| part.reads_state);
        Code { text, binding, lanes, is_narrow: false, reads_state }
    }

    pub fn call(function: &str, arguments: &[Code]) -> Code {
        let texts = Vec::from_iter(arguments.iter().map(|argument| argument.text.as_str()));
        Code::of(format!("{function}({})", texts.join(", ")), Binding::Atom, arguments)
    }

    pub fn infix(left: Code, symbol: &str, right: Code) -> Code {
        let (binding, least) = match symbol {
            "*" | "/" | "%" => (Binding::Product, [Binding::Product, Binding::Prefix]),
            "+" | "-" => (Binding::Sum, [Binding::Sum, Binding::Product]),
            "==" | "!=" | "<" | "<=" => (Binding::Comparison, [Binding::Sum; 2]),
            "&&" => (Binding::And, [Binding::And; 2]),
            "||" => (Binding::Loose, [Binding::Comparison; 2]),
            _ => (Binding::Loose, [Binding::Prefix; 2]),
        };
        let text = format!("{} {symbol} {}", left.bound(least[0]), right.bound(least[1]));
        Code::of(text, binding, &[left, right])
    }

    /// Like [`infix`](Self::infix) for integers, in the order and with the signs that people write.
    pub fn tidy(left: Code, symbol: &str, right: Code) -> Code {
        let number = |code: &Code| code.text.parse::<i64>().ok();
        let is_negated =
            |code: &Code| code.binding >= Binding::Product && code.text.starts_with('-');
        // The operand with the greater rank goes second.
        let rank = |code: &Code| match symbol {
            "+" => [is_negated(code), number(code).is_some(), code.binding > Binding::Sum],
            "*" => [number(code).is_none_or(|n| n >= 0), number(code).is_some(), false],
            _ => [false; 3],
        };
        let (left, right) = if rank(&left) > rank(&right) { (right, left) } else { (left, right) };
        if symbol == "+" && is_negated(&right) {
            return Code::infix(left, "-", Code { text: right.text[1..].into(), ..right });
        }
        Code::infix(left, symbol, right)
    }

    pub fn prefixed(&self, symbol: &str) -> Code {
        let text = format!("{symbol}{}", self.bound(Binding::Atom));
        Code { text, binding: Binding::Prefix, ..self.clone() }
    }

    /// The same number in another of C's types.
    pub fn converted(&self, ty: &str) -> Code {
        Code::call(ty, std::slice::from_ref(self))
    }

    /// The text, as it may stand in a sum.
    pub fn as_term(&self) -> String {
        self.bound(Binding::Sum)
    }

    /// Whether it is one name or number.
    pub fn is_word(&self) -> bool {
        !self.text.contains(' ')
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    pub fn bound(&self, least: Binding) -> String {
        if self.binding >= least { self.text.clone() } else { format!("({self})") }
    }
}
