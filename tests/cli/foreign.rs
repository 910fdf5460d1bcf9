//! Files of other kinds, given as a model.

use pdc_compiler::ir::text;
use pdc_compiler::{ErrorKind, Options, Source};

use crate::onnx;
use crate::support::{Folder, assert_has};

/// How a zip archive starts whose first member has this name and extra field.
fn zip_start(member: &str, extra: &[u8]) -> Vec<u8> {
    let lengths = [member.len() as u8, 0, extra.len() as u8, 0];
    [b"PK\x03\x04", &[0; 22][..], &lengths, member.as_bytes(), extra].concat()
}

#[test]
fn each_is_named_with_the_way_out_whatever_its_name() {
    let folder = Folder::new();
    let pytorch = ["a PyTorch file", "torch.onnx.export"];
    let page = ["an HTML page", "raw file"];
    let cases: [(&[u8], [&str; 2]); _] = [
        (b"\x14\0\0\0ORTM\0\0\0\0", [".ort", "give the .onnx file"]),
        (&zip_start("model/data.pkl", b""), pytorch),
        (&zip_start("scripted/data/0", b"FB\x02\0ZZ"), pytorch),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.", pytorch),
        (
            b"\x80\x04\x95\x0d\0\0\0\0\0\0\0\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.",
            pytorch,
        ),
        (b"BZh91AY&SY", ["bzip2", "`bunzip2`"]),
        (&[&[b'm'; 257][..], b"ustar\x0000"].concat(), ["a tar archive", "`tar xf`"]),
        (&[&[b'm'; 257][..], b"ustar  \0"].concat(), ["a tar archive", "`tar xf`"]),
        (b"GGUF\x03\0\0\0", ["a GGUF file", "an ONNX export"]),
        (&folder.read("digits.pdir.safetensors"), ["a safetensors file", "export the model"]),
        (b"<!DOCTYPE html><title>404</title>", page),
        (b"\xef\xbb\xbf\r\n\r\n  <HTML lang=en>", page),
        (b"\x1f\x8b\x08\x08\0\0\0\0\0\x03model.onnx\0", ["gzip", "`gunzip`"]),
        (&folder.read("in.npz"), ["a numpy file", "--inputs"]),
        (&zip_start("model.onnx", b""), ["a zip archive", "unpack it"]),
        (b"version https://git-lfs.github.com/spec/v1\n", ["Git LFS", "git lfs pull"]),
    ];
    let options = Options::default();
    for (contents, parts) in cases {
        for name in ["m.onnx", "m.pdir", "m.pdc", "m.pdmodel", "m.bin"] {
            folder.write(name, contents);
            folder.fail(&format!("run {name}"), 1, &[parts[0], parts[1], name]);
        }
        folder.fail("compile m.onnx -o lookup.pdir", 1, &parts);
        folder.fail("inspect m", 1, &parts);

        let errors = [
            Source::load(folder.path("m.bin"), &options),
            Source::from_onnx(contents.to_vec(), |_| Ok(Vec::new()), &options),
            Source::from_paddle(contents.to_vec(), Vec::new(), &options),
            text::load(&folder.path("m.pdir")).map_err(Into::into).map(|_| unreachable!()),
        ];
        for error in errors.map(Result::unwrap_err) {
            assert_eq!(error.kind(), ErrorKind::Model);
            assert_has(error.cause(), &parts);
        }
    }
}

#[test]
fn a_text_is_known_under_any_name() {
    let folder = Folder::new();
    folder.succeed("dump lookup.pdir -o graph.txt");
    let expected = folder.succeed("run lookup.pdir --inputs in.npz");
    assert_eq!(folder.succeed("run graph.txt --inputs in.npz"), expected);
}

#[test]
fn the_name_of_a_producer_is_no_mark() {
    let folder = Folder::new();
    folder.write("scale.bin", 2.0_f32.to_le_bytes());
    for producer in ["ORTModule", "TFL3 converter"] {
        let start = onnx::message().int(1, 8).bytes(2, producer);
        folder.write("m.onnx", [start.as_ref(), &onnx::with_external_scale()].concat());
        folder.succeed("inspect m.onnx");
    }
}
