//! CTC, against the enumeration of all alignments.

use crate::*;

const CLASSES: usize = 3;

pub fn loss_program(blank: usize) -> Program {
    build(|b| {
        let labels = Type::new(DType::I64, [Dim::named("letters")]);
        let labels = Ragged::input(b, "labels", labels, &[Dim::named("batch")])?;
        let losses = input(b, "x", CLASSES)?.ctc_loss(b, &labels, blank)?;
        b.output("losses", losses)
    })
}

pub fn loss_feed(x: &[Sequence], labels: &[Row]) -> Feed {
    let labels = [integers("labels", &labels.concat()), integers("labels.lod0", &offsets(labels))];
    [labels.to_vec(), ragged_feed("x", x, CLASSES)].concat()
}

fn collapse(mut alignment: Vec<usize>, blank: usize) -> Row {
    alignment.dedup();
    alignment.into_iter().filter(|&class| class != blank).map(|class| class as f64).collect()
}

fn probability(logits: &Sequence, label: &Row, blank: usize) -> f64 {
    let frames = logits.len() as u32;
    let alignments = (0..CLASSES.pow(frames))
        .map(|code| Vec::from_iter((0..frames).map(|at| code / CLASSES.pow(at) % CLASSES)));
    let fitting = alignments.filter(|alignment| collapse(alignment.clone(), blank) == *label);
    let chance = |(row, class): (&Row, usize)| softmax(row)[class];
    fitting.map(|alignment| logits.iter().zip(alignment).map(chance).product::<f64>()).sum()
}

#[test]
fn the_loss_is_that_of_all_alignments() {
    for (blank, [a, b]) in [(0, [1.0, 2.0]), (2, [0.0, 1.0])] {
        let labels = [vec![a, b, a], vec![], vec![b, b], vec![], vec![a], vec![a, a, b]];
        let batches = [(&[6, 2, 3, 0, 1, 5][..], &labels[..]), (&[0], &[vec![]]), (&[], &[])];
        let cases = batches.map(|(lengths, labels)| {
            let x = sequences(0, lengths, CLASSES);
            let losses = x.iter().zip(labels).map(|(x, label)| -probability(x, label, blank).ln());
            (loss_feed(&x, labels), vec![losses.collect()])
        });
        assert_gives_with_gradients("ctc", &loss_program(blank), &cases);
    }
}

#[test]
fn greedy_decoding_collapses_the_likeliest_classes() {
    let program = build(|b| input(b, "x", CLASSES)?.ctc_greedy(b, 1)?.output(b, "labels"));
    let likeliest = |row: &Row| (0..CLASSES).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap();
    let cases = BATCHES.map(|lengths| {
        let x = sequences(0, lengths, CLASSES);
        let labels =
            Vec::from_iter(x.iter().map(|x| collapse(x.iter().map(likeliest).collect(), 1)));
        (ragged_feed("x", &x, CLASSES), vec![labels.concat(), offsets(&labels)])
    });
    assert_gives("greedy", &program, &cases);
}
