//! What defines each variable of a kernel, and which variables matter.

use super::{Expr, Kernel, Statement, Storage, TileField, TileProduct, Var, Word};

impl Kernel {
    /// The expression of each variable. A loop's index has none.
    pub fn definitions(&self) -> Vec<Option<Expr>> {
        let mut definitions = vec![None; self.vars.len()];
        visit(&self.body, &mut |statement| {
            if let Statement::Let(var, expr) = *statement {
                definitions[var.0 as usize] = Some(expr);
            }
        });
        definitions
    }

    /// For each variable, whether a statement other than `Let` depends on it.
    pub fn live_vars(&self) -> Vec<bool> {
        let mut pending = Vec::new();
        visit(&self.body, &mut |statement| pending.extend(statement.needs()));
        let definitions = self.definitions();
        let mut live = vec![false; self.vars.len()];
        while let Some(Var(var)) = pending.pop() {
            if !std::mem::replace(&mut live[var as usize], true) {
                pending.extend(definitions[var as usize].iter().flat_map(Expr::operands));
            }
        }
        live
    }
}

/// Calls `see` on each statement, however deeply it is nested.
pub(crate) fn visit(statements: &[Statement], see: &mut impl FnMut(&Statement)) {
    for statement in statements {
        see(statement);
        match statement {
            Statement::Tasks { body, .. }
            | Statement::For { body, .. }
            | Statement::Unrolled { body, .. }
            | Statement::While { body, .. } => visit(body, see),
            Statement::If { then, otherwise, .. } => {
                visit(then, see);
                visit(otherwise, see);
            }
            _ => {}
        }
    }
}

/// Whether `test` holds for any statement, however deeply it is nested.
pub(crate) fn contains(statements: &[Statement], test: impl Fn(&Statement) -> bool) -> bool {
    let mut found = false;
    visit(statements, &mut |statement| found |= test(statement));
    found
}

impl Statement {
    /// The variables that it needs for its own effect.
    pub fn needs(&self) -> Vec<Var> {
        match *self {
            Statement::Let(..)
            | Statement::Barrier
            | Statement::Unrolled { .. }
            | Statement::Tasks { .. }
            | Statement::While { .. } => Vec::new(),
            Statement::Buffer(_, Storage::Scratch(var))
            | Statement::Assign(_, var)
            | Statement::If { condition: var, .. } => vec![var],
            Statement::Buffer(..) => Vec::new(),
            Statement::Async(statement) => statement.operands(),
            Statement::Store(buffer, address, value) => {
                [Expr::Load(buffer, address).operands(), vec![value]].concat()
            }
            Statement::For { start, end, .. } => vec![start, end],
            Statement::Check { holds, details: [first, second], .. } => vec![holds, first, second],
            Statement::Routine { ref fields, .. } => {
                fields.iter().filter_map(TileField::var).collect()
            }
            Statement::Tile(ref product) => {
                let TileProduct { a, b, c, c_stride, rows, columns, taps, depth, .. } = **product;
                let upcoming = product.upcoming.iter();
                let hints =
                    upcoming.flat_map(|block| [block.start.1, block.row_stride, block.panel_bytes]);
                let more = product.more.iter().filter_map(TileField::var);
                hints
                    .chain(more)
                    .chain([a.1, b.1, c.1, c_stride, rows, columns, taps, depth])
                    .collect()
            }
        }
    }
}

impl TileField {
    fn var(&self) -> Option<Var> {
        match self.word {
            Word::Number(var) | Word::Element(_, var) => Some(var),
            Word::Zero | Word::Start(_) => None,
        }
    }
}
