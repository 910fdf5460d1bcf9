//! A scratch folder in which `pdc` runs.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use pdc_compiler::ir::{Element, Tensor};
use pdc_compiler::tensors;
use tempfile::TempDir;

/// Looks up rows of a table, and scales each by its weight.
const LOOKUP: &str = r#"pdir 1
%ids = input "ids" : i64[n]
%weights = input "weights" : f32[n, 2]
%table = constant [1, 2, 3, 4, 5, 6] : f32[3, 2]
%rows = gather %table, %ids, axis=0 @ Gather "/embed/Gather"
%scaled = mul %rows, %weights @ Mul "/embed/Mul"
output "scaled", %scaled
"#;

pub fn tensor<T: Element>(shape: &[usize], elements: &[T]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}

pub struct Folder(TempDir);

impl Folder {
    /// A folder with the `digits.pdir` example and its `smudged.npy`, and with `lookup.pdir` and
    /// its inputs `in.npz`.
    pub fn new() -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        folder.write("digits.pdir", include_bytes!("../../examples/digits.pdir"));
        let weights = include_bytes!("../../examples/digits.pdir.safetensors");
        folder.write("digits.pdir.safetensors", weights);
        folder.write("smudged.npy", include_bytes!("../../examples/smudged.npy"));
        folder.write("lookup.pdir", LOOKUP);
        let weights = tensor(&[2, 2], &[1.0_f32, 10.0, -1.0, 0.5]);
        folder.save("in.npz", [("ids", tensor(&[2], &[2_i64, 0])), ("weights", weights)]);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn save<'a>(&self, name: &str, named: impl IntoIterator<Item = (&'a str, Tensor)>) {
        let named: Vec<_> = named.into_iter().map(|(name, it)| (name.to_owned(), it)).collect();
        tensors::write(self.path(name), &named).unwrap();
    }

    pub fn load(&self, name: &str) -> tensors::Named {
        tensors::read(self.path(name)).unwrap()
    }

    /// `pdc` with arguments that are separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pdc"));
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    /// Runs `pdc`, expects an exit status, and returns standard output and standard error.
    #[track_caller]
    pub fn run(&self, arguments: &str, expected: i32) -> (String, String) {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(expected), "pdc {arguments}\n{stdout}{stderr}");
        (stdout, stderr)
    }

    /// Expects success with no remark, and returns standard output.
    #[track_caller]
    pub fn succeed(&self, arguments: &str) -> String {
        let (stdout, stderr) = self.run(arguments, 0);
        assert_eq!(stderr, "", "pdc {arguments}");
        stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(arguments, 0).0).unwrap()
    }

    /// Expects the exit status, no output, and one error that has each of the `parts`.
    #[track_caller]
    pub fn fail(&self, arguments: &str, status: i32, parts: &[&str]) {
        let (stdout, stderr) = self.run(arguments, status);
        assert_eq!(stdout, "", "pdc {arguments}");
        assert!(stderr.starts_with("error: "), "pdc {arguments}\n{stderr}");
        assert!(!stderr.contains("\nerror: "), "pdc {arguments}\n{stderr}");
        assert_has(&stderr, parts);
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// The two sides of a new terminal: the user's, and the program's.
#[cfg(unix)]
pub fn terminal() -> [fs::File; 2] {
    use std::os::fd::FromRawFd;
    use std::ptr::{null, null_mut};

    let mut screen = 0;
    let mut device = 0;
    // SAFETY: the call fills in two new descriptors, and each then has one owner.
    unsafe {
        assert_eq!(libc::openpty(&mut screen, &mut device, null_mut(), null(), null()), 0);
        [screen, device].map(|descriptor| fs::File::from_raw_fd(descriptor))
    }
}
