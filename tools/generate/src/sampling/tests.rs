use super::*;

const DRAWS: usize = 20_000;

/// The distribution that [`Sampling`] states, by sorting.
fn stated(logits: &[f32], history: &[u32], sampling: Sampling) -> Vec<f64> {
    let penalty = f64::from(sampling.repetition_penalty);
    let scaled = |token: usize| {
        let logit = f64::from(logits[token]);
        let factor = if logit < 0.0 { penalty } else { 1.0 / penalty };
        let factor = if history.contains(&(token as u32)) { factor } else { 1.0 };
        logit * factor / f64::from(sampling.temperature)
    };
    let mut ranked = Vec::from_iter((0..logits.len()).map(|token| (token, scaled(token).exp())));
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    if sampling.top_k > 0 {
        ranked.truncate(sampling.top_k);
    }
    let total: f64 = ranked.iter().map(|it| it.1).sum();
    let mut weights = vec![0.0; logits.len()];
    let mut above = 0.0;
    for &(token, weight) in &ranked {
        let is_in_nucleus = above == 0.0 || above < f64::from(sampling.top_p) * total;
        if is_in_nucleus && weight >= f64::from(sampling.min_p) * ranked[0].1 {
            weights[token] = weight;
        }
        above += weight;
    }
    let kept: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / kept).collect()
}

fn random_logits(count: usize) -> Vec<f32> {
    let mut random = Rng::with_seed(count as u64);
    (0..count).map(|_| 9.0 * random.f32().powi(8) - 4.0).collect()
}

#[test]
fn frequencies_match_the_stated_distribution() {
    let plain = Sampling { temperature: 1.0, ..Sampling::default() };
    let cases = [
        plain,
        Sampling { temperature: 0.4, ..plain },
        Sampling { temperature: 3.0, repetition_penalty: 1.6, ..plain },
        Sampling { top_k: 2, ..plain },
        Sampling { top_k: 40, temperature: 2.0, ..plain },
        Sampling { top_p: 0.3, ..plain },
        Sampling { top_p: 0.0, ..plain },
        Sampling { min_p: 0.2, ..plain },
        Sampling { min_p: 1.0, ..plain },
        Sampling { repetition_penalty: 1.2, temperature: 1.5, top_k: 20, top_p: 0.8, min_p: 0.3 },
    ];
    let logits = random_logits(2 * BLOCK + 21);
    let history = Vec::from_iter((0..logits.len() as u32).step_by(3).chain([0, 3, 3]));
    for sampling in cases {
        let mut sampler = Sampler::new(sampling, 1);
        let mut counts = vec![0_u32; logits.len()];
        for _ in 0..DRAWS {
            counts[sampler.choose(&logits, &history, &[]).unwrap() as usize] += 1;
        }
        for (token, share) in stated(&logits, &history, sampling).into_iter().enumerate() {
            let expected = share * DRAWS as f64;
            let allowed = if share == 0.0 { 0.0 } else { 4.5 * expected.sqrt() + 3.0 };
            let count = f64::from(counts[token]);
            assert!((count - expected).abs() <= allowed, "{sampling:?} {token} {count} {expected}");
        }
    }
}

#[test]
fn greedy_takes_the_first_of_the_likeliest_that_is_allowed() {
    let mut logits = random_logits(3 * BLOCK + 5);
    for token in [BLOCK + 9, 2 * BLOCK, 3 * BLOCK + 4] {
        logits[token] = 20.0;
    }
    let mut sampler = Sampler::new(Sampling::default(), 0);
    let mut suppressed = Vec::new();
    for token in [BLOCK + 9, 2 * BLOCK, 3 * BLOCK + 4] {
        assert_eq!(sampler.choose(&logits, &[], &suppressed).unwrap() as usize, token);
        suppressed.push(token as u32);
    }
}

#[test]
fn extreme_settings_still_draw_a_possible_token() {
    let mut logits = vec![f32::NEG_INFINITY; BLOCK + 1];
    logits[7] = -3e38;
    logits[BLOCK] = 3e38;
    for temperature in [1e-45, 1.0, f32::MAX] {
        for repetition_penalty in [1e-30, 1e30] {
            let sampling = Sampling { temperature, repetition_penalty, ..Sampling::default() };
            let token = Sampler::new(sampling, 0).choose(&logits, &[0, 7, 128], &[]).unwrap();
            assert!(logits[token as usize].is_finite(), "{sampling:?}");
        }
    }
}

#[test]
fn logits_that_are_not_finite_are_an_error() {
    let sampling = Sampling { repetition_penalty: 2.0, ..Sampling::default() };
    for token in [0, 17, BLOCK + 2] {
        for value in [f32::NAN, -f32::NAN, f32::INFINITY] {
            let mut logits = random_logits(BLOCK + 3);
            logits[token] = value;
            let chosen = Sampler::new(sampling, 0).choose(&logits, &[17], &[]);
            assert!(matches!(chosen, Err(Error::Logits)), "{value} at {token}");
        }
    }
    let chosen = Sampler::new(sampling, 0).choose(&[1.0, 2.0], &[], &[0, 1]);
    assert!(matches!(chosen, Err(Error::Logits)));
}
