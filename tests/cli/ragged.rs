//! Ragged tensors in files.

use crate::support::{Folder, assert_has, tensor};

/// Sums the words of each sentence, and keeps the documents.
const SUMS: &str = r#"pdir 1
%x = input "x" : f32[words]
%documents = input "x.lod0" : i64[documents + 1]
%sentences = input "x.lod1" : i64[sentences + 1]
%sums = segment_reduce %x, %sentences, sum
output "y", %sums
output "y.lod0", %documents
"#;

fn with_offsets(documents: &[i64], sentences: &[i64]) -> Folder {
    let folder = Folder::new();
    folder.write("sums.pdir", SUMS);
    let [outer, inner] = [documents, sentences].map(|level| tensor(&[level.len()], level));
    let x = tensor(&[5], &[1.0_f32, 2.0, 3.0, 4.0, 5.0]);
    folder.save("x.npz", [("x", x), ("x.lod0", outer), ("x.lod1", inner)]);
    folder
}

#[test]
fn offsets_go_in_and_come_out_beside_their_rows() {
    let folder = with_offsets(&[0, 1, 3], &[0, 2, 2, 5]);
    folder.succeed("compile sums.pdir -o sums.pdc");
    for model in ["sums.pdc", "sums.pdir --backend interpreter"] {
        folder.succeed(&format!("run {model} --inputs x.npz -o y.npz"));
        let rows = tensor(&[3], &[3.0_f32, 0.0, 12.0]);
        let offsets = tensor(&[3], &[0_i64, 1, 3]);
        assert_eq!(folder.load("y.npz"), [("y".into(), rows), ("y.lod0".into(), offsets)]);
    }
    assert_has(&folder.succeed("inspect sums.pdc"), &["i64[sentences + 1]"]);
    assert!(folder.json("bench sums.pdc --seconds 0.01 --json")["runs"].as_u64() >= Some(3));
}

#[test]
fn wrong_offsets_are_named() {
    for (documents, sentences, cause) in [
        (&[0, 3][..], &[0, 3, 2, 5][..], "\"x.lod1\" decrease from 3 to 2 at position 2"),
        (&[1, 3], &[0, 2, 2, 5], "\"x.lod0\" start at 1, not at 0"),
        (&[0, 3], &[0, 2, 2, 4], "\"x.lod1\" end at 4, but there are 5 rows"),
        (&[0, 2], &[0, 2, 2, 5], "\"x.lod0\" end at 2, but the next level has 3 sequences"),
    ] {
        for backend in ["cranelift", "interpreter"] {
            let run = format!("run sums.pdir --inputs x.npz --backend {backend}");
            with_offsets(documents, sentences).fail(&run, 1, &[cause]);
        }
    }
}
