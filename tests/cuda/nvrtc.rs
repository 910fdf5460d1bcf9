//! What NVIDIA's own compiler makes of the kernels. It needs no GPU.

use std::iter;

use pdc_compiler::ir::Program;
use pdc_compiler::{Options, Source};
use pdc_format::{Artifact, ImageKind, Target};

use crate::folder::Folder;
use crate::harness::{cuda, product};
use crate::support::{networks, parse};

fn for_two_generations() -> Options {
    let architectures = ["sm_80", "sm_90"].map(|name| name.parse().unwrap());
    architectures.into_iter().fold(cuda(), Options::with_architecture)
}

fn dump(program: &Program, options: &Options, stage: &str) -> String {
    let dump = Source::new(program.clone(), options).unwrap().dump_after(stage);
    dump.unwrap_or_else(|error| panic!("{error}")).to_string()
}

#[test]
#[ignore = "needs NVRTC"]
fn an_artifact_holds_a_cubin_for_each_architecture_and_ptx_for_the_lowest() {
    let folder = Folder::new();
    folder.succeed("compile lookup.pdir -o lookup.pdc --backend cuda --arch sm_90 --arch sm_80");
    let bytes = folder.read("lookup.pdc");
    let artifact = Artifact::parse(&bytes).unwrap();
    let mut names = Vec::new();
    for level in artifact.levels() {
        let manifest = level.manifest().unwrap();
        let code = level.code().unwrap();
        let Target::Cuda(images) = &manifest.target else { panic!("{}", manifest.target) };
        names.push(Vec::from_iter(images.iter().map(ToString::to_string)));
        for (image, kernel) in images.iter().flat_map(|it| iter::repeat(it).zip(&manifest.kernels))
        {
            let module = image.modules[kernel.module as usize];
            let contents = &code[module.offset as usize..][..module.bytes as usize];
            let text = String::from_utf8_lossy(contents);
            match image.kind {
                ImageKind::Cubin => assert!(contents.starts_with(b"\x7fELF"), "{image}"),
                ImageKind::Ptx => assert!(text.contains("\n.target sm_80\n"), "{text}"),
            }
            assert!(text.contains(&kernel.name), "{image}");
        }
    }
    assert_eq!(names, [&["sm_90a"][..], &["sm_80", "PTX for sm_80"]]);
}

#[test]
#[ignore = "needs NVRTC"]
fn halves_use_tensor_cores_and_f32_does_on_request() {
    for (dtype, tf32, operands) in [
        ("f16", false, Some("f32.f16.f16.f32")),
        ("bf16", false, Some("f32.bf16.bf16.f32")),
        ("f32", true, Some("f32.tf32.tf32.f32")),
        ("f32", false, None),
    ] {
        let mut options = for_two_generations();
        options.tf32 = tf32;
        let ptx = dump(&product(dtype, 512), &options, "ptx");
        let mma = ptx.split_whitespace().find(|word| word.starts_with("mma.sync"));
        assert_eq!(mma.map(|it| it.split_once(".row.col.").unwrap().1), operands, "{dtype}");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn products_convolutions_and_attention_keep_to_their_registers() {
    let heavy = |dtype| {
        parse(&format!(
            r#"%a = input "a" : {dtype}[n, 1024]
            %b = input "b" : {dtype}[1024, 4096]
            %product = matmul %a, %b
            output "product", %product
            %image = input "image" : {dtype}[n, 56, 56, 64]
            %filter = input "filter" : {dtype}[3, 3, 64, 256]
            %features = conv %image, %filter, low=[1, 1], high=[1, 1]
            output "features", %features"#
        ))
    };
    let mut tf32 = for_two_generations();
    tf32.tf32 = true;
    for (program, options) in [
        (heavy("f32"), for_two_generations()),
        (heavy("f32"), tf32),
        (heavy("f16"), for_two_generations()),
        (networks::transformer(1, 256), for_two_generations()),
    ] {
        let table = dump(&program, &options, "cubin");
        let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
        assert_eq!(rows[0][3..5], ["stack", "spilled"]);
        assert!(rows.len() > 4 && rows[1..].iter().all(|row| row[3..5] == ["0", "0"]), "{table}");
    }
}
