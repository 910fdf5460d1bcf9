//! The throughput of the service, beside that of the same service with batching off.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::sentences::sentences;
use crate::server::Server;

const ROUNDS: usize = 5;
const TARGET: f64 = 1.3;

fn answers_per_second(server: &Server, texts: &[String], duration: Duration) -> f64 {
    let start = Instant::now();
    let counts = server.with_clients(|client, mut random| {
        let mut answers = 0;
        while start.elapsed() < duration {
            client.embed(&texts[random.usize(..texts.len())]);
            answers += 1;
        }
        answers
    });
    f64::from(counts.iter().sum::<u32>()) / start.elapsed().as_secs_f64()
}

/// Returns whether batching meets its target, on requests of 4 to 16 tokens.
pub fn compare(artifact: &Path, tokenizer: &Path, duration: Duration) -> bool {
    let texts = sentences(500, 2..=14);
    let flags = [&[][..], &["--max-batch", "1"]];
    let servers = flags.map(|flags| Server::start(artifact, tokenizer, flags));
    let mut ratios = [(); ROUNDS].map(|()| {
        let measure = |server| answers_per_second(server, &texts, duration / (2 * ROUNDS as u32));
        let [batched, single] = servers.each_ref().map(measure);
        println!("{batched:6.0} answers a second with batching, {single:6.0} without");
        batched / single
    });
    ratios.sort_by(f64::total_cmp);
    let least = ratios[0];
    let median = ratios[ROUNDS / 2];
    let most = ratios[ROUNDS - 1];
    println!("ratio {median:.2} ({least:.2} to {most:.2}), target {TARGET}");
    median >= TARGET
}
