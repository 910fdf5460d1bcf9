//! What `inspect` and `bench --profile` say of a model's products.

use std::collections::BTreeMap;

use pdc_runtime::{Model, ProductInfo};
use serde::Serialize;

use crate::console;

/// The arithmetic of a product.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "arithmetic", content = "reason", rename_all = "lowercase")]
pub enum Arithmetic {
    Integers,
    Floats(String),
}

impl Arithmetic {
    pub fn of(product: &ProductInfo) -> Arithmetic {
        product.why_floats.map_or(Arithmetic::Integers, |why| Arithmetic::Floats(why.into()))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Arithmetic::Integers => "integers",
            Arithmetic::Floats(_) => "floats",
        }
    }
}

#[derive(Serialize)]
pub struct Product<'a> {
    kernel: &'a str,
    node: &'a str,
    #[serde(flatten)]
    arithmetic: Arithmetic,
}

pub fn list(model: &Model) -> Vec<Product<'_>> {
    let products = model.products();
    products
        .map(|it| Product { kernel: it.kernel, node: it.origin, arithmetic: Arithmetic::of(&it) })
        .collect()
}

/// Counts the products in integers, and those in floats for each reason. Unless all the products
/// are alike, it also lists those in floats.
pub fn text(model: &Model) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for Product { kernel, node, arithmetic } in list(model) {
        groups.entry(arithmetic).or_default().push([kernel.into(), node.into()]);
    }
    let mut lines = Vec::new();
    for (arithmetic, rows) in &groups {
        let count = format!("{} in {}", rows.len(), arithmetic.name());
        match arithmetic {
            Arithmetic::Integers => lines.push(count),
            Arithmetic::Floats(reason) => {
                lines.push(format!("{count}: {reason}"));
                lines.extend((groups.len() > 1).then(|| console::indent(&console::table(rows, 0))));
            }
        }
    }
    lines.join("\n")
}
