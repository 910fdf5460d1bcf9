//! What each kernel takes of a GPU, by the assembler's own account.

use std::fmt;

use super::Build;
use crate::plan::NamedKernel;

/// A table of the kernels in some cubins.
#[derive(Default)]
pub(crate) struct UsageTable {
    rows: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
struct KernelResources<'a> {
    kernel: &'a str,
    /// For each thread.
    registers: u64,
    /// Static bytes for each block.
    shared: u64,
    /// Bytes of local memory for each thread: spills, and arrays that are not in registers.
    stack: u64,
    /// Bytes that the instructions which spill registers store.
    spilled: u64,
}

/// Reads the log of `ptxas -v`, and sorts it by kernel.
fn parse(log: &str) -> Vec<KernelResources<'_>> {
    fn entry(text: &str) -> Option<KernelResources<'_>> {
        let (kernel, report) = text.split_once('\'')?;
        let before = |unit| report.split_once(unit)?.0.rsplit(' ').next()?.parse().ok();
        Some(KernelResources {
            kernel,
            registers: before(" registers")?,
            shared: before(" bytes smem").unwrap_or(0),
            stack: before(" bytes stack frame")?,
            spilled: before(" bytes spill stores")?,
        })
    }
    let mut kernels: Vec<_> = log.split("entry function '").skip(1).filter_map(entry).collect();
    kernels.sort_by_key(|usage| usage.kernel);
    kernels
}

impl UsageTable {
    /// Adds a row for each kernel of a cubin. They are among `kernels`.
    pub fn add(&mut self, build: &Build, kernels: &[NamedKernel]) {
        let arch = build.form.to_string();
        for KernelResources { kernel, registers, shared, stack, spilled } in parse(&build.log) {
            let named = kernels.iter().find(|named| named.name == kernel);
            let shared = shared + named.map_or(0, |named| named.kernel.shared_bytes as u64);
            let row = format!("{arch:7} {registers:9} {shared:7} {stack:6} {spilled:8}  {kernel}");
            self.rows.push(row);
        }
    }
}

impl fmt::Display for UsageTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "arch    registers  shared  stack  spilled  kernel")?;
        self.rows.iter().try_for_each(|row| writeln!(f, "{row}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kernel_has_its_own_figures_and_not_those_of_its_callees() {
        let log = "ptxas info    : 24 bytes gmem
ptxas info    : Compiling entry function 'power' for 'sm_90'
ptxas info    : Function properties for power
ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 30 registers, used 0 barriers
ptxas info    : Function properties for __internal_accurate_pow
ptxas         .     8 bytes stack frame, 4 bytes spill stores, 4 bytes spill loads
ptxas info    : Compiling entry function 'matmul' for 'sm_90'
ptxas info    : Function properties for matmul
ptxas         .     48 bytes stack frame, 44 bytes spill stores, 52 bytes spill loads
ptxas info    : Used 255 registers, used 1 barriers, 48 bytes cumulative stack size, 256 bytes smem
";
        let expected = [
            KernelResources {
                kernel: "matmul",
                registers: 255,
                shared: 256,
                stack: 48,
                spilled: 44,
            },
            KernelResources { kernel: "power", registers: 30, shared: 0, stack: 0, spilled: 0 },
        ];
        assert_eq!(parse(log), expected);
    }
}
