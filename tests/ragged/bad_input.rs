//! What is wrong with ragged inputs is named, by the interpreter and by compiled code alike.

use pdc_compiler::ir::ragged::Pool;

use crate::*;

pub fn assert_fails(program: &Program, feed: &Feed, cause: &str) {
    let interpreted = Interpreter::new(program).run(feed.iter().cloned()).unwrap_err();
    assert!(interpreted.to_string().contains(cause), "{interpreted}");
    for options in support::extremes() {
        let model = support::compile(program, &options).unwrap();
        let compiled = support::run(&mut model.session(), feed).unwrap_err();
        assert!(compiled.to_string().contains(cause), "{compiled}");
    }
}

fn three_rows(name: &str, offsets: &[f64]) -> Feed {
    vec![matrix(name, &vec![vec![0.0]; 3], 1), integers(&offsets_name(name, 0), offsets)]
}

#[test]
fn bad_offsets_are_refused_though_no_op_reads_them() {
    let program = build(|b| input(b, "x", 1)?.output(b, "y"));
    for (offsets, cause) in [
        (&[0.0, 2.0, 1.0, 3.0][..], "the offsets \"x.lod0\" decrease from 2 to 1 at position 2"),
        (&[1.0, 3.0], "the offsets \"x.lod0\" start at 1, not at 0"),
        (&[0.0, 2.0], "the offsets \"x.lod0\" end at 2, but there are 3 rows"),
        (&[0.0, 9.0], "the offsets \"x.lod0\" end at 9, but there are 3 rows"),
        (&[], "x.lod0"),
    ] {
        assert_fails(&program, &three_rows("x", offsets), cause);
    }
}

#[test]
fn offsets_that_are_no_input_are_checked_where_they_are_used() {
    let program = build(|b| {
        let rows = b.input("x", floats("rows", 1))?;
        let offsets = b.input("cuts", Type::new(DType::I64, [Dim::named("cuts")]))?;
        Ragged::new(rows, [offsets]).pool(b, Pool::Sum)?.output(b, "y")
    });
    for cuts in [&[0.0, 2.0, 1.0, 3.0][..], &[1.0, 3.0], &[0.0, 2.0], &[0.0, 1e12, 3.0], &[0.0]] {
        let feed = vec![matrix("x", &vec![vec![0.0]; 3], 1), integers("cuts", cuts)];
        assert_fails(&program, &feed, "the offsets");
    }
}

#[test]
fn inputs_whose_offsets_disagree_are_refused() {
    let program = build(|b| {
        let x = input(b, "x", 1)?;
        let z = input(b, "z", 1)?;
        let z = x.align(b, &z)?;
        x.with_rows(b.add(x.rows, z)?).output(b, "y")
    });
    let feed = [three_rows("x", &[0.0, 1.0, 3.0]), three_rows("z", &[0.0, 2.0, 3.0])].concat();
    assert_fails(&program, &feed, "the offsets of two ragged tensors disagree");
}

#[test]
fn inputs_that_share_their_sizes_must_share_their_offsets() {
    let program = text::parse(
        r#"pdir 1
        %x = input "x" : f32[rows, 1]
        %of_x = input "x.lod0" : i64[batch + 1]
        %z = input "z" : f32[rows, 1]
        %of_z = input "z.lod0" : i64[batch + 1]
        %y = add %x, %z
        output "y", %y"#,
    );
    let source = pdc_compiler::Source::new(program.unwrap(), &Default::default()).unwrap();
    let feed = |of_z| [three_rows("x", &[0.0, 1.0, 3.0]), three_rows("z", of_z)].concat();
    Interpreter::new(source.program()).run(feed(&[0.0, 1.0, 3.0])).unwrap();
    let cause = "the offsets \"x.lod0\" and \"z.lod0\" disagree";
    assert_fails(source.program(), &feed(&[0.0, 2.0, 3.0]), cause);
}

#[test]
fn sequences_that_do_not_fit_are_refused() {
    let feed = three_rows("x", &[0.0, 1.0, 3.0]);
    let padded = build(|b| {
        let zero = b.scalar(DType::F32, 0);
        let y = input(b, "x", 1)?.pad(b, Some(Dim::ONE), zero)?;
        b.output("y", y)
    });
    assert_fails(&padded, &feed, "a sequence is too long to be padded to 1");
    let sliced = build(|b| {
        let ones = b.constant(Tensor::vector(&[1_i64, 1]));
        input(b, "x", 1)?.slice(b, ones, ones)?.output(b, "y")
    });
    assert_fails(&sliced, &feed, "a slice does not lie within its sequence");
}

#[test]
fn a_ctc_label_with_no_alignment_is_refused() {
    for (label, cause) in [
        (vec![1.0, 2.0, 1.0], "a CTC label is longer than its input"),
        (vec![1.0, 1.0], "a CTC label is longer than its input"),
        (vec![0.0], "a CTC label has the blank, 0, or a class outside 0..3"),
        (vec![3.0], "a CTC label has the blank, 0, or a class outside 0..3"),
    ] {
        let feed = ctc::loss_feed(&sequences(0, &[4, 2], 3), &[vec![2.0], label]);
        assert_fails(&ctc::loss_program(0), &feed, cause);
    }
}
