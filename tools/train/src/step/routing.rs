//! Rows that go from each worker to each, in numbers that depend on the data.

use pdc_ir::{Builder, DType, Dim, ReduceOp, Result, Type, Value};

/// How many rows go to each worker and come from each, and how many that makes.
#[derive(Clone, Copy)]
pub(super) struct Route {
    sent: (Value, Dim),
    received: (Value, Dim),
}

impl Route {
    /// Tells each worker `w` to expect `sent[w]` of this one's `rows`.
    pub fn announce(b: &mut Builder, sent: Value, rows: Dim) -> Result<Route> {
        let workers = b.size(sent, 0)?;
        let ones = b.full(&Type::new(DType::I64, [workers]), 1)?;
        let received = b.all_to_all(sent, [ones, ones], workers)?;
        Ok(Route { sent: (sent, rows), received: (received, total(b, received)?) })
    }

    pub fn send(self, b: &mut Builder, rows: Value) -> Result<Value> {
        b.all_to_all(rows, [self.sent.0, self.received.0], self.received.1)
    }

    /// Sends a row back for each that came.
    pub fn reply(self, b: &mut Builder, rows: Value) -> Result<Value> {
        Route { sent: self.received, received: self.sent }.send(b, rows)
    }
}

/// The sum of a vector of counts, as a size.
pub(super) fn total(b: &mut Builder, counts: Value) -> Result<Dim> {
    let sum = b.reduce(ReduceOp::Sum, counts, &[0])?;
    Ok(b.read_sizes(sum)?[0])
}
