//! Compiling for the emulated GPU, steering it, and reading its counters.

use std::ffi::{CStr, c_char};
use std::mem;
use std::process::Output;

use pdc_compiler::ir::{Interpreter, Program, text};
use pdc_compiler::runtime::Model;
use pdc_compiler::{Backend, Options, Source};

use crate::folder::{Folder, assert_has};
use crate::support::{Feed, compile, difference, feed, parse, run};

pub fn cuda() -> Options {
    Options::default().with_backend(Backend::Cuda)
}

/// For one architecture. The emulated GPU runs the PTX of any other.
pub fn cuda_for(architecture: &str) -> Options {
    cuda().with_architecture(architecture.parse().unwrap())
}

pub fn on_gpu(program: &Program) -> Model {
    compile(program, &cuda()).unwrap_or_else(|error| panic!("{error}"))
}

/// `y = a b`, for square matrices.
pub fn product(dtype: &str, size: usize) -> Program {
    parse(&format!(
        r#"%a = input "a" : {dtype}[{size}, {size}]
        %b = input "b" : {dtype}[{size}, {size}]
        %y = matmul %a, %b
        output "y", %y"#
    ))
}

/// A folder with a program as `model.pdir`, and its inputs as `feed.npz`.
pub fn folder_with(program: &Program, feed: &Feed) -> Folder {
    let folder = Folder::new();
    text::save(program, &folder.path("model.pdir")).unwrap();
    folder.save("feed.npz", feed.iter().map(|(name, tensor)| (name.as_str(), tensor.clone())));
    folder
}

/// Variables to add to the environment.
pub type Variables<'a> = &'a [(&'a str, &'a str)];

impl Folder {
    /// Runs `pdc`, and gives its exit status and standard error.
    pub fn run_with(&self, variables: Variables, arguments: &str) -> (Option<i32>, String) {
        let mut command = self.command(arguments);
        let Output { status, stderr, .. } = command.envs(variables.to_vec()).output().unwrap();
        (status.code(), String::from_utf8(stderr).unwrap())
    }

    #[track_caller]
    pub fn succeed_with(&self, variables: Variables, arguments: &str) {
        assert_eq!(self.run_with(variables, arguments), (Some(0), String::new()), "{arguments}");
    }

    /// Expects status 1, and an error that has each of the `parts`.
    #[track_caller]
    pub fn fail_with(&self, variables: Variables, arguments: &str, parts: &[&str]) {
        let (status, stderr) = self.run_with(variables, arguments);
        assert!(status == Some(1) && stderr.starts_with("error: "), "{arguments}\n{stderr}");
        assert_has(&stderr, parts);
    }
}

/// How often this thread has called a function of the driver, or the "device bytes" that it holds.
pub fn count(name: &CStr) -> i64 {
    // SAFETY: the emulator's library may be opened at any time, and its function has this type.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so".as_ptr(), libc::RTLD_NOW);
        let function = libc::dlsym(driver, c"pdc_emulator_count".as_ptr());
        assert!(!function.is_null(), "this test runs only under tests/cuda/emulate");
        let function: unsafe extern "C" fn(*const c_char) -> i64 = mem::transmute(function);
        function(name.as_ptr())
    }
}

/// What `action` adds to each of some [counts](count).
pub fn counting<const N: usize>(names: [&CStr; N], action: impl FnOnce()) -> [i64; N] {
    let before = names.map(count);
    action();
    std::array::from_fn(|at| count(names[at]) - before[at])
}

/// Compares a program with the interpreter, at each triple of sizes for `n`, `m` and `j`.
pub fn check_with(
    options: &Options,
    program: &Program,
    signs: &[&str],
    sizes: &[[usize; 3]],
    tolerance: f64,
) {
    let source =
        Source::new(program.clone(), options).unwrap().dump_after("cuda").unwrap().to_string();
    let (_, kernels) = source.split_once("// The kernels.").unwrap();
    for sign in signs {
        assert!(kernels.contains(sign), "no {sign:?} in {kernels}");
    }
    let model = compile(program, options).unwrap_or_else(|error| panic!("{error}"));
    for &[n, m, j] in sizes {
        let inputs = feed(program, &[("n", n), ("m", m), ("j", j)]);
        let expected = Interpreter::new(program).run(inputs.clone()).unwrap();
        let found = run(&mut model.session(), &inputs).unwrap();
        for ((name, found), expected) in program.outputs().iter().zip(found).zip(expected) {
            assert_eq!(difference(&found, &expected, tolerance), None, "{name:?} at {n}, {m}, {j}");
        }
    }
}

pub fn check(statements: &str, signs: &[&str], sizes: &[[usize; 3]]) {
    check_with(&cuda(), &parse(statements), signs, sizes, 1e-4);
}

/// Statements that give `op` inputs of these types, and make its result an output.
pub fn case(name: &str, op: &str, types: &[&str], attributes: &str) -> String {
    let operands = Vec::from_iter((0..types.len()).map(|at| format!("%{name}{at}")));
    let input = |(operand, ty): (&String, _)| format!("{operand} = input \"{operand}\" : {ty}\n");
    let inputs = String::from_iter(operands.iter().zip(types).map(input));
    format!(
        "{inputs}%{name} = {op} {}{attributes}\noutput \"{name}\", %{name}\n",
        operands.join(", ")
    )
}
