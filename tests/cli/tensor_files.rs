//! Inputs as numpy and safetensors really store them, and outputs under any name.

use std::io::{Cursor, Write};

use pdc_compiler::ir::{Builder, DType, Tensor, Type, f16, text};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::onnx;
use crate::support::{Folder, tensor};

/// A `.npy` file of version 1.
fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}");
    let header = format!("{header:<117}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

fn zipped(member: &str, contents: &[u8], options: SimpleFileOptions) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(member, options).unwrap();
    archive.write_all(contents).unwrap();
    archive.finish().unwrap().into_inner()
}

/// Writes `echo.pdir`, which gives back inputs of these names and types.
fn write_echo<'a>(folder: &Folder, signature: impl IntoIterator<Item = (&'a str, Type)>) {
    let mut b = Builder::new();
    for (name, ty) in signature {
        let value = b.input(name, ty).unwrap();
        b.output(name, value).unwrap();
    }
    text::save(&b.finish(), &folder.path("echo.pdir")).unwrap();
}

#[test]
fn arrays_are_read_as_numpy_saves_them() {
    let bytes: Vec<u8> = (0..12).collect();
    let transposed = [0_u8, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11];
    let cases = [
        (npy("'|u1'", "False", "(2, 6)", &bytes), tensor(&[2, 6], &bytes)),
        (npy("'|u1'", "True", "(2, 3, 2)", &bytes), tensor(&[2, 3, 2], &transposed)),
        (npy("'>i2'", "True", "(2,)", &[1, 2, 255, 254]), tensor(&[2], &[258_i16, -2])),
        (npy("'>f4'", "False", "()", &1.5_f32.to_be_bytes()), tensor(&[], &[1.5_f32])),
        (npy("'<f2'", "False", "(1,)", &[0, 0x3c]), tensor(&[1], &[f16::ONE])),
        (npy("'|b1'", "False", "(2,)", &[1, 0]), tensor(&[2], &[true, false])),
        (npy("'<i8'", "True", "(3, 0)", &[]), tensor::<i64>(&[3, 0], &[])),
    ];
    let folder = Folder::new();
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let deflated = stored.compression_method(CompressionMethod::Deflated);
    for (array, expected) in cases {
        write_echo(&folder, [("x", expected.ty())]);
        folder.succeed("compile echo.pdir -o echo.pdc");
        folder.write("x.npy", &array);
        folder.write("stored.npz", zipped("x.npy", &array, stored));
        folder.write("zip64.npz", zipped("x.npy", &array, deflated.large_file(true)));
        for source in ["--input x=x.npy", "--inputs stored.npz", "--inputs zip64.npz"] {
            folder.succeed(&format!("run echo.pdc {source} -o out.npz"));
            assert_eq!(folder.load("out.npz"), [("x".into(), expected.clone())]);
        }
    }
}

#[test]
fn every_type_and_name_makes_the_round_trip() {
    let names =
        ["", "a b", "/a/../b:0", "a.npy", "\\", "数据\n", "x=1", "\"", "a", "A", "0", "%", "*"];
    let ramp = |dtype| Tensor::from_fn(dtype, &[2, 2], |at| (at as f64).into());
    let folder = Folder::new();
    for format in ["npz", "safetensors"] {
        let types = DType::ALL.iter().filter(|&&it| it != DType::BF16 || format == "safetensors");
        let mut named: Vec<_> = names.into_iter().zip(types.copied().map(ramp)).collect();
        named.sort_by_key(|(name, _)| *name);
        write_echo(&folder, named.iter().map(|(name, tensor)| (*name, tensor.ty())));
        folder.save(&format!("in.{format}"), named.clone());
        let summary =
            folder.succeed(&format!("run echo.pdir --inputs in.{format} -o out.{format}"));
        assert_eq!(summary.lines().count(), named.len());
        let found = folder.load(&format!("out.{format}"));
        assert!(found.iter().map(|(name, it)| (name.as_str(), it.clone())).eq(named), "{found:?}");
    }
    let run = "run echo.pdir --inputs in.safetensors -o";
    folder.fail(&format!("{run} out.npz"), 1, &["numpy has no bf16: use a .safetensors file"]);
    folder.fail(&format!("{run} out.npy"), 1, &["holds one tensor, not 13"]);
}

#[test]
fn types_are_converted_where_that_is_safe() {
    let folder = Folder::new();
    for (weight, note) in [(0.5, ""), (0.1, "note: input \"weights\" is rounded from f64 to f32\n")]
    {
        let weights = tensor(&[1, 2], &[weight, 1.0_f64]);
        folder.save("in.npz", [("ids", Tensor::vector(&[0_i32])), ("weights", weights)]);
        for backend in ["cranelift", "interpreter"] {
            let said =
                folder.run(&format!("run lookup.pdir --inputs in.npz --backend {backend}"), 0);
            assert_eq!(said, (format!("scaled  f32[1, 2]  [[{weight}, 2.0]]\n"), note.into()));
        }
    }
}

#[test]
fn unusable_arrays_name_the_cause() {
    let good = npy("'<f4'", "False", "(2,)", &[0; 8]);
    let cases = [
        (npy("'|O'", "False", "(1,)", b"\x80\x04"), "pickled Python objects"),
        (npy("'<U3'", "False", "(1,)", &[0; 12]), "strings, not numbers ('<U3')"),
        (npy("'<c8'", "False", "(1,)", &[0; 8]), "complex numbers"),
        (npy("'<f16'", "False", "(1,)", &[0; 16]), "a width that pdc lacks"),
        (npy("'|V2'", "False", "(1,)", &[0; 2]), "for bf16, use a .safetensors file"),
        (npy("[('a', '<f4')]", "False", "(1,)", &[0; 4]), "records"),
        (npy("'<f4'", "False", "(4294967296, 4294967296, 7)", &[]), "overflows"),
        (npy("'<f4'", "False", "(-1,)", &[]), "header is damaged"),
        (npy("'<f4'", "False", "(1,)", &[0; 8]), "takes 4 bytes, but has 8"),
        (good[..good.len() - 1].to_vec(), "truncated: it has 7 of 8 bytes"),
        (good[..40].to_vec(), "truncated: it ends inside its header"),
    ];
    let folder = Folder::new();
    for (array, cause) in cases {
        folder.write("x.npz", zipped("ids.npy", &array, SimpleFileOptions::default()));
        folder.write("x.npy", array);
        folder.fail("run lookup.pdir --input ids=x.npy", 1, &[cause, "\n  in x.npy\n"]);
        folder.fail("run lookup.pdir --inputs x.npz", 1, &[cause, "\"ids\"", "\n  in x.npz\n"]);
    }
}

#[test]
fn unusable_files_name_the_cause() {
    let folder = Folder::new();
    folder.save("in.safetensors", [("ids", Tensor::vector(&[0_i64]))]);
    let cut = |name: &str| folder.read(name).split_last().unwrap().1.to_vec();
    let cases = [
        (Vec::new(), "the file is empty"),
        (b"1,2,3\n".to_vec(), "not a .npy, .npz or .safetensors file"),
        (b"\x80\x04\x95\x10".to_vec(), "Python pickle"),
        (zipped("archive/data.pkl", b"", SimpleFileOptions::default()), "not a .npz file"),
        (cut("in.npz"), "truncated or damaged"),
        (cut("in.safetensors"), "truncated or damaged"),
        (folder.read("smudged.npy"), "--input NAME=FILE"),
    ];
    for (contents, cause) in cases {
        folder.write("bad.npz", contents);
        folder.fail("run lookup.pdir --inputs bad.npz", 1, &[cause, "\n  in bad.npz\n"]);
    }
    folder.fail("run lookup.pdir --input ids=in.npz", 1, &["--inputs FILE"]);
    folder.fail("run lookup.pdir --inputs gone.npz", 1, &["cannot read gone.npz: "]);
}

#[test]
fn an_unnamed_array_feeds_the_only_input() {
    let folder = Folder::new();
    folder.save("x.npz", [("arr_0", tensor(&[2], &[3.0_f32, -1.0]))]);
    let scaling = r#"pdir 1
        %scale = input "scale", default=[2, 2] : f32[2]
        %x = input "x" : f32[2]
        %y = mul %x, %scale
        output "y", %y"#;
    let cases = [
        (scaling.into(), "[6.0, -2.0]"),
        // An optional input counts if there is no other.
        (scaling.replace(r#"input "x""#, "constant [5, 7]"), "[15.0, -7.0]"),
        (scaling.replace(r#""x""#, r#""arr_0""#), "[6.0, -2.0]"),
    ];
    for (model, expected) in cases {
        folder.write("m.pdir", model);
        for flags in ["", "--backend interpreter"] {
            let printed = folder.succeed(&format!("run m.pdir --inputs x.npz {flags}"));
            assert_eq!(printed, format!("y  f32[2]  {expected}\n"));
        }
    }
    folder.fail("run lookup.pdir --inputs x.npz", 1, &[r#"no input "arr_0": its inputs are"#]);
    folder.write("m.pdir", scaling);
    folder.save("x.npz", [("other", tensor(&[2], &[3.0_f32, -1.0]))]);
    folder.fail("run m.pdir --inputs x.npz", 1, &[r#"no input "other""#]);
}

#[test]
fn an_onnx_tensor_is_an_input() {
    let folder = Folder::new();
    folder.write("m.onnx", onnx::model(&["x"], &[("Relu", &["x"], "y")]));
    let stored = onnx::vector("any name", &[1.5, -2.0]);
    folder.write("input_0.pb", &stored);
    assert_eq!(folder.succeed("run m.onnx --input x=input_0.pb"), "y  f32[2]  [1.5, 0.0]\n");
    folder.fail("run m.onnx --inputs input_0.pb", 1, &["give it as --input NAME=FILE"]);
    folder.write("cut.pb", &stored[..stored.len() - 1]);
    folder.fail("run m.onnx --input x=cut.pb", 1, &["not an ONNX tensor", "in cut.pb"]);
}
