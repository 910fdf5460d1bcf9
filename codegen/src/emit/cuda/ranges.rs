//! Bounds on the `i64` variables of a kernel. A GPU computes in 32 bits, so a position that fits
//! there takes half the registers, and divides many times faster.

use pdc_ir::{BinaryOp, DType};

use crate::kernel::{Expr, GpuExpr, Kernel, Statement, Var, visit};

type Range = (i64, i64);

/// Half of what `int` holds, which leaves a loop's index room for its last step.
const NARROW: i64 = 1 << 30;

/// For each variable, bounds that hold wherever it is computed, if it is known not to wrap.
pub(super) struct Ranges(Vec<Option<Range>>);

impl Ranges {
    pub fn of(kernel: &Kernel) -> Ranges {
        let mut ranges = Ranges(vec![None; kernel.vars.len()]);
        for (var, &range) in &kernel.notes.ranges {
            ranges.0[var.0 as usize] = Some(range);
        }
        visit(&kernel.body, &mut |statement| {
            let (var, range) = match *statement {
                Statement::Let(_, Expr::Parameter(_)) => return,
                Statement::Let(var, expr) if kernel.kind(var).dtype == DType::I64 => {
                    (var, ranges.of_expr(kernel, var, expr))
                }
                Statement::For { index, start, end, .. } => {
                    let (low, high) = ranges.get(start);
                    let (_, limit) = ranges.get(end);
                    (index, Some((low, limit.max(high))))
                }
                Statement::Unrolled { index, count, .. } => (index, Some((0, count as i64 - 1))),
                _ => return,
            };
            let bound = kernel
                .notes
                .bounds
                .get(&var)
                .filter(|_| range.is_some_and(|(low, high)| low < high));
            ranges.0[var.0 as usize] = bound.map(|extent| (0, extent - 1)).or(range);
        });
        ranges
    }

    pub fn get(&self, var: Var) -> Range {
        self.0[var.0 as usize].unwrap_or((i64::MIN, i64::MAX))
    }

    /// Whether C's own operator computes a variable: it neither overflows nor divides by zero.
    pub fn is_defined(&self, var: Var) -> bool {
        self.0[var.0 as usize].is_some()
    }

    pub fn is_narrow(&self, var: Var) -> bool {
        let (low, high) = self.get(var);
        -NARROW <= low && high <= NARROW
    }

    fn of_expr(&self, kernel: &Kernel, var: Var, expr: Expr) -> Option<Range> {
        match expr {
            Expr::Constant(bits) => Some((bits as i64, bits as i64)),
            Expr::Ramp => Some((0, kernel.kind(var).lanes as i64 - 1)),
            Expr::Gpu(GpuExpr::Thread) => Some((0, kernel.threads? as i64 - 1)),
            Expr::Splat(x) => Some(self.get(x)),
            Expr::Select(_, a, b) => {
                let a = self.get(a);
                let b = self.get(b);
                Some((a.0.min(b.0), a.1.max(b.1)))
            }
            Expr::Binary(op, a, b) => {
                let (low, high) = binary(op, self.get(a), self.get(b))?;
                let cut = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
                let fits = (low, high) == (cut(low).into(), cut(high).into());
                (fits || kernel.notes.positions.contains(&var)).then(|| (cut(low), cut(high)))
            }
            _ => None,
        }
    }
}

fn binary(op: BinaryOp, left: Range, right: Range) -> Option<(i128, i128)> {
    let [a, b, c, d] = [left.0, left.1, right.0, right.1].map(i128::from);
    // For a function that is monotonic in each operand.
    let corners = |function: fn(i128, i128) -> i128| {
        let values = [function(a, c), function(a, d), function(b, c), function(b, d)];
        values.into_iter().min().zip(values.into_iter().max())
    };
    match op {
        BinaryOp::Add => corners(|x, y| x + y),
        BinaryOp::Sub => corners(|x, y| x - y),
        BinaryOp::Mul => corners(|x, y| x * y),
        BinaryOp::Min => corners(Ord::min),
        BinaryOp::Max => corners(Ord::max),
        // The printer divides by 1 instead of 0.
        BinaryOp::Div if a >= 0 && c == 0 => Some((0, b)),
        BinaryOp::Rem if a >= 0 && c == 0 => Some((0, b.min(d.max(1) - 1))),
        BinaryOp::Div if c > 0 => corners(|x, y| x / y),
        BinaryOp::Rem if c > 0 => Some((a.clamp(1 - d, 0), b.clamp(0, d - 1))),
        BinaryOp::Xor if a >= 0 && c >= 0 => {
            Some((0, (b.max(d) as u128 + 1).next_power_of_two() as i128 - 1))
        }
        BinaryOp::ShiftRight if c >= 0 && d < 31 => corners(|x, y| x >> y),
        _ => None,
    }
}
