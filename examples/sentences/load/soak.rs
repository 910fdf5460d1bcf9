//! Whether every answer is right and memory stays flat, amid swaps and bad requests.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, iter, slice, thread};

use pdc_runtime::ThreadPool;
use pdc_sentences::{Encoder, Vocabulary};

use crate::mischief::misbehave;
use crate::sentences::sentences;
use crate::server::{Answer, CLIENTS, Client, Server, question};

/// The two artifacts take turns, for an equal time each.
const GENERATIONS: u64 = 12;
/// How far an element may be from that of the same sentence run alone.
const TOLERANCE: f32 = 1e-5;
/// How much the allocator's free space may vary. An artifact that stayed loaded would add more.
const ALLOWED_GROWTH_MIB: f64 = 8.0;

/// A text, and its vector under each artifact.
struct Case {
    text: String,
    vectors: [Vec<f32>; 2],
}

fn cases(artifacts: [&Path; 2], tokenizer: &Path) -> Vec<Case> {
    let vocabulary = Vocabulary::load(tokenizer).unwrap();
    let pool = ThreadPool::new(1);
    // SAFETY: whoever runs the test chooses the files.
    let encoders = artifacts.map(|path| unsafe { Encoder::load(path, &pool) }.unwrap());
    let unusual = ["", "Naïve \"café\" 猫\n🙂"].map(String::from);
    let case = |text: String| {
        let tokens = vocabulary.tokens(&text).unwrap();
        let alone = |encoder: &Encoder| encoder.embed(slice::from_ref(&tokens)).unwrap().remove(0);
        let vectors = encoders.each_ref().map(alone);
        assert!(!agree(&vectors[0], &vectors[1]), "the artifacts must give different answers");
        Case { text, vectors }
    };
    sentences(100, 1..=30).into_iter().chain(unusual).map(case).collect()
}

fn agree(found: &[f32], expected: &[f32]) -> bool {
    found.len() == expected.len()
        && iter::zip(found, expected).all(|(a, b)| (a - b).abs() <= TOLERANCE)
}

/// Which of the two artifacts a generation is.
fn turn(generation: u64) -> usize {
    (generation as usize - 1) % 2
}

impl Case {
    fn check(&self, body: &str, oldest_generation: u64) {
        let Answer { generation, embedding } = serde_json::from_str(body).unwrap();
        assert!(generation >= oldest_generation, "an answer came from a replaced artifact");
        let expected = &self.vectors[turn(generation)];
        assert!(agree(&embedding, expected), "{:?} has a wrong answer: {body}", self.text);
    }
}

/// Swaps the artifacts, and returns the resident memory at the end of each generation.
fn keep_swapping(
    server: &Server,
    artifacts: [&Path; 2],
    duration: Duration,
    deployed: &AtomicU64,
) -> Vec<f64> {
    let artifacts = artifacts.map(|path| fs::read(path).unwrap());
    let mut memory = Vec::new();
    for next in 2..=GENERATIONS + 1 {
        thread::sleep(duration / GENERATIONS as u32);
        // Once this is answered, no batch that holds the previous artifact is still running.
        server.client().embed("");
        memory.push(server.resident_mib());
        if next <= GENERATIONS {
            let artifact = &artifacts[turn(next)];
            let (status, cause) = server.deploy(&artifact[..4096]);
            assert!(status == 500 && cause.contains("truncated"), "{status} {cause}");
            assert_eq!(server.deploy(artifact), (200, format!(r#"{{"generation":{next}}}"#)));
            deployed.store(next, SeqCst);
        }
    }
    memory
}

/// Panics at a wrong or lost answer. Otherwise it returns whether memory was flat.
pub fn soak(artifacts: [&Path; 2], tokenizer: &Path, duration: Duration) -> bool {
    let cases = cases(artifacts, tokenizer);
    overload(artifacts[0], tokenizer, &cases[0]);

    let server = Server::start(artifacts[0], tokenizer, &[]);
    let deployed = AtomicU64::new(1);
    let (tallies, memory) = thread::scope(|scope| {
        let swaps = scope.spawn(|| keep_swapping(&server, artifacts, duration, &deployed));
        let tallies = server.with_clients(|client, mut random| {
            let mut good = 0;
            let mut bad = 0;
            while !swaps.is_finished() {
                if random.u8(..10) == 0 {
                    misbehave(&server, &client, &mut random);
                    bad += 1;
                }
                let case = &cases[random.usize(..cases.len())];
                let oldest = deployed.load(SeqCst);
                case.check(&client.embed(&case.text), oldest);
                good += 1;
            }
            (good, bad)
        });
        (tallies, swaps.join().unwrap())
    });

    let (good, bad) = tallies.iter().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    println!("{CLIENTS} clients, {} swaps and as many damaged artifacts", GENERATIONS - 1);
    println!("{good} answers, all right and none lost, amid {bad} bad requests");
    println!("resident MiB at the end of each generation: {memory:.0?}");
    let peak = |samples: &[f64]| samples.iter().copied().fold(0.0, f64::max);
    let (early, late) = memory.split_at(memory.len() / 2);
    let growth = peak(late) - peak(early);
    println!("the second half's peak is {growth:+.1} MiB from the first's");
    growth <= ALLOWED_GROWTH_MIB
}

/// A queue that is too short refuses the excess, and answers the rest.
fn overload(artifact: &Path, tokenizer: &Path, case: &Case) {
    let server = Server::start(artifact, tokenizer, &["--queue", "1", "--max-batch", "1"]);
    let is_refused = |client: &Client| match client.post("/embed", question(&case.text)) {
        (503, _) => true,
        (status, body) => {
            assert_eq!(status, 200, "{body}");
            case.check(&body, 1);
            false
        }
    };
    let refusals = server.with_clients(|client, _| (0..10).filter(|_| is_refused(&client)).count());
    let refusals: usize = refusals.iter().sum();
    println!("a queue of one refused {refusals} of {} requests", 10 * CLIENTS);
    assert!(refusals > 0 && !is_refused(&server.client()));
}
