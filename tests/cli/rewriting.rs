//! `--weights` and `--state`.

use crate::support::{Folder, assert_has, tensor};

const LOG: &str = r#"pdir 1
%x = input "x" : f32[1]
%past = input "past" : f32[n]
%present = concat %past, %x, axis=0
%total = reduce %present, sum, axes=[0]
output "total", %total
output "present", %present
"#;

#[test]
fn smaller_weights_report_their_error() {
    let folder = Folder::new();
    // Each column has 127 and then 63 times 1.25, which rounds to 1.
    let elements = [["127"; 64].join(", "), ["1.25"; 63 * 64].join(", ")].join(", ");
    let model = format!(
        r#"pdir 1
           %x = input "x" : f32[1, 64]
           %w = constant [{elements}] : f32[64, 64]
           %y = matmul %x, %w @ MatMul "dense"
           output "y", %y"#
    );
    folder.write("dense.pdir", model);
    folder.save("ones.npz", [("x", tensor(&[1, 64], &[1.0_f32; 64]))]);

    let (table, note) =
        folder.run("compile dense.pdir -o m.pdc --weights int8 --inputs ones.npz", 0);
    assert_has(&note, &["1 weight went from", r#"error is 1.558%, in MatMul "dense""#]);
    assert_has(&table, &["y       7.655%  1.58e1"]);
    assert_has(&folder.succeed("run m.pdc --inputs ones.npz"), &["mean 190.0"]);
    let interpreted =
        folder.run("run dense.pdir --inputs ones.npz --weights int8 --backend interpreter", 0);
    assert_has(&interpreted.0, &["mean 190.0"]);
    assert_has(
        &folder.run("run dense.pdir --inputs ones.npz --weights f16", 0).0,
        &["mean 205.75"],
    );
    assert_has(&folder.run("compile lookup.pdir -o m.pdc --weights f16", 0).1, &["no weights"]);

    folder.fail("run m.pdc --weights f16", 2, &["--weights needs a source model"]);
    folder.fail("check . --weights f16", 2, &["--weights changes the model"]);
    folder.fail("compile dense.pdir -o m.pdc --inputs ones.npz", 2, &["--weights"]);
}

#[test]
fn a_tied_output_becomes_a_state() {
    let folder = Folder::new();
    folder.write("log.pdir", LOG);
    folder.save("x.npz", [("x", tensor(&[1], &[3.0_f32]))]);
    folder.succeed("compile log.pdir -o log.pdc --state present=past");
    assert_has(&folder.succeed("inspect log.pdc"), &["states", "past", "f32[n]"]);
    assert_eq!(folder.succeed("run log.pdc --inputs x.npz"), "total  f32[1]  [3.0]\n");
    // The state would outgrow this limit if each run found what the last one left.
    folder.succeed("bench log.pdc --inputs x.npz --seconds 0.1 --profile --memory-limit 256");

    folder.fail("run log.pdir --state present", 2, &["OUTPUT=INPUT"]);
    folder.fail("run log.pdir --state future=past", 1, &["future", "the outputs are", "log.pdir"]);
    folder.fail("run log.pdc --state present=past", 2, &["--state needs a source model"]);
}
