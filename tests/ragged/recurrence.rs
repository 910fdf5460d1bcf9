//! Dynamic RNNs.

use pdc_compiler::ir::Value;
use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::ragged::{Direction, Pool, Recurrence};
use pdc_compiler::train::Model;

use crate::*;

const WIDTH: usize = 3;
const DIRECTIONS: [Direction; 2] = [Direction::Forward, Direction::Backward];

/// Runs `step` over a sequence. Gives the last state, and the state at each position.
fn fold(
    x: &Sequence,
    direction: Direction,
    mut state: Row,
    step: impl Fn(&Row, &Row) -> Row,
) -> (Row, Sequence) {
    let mut states = x.clone();
    let mut order: Vec<usize> = (0..x.len()).collect();
    if direction == Direction::Backward {
        order.reverse();
    }
    for at in order {
        state = step(&x[at], &state);
        states[at] = state.clone();
    }
    (state, states)
}

fn plain(x: &Sequence, direction: Direction, state: Row, weights: &[Row]) -> (Row, Sequence) {
    fold(x, direction, state, |row, state| {
        times(state, weights).iter().zip(row).map(|(a, b)| (a + b).tanh()).collect()
    })
}

fn compiled_plain(
    b: &mut Builder,
    x: &Ragged,
    direction: Direction,
    [state, weights]: [Value; 2],
) -> Result<(Value, Ragged)> {
    let recurrence = Recurrence::over(x).starting(&[state]).capturing(&[weights]).going(direction);
    let (last, mut outputs) = recurrence.run(b, |b, step| {
        let next = (of(b.matmul(step.states[0], step.captured[0])?) + step.input.rows).tanh();
        next.build(b).map(|next| (vec![next], vec![next.into()]))
    })?;
    Ok((last[0], outputs.remove(0)))
}

#[test]
fn a_cell_of_the_users_own_runs_both_ways() {
    for direction in DIRECTIONS {
        let program = build(|b| {
            let x = input(b, "x", WIDTH)?;
            let first = b.input("first", floats("batch", WIDTH))?;
            let weights = b.input("weights", Type::new(DType::F32, [WIDTH, WIDTH]))?;
            let (last, states) = compiled_plain(b, &x, direction, [first, weights])?;
            states.output(b, "states")?;
            b.output("last", last)
        });
        let cases = BATCHES.map(|lengths| {
            let x = sequences(0, lengths, WIDTH);
            let rng = &mut Rng::with_seed(1);
            let first = rows(rng, x.len(), WIDTH);
            let weights = rows(rng, WIDTH, WIDTH);
            let run = |(x, first): (_, &Row)| plain(x, direction, first.clone(), &weights);
            let (last, states): (Vec<Row>, Vec<Sequence>) = x.iter().zip(&first).map(run).unzip();
            let dense = vec![matrix("first", &first, WIDTH), matrix("weights", &weights, WIDTH)];
            let expected = [ragged_outputs(&states), vec![last.concat()]].concat();
            ([ragged_feed("x", &x, WIDTH), dense].concat(), expected)
        });
        assert_gives_with_gradients(&format!("{direction:?}"), &program, &cases);
    }
}

#[test]
fn only_living_sequences_are_stepped() {
    let program = build(|b| {
        let x = input(b, "x", 1)?;
        let (_, outputs) = Recurrence::over(&x).run(b, |b, step| {
            let living = b.dim(DType::I64, b.shape(step.input.rows)[0])?;
            let living = b.broadcast(living, &b.ty(step.sequences).shape.clone())?;
            Ok((Vec::new(), vec![living.into(), step.sequences.into()]))
        })?;
        b.output("living", outputs[0].rows)?;
        b.output("sequences", outputs[1].rows)
    });
    let feed = ragged_feed("x", &sequences(0, &[1, 0, 3, 2], 1), 1);
    let expected = [[3, 3, 2, 1, 3, 2], [0, 2, 2, 2, 3, 3]].map(|x| x.map(f64::from).to_vec());
    assert_gives("living", &program, &[(feed, expected.to_vec())]);
}

/// A state passes through the words of each sentence backward, and is halved between sentences.
#[test]
fn recurrences_nest() {
    let program = build(|b| {
        let counts = ["documents", "sentences"].map(Dim::named);
        let x = Ragged::input(b, "x", floats("words", WIDTH), &counts)?;
        let weights = b.input("weights", Type::new(DType::F32, [WIDTH, WIDTH]))?;
        let zeros = b.full(&floats("documents", WIDTH), 0)?;
        let outer = Recurrence::over(&x).starting(&[zeros]).capturing(&[weights]);
        let (last, outputs) = outer.run(b, |b, step| {
            let operands = [step.states[0], step.captured[0]];
            let (last, words) = compiled_plain(b, &step.input, Direction::Backward, operands)?;
            Ok((vec![b.mul_scalar(last, 0.5)?], vec![words.pool(b, Pool::Sum)?, words]))
        })?;
        outputs[0].output(b, "sums")?;
        outputs[1].output(b, "words")?;
        b.output("last", last[0])
    });
    let shapes: [&[&[usize]]; 3] = [&[&[2, 0, 3], &[], &[1], &[0, 4]], &[&[], &[0]], &[]];
    let cases = shapes.map(|documents| {
        let x = Vec::from_iter((0..).zip(documents).map(|(seed, it)| sequences(seed, it, WIDTH)));
        let weights = rows(&mut Rng::with_seed(9), WIDTH, WIDTH);
        let mut sums = Row::new();
        let mut words = Vec::new();
        let mut lasts = Row::new();
        for document in &x {
            let mut state = vec![0.0; WIDTH];
            for sentence in document {
                let (last, states) = plain(sentence, Direction::Backward, state, &weights);
                sums.extend((0..WIDTH).map(|at| column(&states, at).iter().sum::<f64>()));
                words.extend(states.concat());
                state = last.iter().map(|x| x / 2.0).collect();
            }
            lasts.extend(state);
        }
        let outer = offsets(&x);
        let inner = offsets(&x.concat());
        let feed = vec![
            matrix("x", &x.concat().concat(), WIDTH),
            integers("x.lod0", &outer),
            integers("x.lod1", &inner),
            matrix("weights", &weights, WIDTH),
        ];
        (feed, vec![sums, outer.clone(), words, outer, inner, lasts])
    });
    assert_gives_with_gradients("nested", &program, &cases);
}

#[test]
fn lstm_and_gru_layers_agree_with_their_units() {
    const HIDDEN: usize = 2;
    for (is_lstm, direction) in [true, false].into_iter().flat_map(|it| DIRECTIONS.map(|d| (it, d)))
    {
        let layer = Model::build(0, |net| {
            let x = input(net, "x", WIDTH)?;
            match is_lstm {
                true => net.lstm("cell", &x, HIDDEN, direction)?.output(net, "y"),
                false => net.gru("cell", &x, HIDDEN, direction)?.output(net, "y"),
            }
        });
        let unit = Model::build(0, |net| {
            let x = net.input("x", floats("one", WIDTH))?;
            let [hidden, cell] = ["h", "c"].map(|it| net.input(it, floats("one", HIDDEN)).unwrap());
            let (hidden, cell) = match is_lstm {
                true => net.lstm_unit("cell", x, (hidden, cell))?,
                false => (net.gru_unit("cell", x, hidden)?, cell),
            };
            let state = net.concat(&[hidden, cell], 1)?;
            net.output("state", state)
        });
        let layer = layer.unwrap();
        let unit = unit.unwrap();
        let step = |x: &Row, state: &Row| {
            let feed = [("x", &x[..]), ("h", &state[..HIDDEN]), ("c", &state[HIDDEN..])]
                .map(|(name, row)| matrix(name, &[row.to_vec()], row.len()));
            let next = Interpreter::new(unit.program()).run(feed).unwrap();
            next[0].scalars().map(|element| element.to_f64()).collect()
        };
        let hidden_states = |x: &Sequence| {
            let states = fold(x, direction, vec![0.0; 2 * HIDDEN], step).1;
            states.iter().map(|state| state[..HIDDEN].to_vec()).collect()
        };
        let cases = BATCHES.map(|lengths| {
            let x = sequences(0, lengths, WIDTH);
            let y: Vec<Sequence> = x.iter().map(hidden_states).collect();
            (ragged_feed("x", &x, WIDTH), ragged_outputs(&y))
        });
        assert_gives_with_gradients("layer", layer.program(), &cases);
    }
}
