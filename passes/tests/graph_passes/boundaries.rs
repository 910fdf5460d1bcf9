//! Fusion says why each kernel ends.

use pdc_ir::{Graph, Op};
use pdc_passes::Boundary::*;
use pdc_passes::{Options, Pass, Processor, add_joined_boundaries, fusion_boundaries};

use crate::harness::parse;

fn kernels<'a>(graph: &'a Graph, found: &mut Vec<&'a pdc_ir::Region>) {
    for node in graph.nodes() {
        match &node.op {
            Op::Fused(body) => found.push(body),
            op => op.regions().into_iter().for_each(|region| kernels(region, found)),
        }
    }
}

#[test]
fn each_reason_has_a_case() {
    let chain = |op: &str, count: usize| {
        let links = (0..count)
            .map(|at| format!("; %v{} = {}", at + 1, op.replace('_', &format!("%v{at}"))));
        format!("%v0 = exp %x{}; %y = abs %v{count}", links.collect::<String>())
    };
    let indices = "%i = constant [0, 1, 2, 3] : i64[4]";
    let cases = [
        ("%a = exp %x; %y = neg %a".into(), vec![Output]),
        ("%a = exp %x; %y = reshape %a : f32[16]".into(), vec![Output]),
        ("%a = exp %x; %t = transpose %a, [1, 0]; %y = add %a, %t".into(), vec![SeveralReads, Output]),
        ("%a = exp %x; %y = matmul %a, %x".into(), vec![Recomputation, Output]),
        ("%a = matmul %x, %x; %t = neg %x; %b = matmul %t, %x; %y = add %a, %b".into(), vec![LoopsTaken, Recomputation, Output]),
        ("%a = matmul %x, %x; %y = transpose %a, [1, 0]".into(), vec![Transposed, Output]),
        ("%a = matmul %x, %x; %y = slice %a : f32[4, 2]".into(), vec![OtherOrder, Output]),
        ("%a = scan %x, sum, axis=0; %y = neg %a".into(), vec![EndsKernel("scan"), Output]),
        (format!("{indices}; %a = exp %x; %y = scatter %a, %i, %x, axis=0"), vec![Buffer("scatter"), Output]),
        (format!("{indices}; %a = exp %x; %s = scatter %x, %i, %x, axis=0; %y = add %a, %s"), vec![OperandOverwritten, EndsKernel("scatter"), Output]),
        (
            "%a = reduce %x, sum, axes=[1]; %s = slice %x : f32[4, 2]; %b = reduce %s, sum, axes=[1]; %c = add %a, %b; %d = broadcast %c : f32[4, 4]; %y = div %x, %d".into(),
            vec![OtherRows, Output],
        ),
        (chain("neg _", 100), vec![ReaderIsFull, Output]),
        (chain("transpose _, [1, 0]", 9), vec![LongViewChain, Output]),
        (
            "%go = constant false : bool[]; %a = exp %x; %y = while %go, %a {; %c = parameter; %d = neg %c; %stop = constant false : bool[]; yield %stop, %d; }".into(),
            vec![Buffer("while"), Output],
        ),
    ];
    for (statements, expected) in cases {
        let before = parse(&format!("%x = input \"x\" : f32[4, 4]; {statements}"));
        let after = Pass::named("fuse").unwrap().apply(&before, &Options::default()).unwrap();
        let boundaries = fusion_boundaries(&before, &after, Processor::default());
        let mut bodies = Vec::new();
        kernels(after.graph(), &mut bodies);
        let found: Vec<_> = bodies.into_iter().map(|body| boundaries[body]).collect();
        assert_eq!(found, expected, "{statements}");
    }
}

#[test]
fn a_joined_kernel_ends_where_its_first_output_does() {
    let before = parse(
        r#"%x = input "x" : f32[n, 4]; %a = exp %x; %m = reduce %a, max, axes=[0, 1]
        %s = broadcast %m : f32[n, 4]; %y = div %a, %s"#,
    );
    let apply = |name, program| Pass::named(name).unwrap().apply(program, &Options::default());
    let fused = apply("fuse", &before).unwrap();
    let joined = apply("join-kernels", &fused).unwrap();
    let mut boundaries = fusion_boundaries(&before, &fused, Processor::default());
    add_joined_boundaries(&fused, &joined, Processor::default(), &mut boundaries);
    let mut bodies = Vec::new();
    kernels(joined.graph(), &mut bodies);
    let found = bodies.into_iter().map(|body| (body.outputs().len(), boundaries[body]));
    assert_eq!(Vec::from_iter(found), [(2, SeveralReads), (1, Output)]);
}
