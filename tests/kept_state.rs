//! Outputs that a session keeps as inputs of its next run.

mod support;

use std::fmt::Display;

use pdc_compiler::ir::{self, Interpreter, Program, text};
use pdc_compiler::runtime::{Error, Session, Tensor};
use pdc_compiler::{Backend, Options, Source};
use support::{Arguments, Feed, assert_agrees, base, compile, difference, feed, parse, run};

/// One layer of a decoder, whose cache is laid out as exporters have it.
fn decoder(batch: impl Display, heads: usize) -> Program {
    parse(&format!(
        r#"%x = input "x" : f32[{batch}, new, {heads}, 20]
           %past = input "past.0" : f32[{batch}, {heads}, old, 20]
           %by_head = transpose %x, [0, 2, 1, 3]
           %present = concat %past, %by_head, axis=2
           %keys = transpose %present, [0, 2, 1, 3]
           %y = attention %x, %keys, %keys, scale=0.25
           output "y", %y
           output "present.0", %present"#
    ))
}

fn keeping() -> Options {
    base().with_state("present.*", "past.*")
}

fn tied(program: &Program) -> Program {
    Source::new(program.clone(), &keeping()).unwrap().program().clone()
}

/// Compares runs of the tied program with runs whose caller feeds the last output back.
fn assert_as_if_fed_back(program: &Program, lengths: &[usize]) {
    let tied = text::parse(&text::print(&tied(program))).unwrap();
    let feeds: Vec<Feed> = lengths.iter().map(|&new| feed(&tied, &[("new", new)])).collect();
    assert_agrees("a tied program", &tied, &feeds);

    let mut interpreter = Interpreter::new(&tied);
    let (name, first) = feed(program, &[("new", 0), ("old", 0)]).pop().unwrap();
    let mut past = ir::Tensor::from_fn(first.dtype(), first.shape(), |_| 0.into());
    for feed in feeds {
        let all = feed.iter().cloned().chain([(name.clone(), past)]);
        let mut expected = Interpreter::new(program).run(all).unwrap();
        past = expected.pop().unwrap();
        let found = interpreter.run(feed).unwrap();
        assert_eq!((found.len(), difference(&found[0], &expected[0], 1e-5)), (1, None));
    }
}

#[test]
fn a_cache_grows_from_run_to_run() {
    for (batch, heads) in [(1, 3), (2, 3), (1, 1)] {
        assert_as_if_fed_back(&decoder(batch, heads), &[0, 5, 1, 1, 0, 2, 3, 30, 1]);
    }
}

#[test]
fn a_state_may_keep_its_size_or_shrink() {
    let recurrent = r#"%x = input "x" : f32[4]
        %past = input "past.h" : f32[4]
        %present = add %past, %x
        %y = mul %present, %past
        output "y", %y
        output "present.h", %present"#;
    let last_two_runs = r#"%x = input "x" : f32[2, new]
        %past = input "past.x" : f32[2, old]
        %y = concat %past, %x, axis=1
        output "y", %y
        output "present.x", %x"#;
    for statements in [recurrent, last_two_runs] {
        assert_as_if_fed_back(&parse(statements), &[3, 1, 0, 4]);
    }
}

fn cache(session: &Session) -> (usize, Vec<usize>) {
    let state = session.state("past.0").unwrap();
    (state.as_bytes().as_ptr().addr(), state.shape().to_vec())
}

#[test]
fn a_cache_is_copied_only_when_its_room_doubles() {
    for (batch, heads) in [(1, 3), (2, 3), (1, 1)] {
        let program = tied(&decoder(batch, heads));
        let mut session = compile(&program, &base()).unwrap().session();
        let token = Arguments::new(&feed(&program, &[("new", 1)]));
        let mut moves = 0;
        for length in 1..=512 {
            let (before, _) = cache(&session);
            let profile = session.profile(token.views()).unwrap();
            let (after, shape) = cache(&session);
            assert_eq!(shape, [length, batch, heads, 20]);
            moves += usize::from(after != before);

            // There is room for the cache and the output, and one launch adds the new row.
            let memory = profile.memory;
            let row = (batch * heads * 20 * 4) as u64;
            // Past one run of 128 keys, a CPU mixes each run apart, and then joins the mixtures.
            let is_split = length > 128 && base().backend != Backend::Cuda;
            let mixtures = if is_split { batch * heads * length.div_ceil(128) } else { 0 };
            let bytes = row * (length as u64 + 1) + (mixtures * (32 + 2) * 4) as u64;
            assert_eq!((memory.arena_bytes, memory.slot_bytes), (0, bytes));
            assert_eq!(profile.launches.len(), 2 + usize::from(is_split), "{:?}", profile.launches);
        }
        // A state on a GPU is read through a copy, whose address says nothing.
        assert!(moves <= 10 || base().backend == Backend::Cuda, "{moves}");
    }
}

#[test]
fn a_cache_can_be_cut_back_and_reset() {
    let program = tied(&decoder(1, 3));
    let mut session = compile(&program, &base()).unwrap().session();
    let [prompt, token] = [4, 1].map(|new| feed(&program, &[("new", new)]));
    let first = run(&mut session, &prompt).unwrap();
    let saved =
        Tensor::new([4, 1, 3, 20], session.state("past.0").unwrap().as_slice::<f32>().unwrap())
            .unwrap();
    let second = run(&mut session, &token).unwrap();
    assert_ne!(run(&mut session, &token).unwrap(), second);

    let wrong = Tensor::new([4, 1, 2, 30], [0.0_f32; 240]).unwrap();
    assert!(matches!(session.set_state("past.0", wrong.view()), Err(Error::StateType { .. })));
    assert!(session.run([("x", wrong.view())]).is_err());
    assert_eq!(cache(&session).1, [6, 1, 3, 20]);

    session.set_state("past.0", saved.view()).unwrap();
    assert_eq!(run(&mut session, &token).unwrap(), second);
    session.reset();
    assert_eq!(cache(&session).1, [0, 1, 3, 20]);
    assert_eq!(run(&mut session, &prompt).unwrap(), first);

    // A run that fails while the cache grows leaves it as it was.
    for limit in [1500, 2000] {
        session.set_memory_limit(limit);
        assert!(matches!(run(&mut session, &prompt), Err(Error::MemoryLimit { .. })));
        assert_eq!(session.state("past.0").unwrap().as_bytes(), saved.as_bytes());
    }
    session.set_memory_limit(usize::MAX);
    assert_eq!(run(&mut session, &token).unwrap(), second);
}

#[test]
fn a_cache_takes_its_batch_from_the_first_run() {
    let program = tied(&decoder("batch", 3));
    let tokens = |batch, new| feed(&program, &[("batch", batch), ("new", new)]);
    let mut session = compile(&program, &base()).unwrap().session();
    for batch in [2, 1, 5] {
        let feeds = [4, 1, 1].map(|new| tokens(batch, new));
        let mut pinned = compile(&decoder(batch, 3), &keeping()).unwrap().session();
        session.reset();
        for feed in &feeds {
            let expected = run(&mut pinned, feed).unwrap();
            assert_eq!(difference(&run(&mut session, feed).unwrap()[0], &expected[0], 1e-5), None);
        }
        let error = run(&mut session, &tokens(batch + 1, 1)).unwrap_err().to_string();
        assert!(error.contains("reset it first"), "{error}");
        assert_eq!(cache(&session).1, [6, batch, 3, 20]);
        assert_copies_nothing(&mut session, &["past.0"], |_| tokens(batch, 1));
    }
}

/// Checks that, over many runs, the states stay where they are and nothing else grows with them.
fn assert_copies_nothing(session: &mut Session, states: &[&str], feed: impl Fn(usize) -> Feed) {
    let find = |session: &Session| {
        let bytes =
            states.iter().map(|name| session.state(name).unwrap().as_bytes().as_ptr_range());
        Vec::from_iter(bytes.map(|bytes| bytes.start.addr()..bytes.end.addr()))
    };
    let mut moves = 0;
    let mut other_bytes = Vec::new();
    for step in 0..100 {
        let before = find(session);
        let memory = session.profile(Arguments::new(&feed(step)).views()).unwrap().memory;
        let after = find(session);
        moves += before.iter().zip(&after).filter(|(old, new)| old.start != new.start).count();
        let kept: usize = after.iter().map(|bytes| bytes.len()).sum();
        other_bytes.push((memory.arena_bytes + memory.slot_bytes).saturating_sub(kept as u64));
    }
    assert!(moves <= 6 || base().backend == Backend::Cuda, "{moves}");
    assert_eq!(other_bytes[10], other_bytes[99]);
}

#[test]
fn each_sequence_is_written_at_its_own_length() {
    // As in ONNX Runtime GenAI's models, the cache's width is left open.
    let program = parse(
        r#"%x = input "x" : f32[batch, 2, new, 4]
           %starts = input "starts" : i64[batch]
           %past = input "past.0" : f32[batch, 2, old, width]
           require width == 4
           %cache = reshape %past : f32[batch, 2, old, 4]
           %present = fill_cache %cache, %x, %starts, added=new
           %y = reduce %present, sum, axes=[2]
           output "y", %y
           output "present.0", %present"#,
    );
    let tied = tied(&program);
    let tokens = |new, starts: [i64; 2]| {
        let mut feed = feed(&tied, &[("batch", 2), ("new", new)]);
        feed[1].1 = ir::Tensor::vector(&starts);
        feed
    };
    // The second sequence's prompt has one token of padding.
    let feeds = [tokens(3, [0, 0]), tokens(1, [3, 2]), tokens(1, [4, 3])];
    let mut session = compile(&tied, &base()).unwrap().session();
    let mut past = ir::Tensor::new::<f32>(&[2, 2, 0, 4], &[]).unwrap();
    for feed in feeds {
        let all = feed.iter().cloned().chain([("past.0".into(), past)]);
        let mut expected = Interpreter::new(&program).run(all).unwrap();
        past = expected.pop().unwrap();
        assert_eq!(difference(&run(&mut session, &feed).unwrap()[0], &expected[0], 1e-5), None);
    }
    assert_eq!(cache(&session).1, [5, 2, 2, 4]);
    let step = |step| tokens(1, [5, 4].map(|start| start + step as i64));
    assert_copies_nothing(&mut session, &["past.0"], step);
}

#[test]
fn a_merged_decoder_keeps_both_of_its_caches() {
    let parameters = |side: &str| {
        format!(
            "%{side}x = parameter : f32[batch, 2, new, 4]
             %{side}source = parameter : f32[batch, 2, length, 4]
             %{side}own = parameter : f32[batch, 2, old, 4]
             %{side}cross = parameter : f32[batch, 2, length, 4]"
        )
    };
    let program = parse(&format!(
        r#"%x = input "x" : f32[batch, 2, new, 4]
           %source = input "source" : f32[batch, 2, length, 4]
           %own = input "past.0" : f32[batch, 2, old, 4]
           %cross = input "past.cross" : f32[batch, 2, length, 4]
           %is_later = input "is_later" : bool[]
           %y, %next, %kept = if %is_later, %x, %source, %own, %cross : f32[batch, 2, 1, 4], f32[batch, 2, all, 4], f32[some, 2, few, 4] {{
             {}
             %grown = concat %aown, %ax, axis=2
             %own_sum = reduce %grown, sum, axes=[2]
             %cross_sum = reduce %across, sum, axes=[2]
             %both = add %own_sum, %cross_sum
             %placeholder = constant [] : f32[0, 2, 1, 4]
             yield %both, %grown, %placeholder
           }} else {{
             {}
             %made = neg %bsource
             %first = reduce %bx, sum, axes=[2]
             yield %first, %bx, %made
           }}
           output "y", %y
           output "present.0", %next
           output "present.cross", %kept"#,
        parameters("a"),
        parameters("b"),
    ));
    let tied = tied(&program);
    let tokens = |new, is_later: bool| {
        let mut feed = feed(&tied, &[("batch", 3), ("new", new), ("length", 7)]);
        feed[2].1 = ir::Tensor::scalar(ir::DType::Bool, is_later);
        feed
    };
    let feeds = [tokens(4, false), tokens(1, true), tokens(2, true)];
    assert_agrees("a merged decoder", &tied, &feeds);

    let mut session = compile(&tied, &base()).unwrap().session();
    let mut caches = feed(&program, &[("batch", 3), ("new", 0), ("old", 0), ("length", 7)]);
    caches.retain(|(name, _)| name.starts_with("past"));
    for (step, feed) in feeds.iter().enumerate() {
        let expected = Interpreter::new(&program).run([&feed[..], &caches].concat()).unwrap();
        assert_eq!(difference(&run(&mut session, feed).unwrap()[0], &expected[0], 1e-5), None);
        caches[0].1 = expected[1].clone();
        if step == 0 {
            caches[1].1 = expected[2].clone();
        }
    }
    assert_eq!(cache(&session).1, [7, 3, 2, 4]);
    assert_eq!(session.state("past.cross").unwrap().shape(), [3, 2, 7, 4]);
    assert_copies_nothing(&mut session, &["past.0", "past.cross"], |_| tokens(1, true));
}

#[test]
fn a_size_that_a_state_shares_is_checked() {
    let program = parse(
        r#"%x = input "x" : f32[n]
           %s = state "s", initial=[1, 2], shape=[2] : f32[n]
           %sum = add %s, %x
           update %s, %sum
           output "y", %sum"#,
    );
    let [two, three] = [2, 3].map(|n| feed(&program, &[("n", n)]));
    assert_agrees("a shared size", &program, &[two.clone(), two]);
    let error = run(&mut compile(&program, &base()).unwrap().session(), &three);
    assert!(matches!(error, Err(Error::SizesDisagree { sizes: [3, 2], .. })), "{error:?}");
    assert!(Interpreter::new(&program).run(three).is_err());
    let error = compile(&program, &base().with_dim("n", 2)).unwrap_err();
    assert_eq!(error.cause(), r#"cannot pin n: it is a size of state "s""#);
}

#[test]
fn ties_that_cannot_work_are_refused() {
    let program = parse(
        r#"%x = input "x" : f32[batch, 2]
           %h = input "h" : f32[batch, 2]
           %k = input "k" : i64[3]
           %y = add %x, %h
           output "y", %y"#,
    );
    for (ties, cause) in [
        (&[("z*", "h*")][..], r#"cannot keep "z*" as "h*": the outputs are ["y"]"#),
        (&[("y", "g")], r#"the inputs are ["x", "h", "k"]"#),
        (&[("y", "k")], "the output is f32[batch, 2], but the input i64[3]"),
        (&[("y", "h"), ("y", "h")], "that input is tied already"),
        (&[("y", "h")], "its first value needs a size for batch, so pin that dim"),
    ] {
        let options = ties.iter().fold(base(), |it, &(y, x)| it.with_state(y, x));
        let error = Source::new(program.clone(), &options).unwrap_err().to_string();
        assert!(error.ends_with(cause), "{error}");
    }
    let mut b = ir::Builder::new();
    let [x, h] = ["x", "h"]
        .map(|name| b.input(name, ir::Type::new(ir::DType::F32, [ir::Dim::named(name)])).unwrap());
    let broadcast = b.add(x, h).unwrap();
    b.output("y", broadcast).unwrap();
    let error = Source::new(b.finish(), &base().with_state("y", "h")).unwrap_err();
    assert!(error.cause().ends_with("needs a size for h, so pin that dim"), "{error}");

    let pinned = base().with_state("y", "h").with_dim("batch", 3);
    assert_eq!(compile(&program, &pinned).unwrap().states()[0].to_string(), "f32[3, 2]");
}
