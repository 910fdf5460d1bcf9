//! Compares attention with its definition in `f64`, and a row's bits with those that it has alone.

use std::ptr;

use fastrand::Rng;
use pdc_format::attention::{
    AttendCall, BLOCK_ROWS, JoinCall, KEY_FEATURES, ROW_SUMMARIES, RUN, Sight,
};

use crate::tile::simd::Simd;

struct Case {
    key_count: usize,
    key_width: usize,
    width: usize,
    queries: Vec<f32>,
    sights: Vec<Sight>,
    /// Each is padded to whole groups of features.
    keys: Vec<Vec<f32>>,
    values: Vec<f32>,
    bias: Option<Vec<f32>>,
    cap: f32,
}

fn random(rng: &mut Rng, count: usize) -> Vec<f32> {
    Vec::from_iter((0..count).map(|_| rng.f32() * 2.0 - 1.0))
}

impl Case {
    fn new(rng: &mut Rng, rows: usize) -> Case {
        let key_count = [1, 31, 128, 129, 300][rng.usize(..5)];
        let key_width = [0, 3, 8, 21_usize][rng.usize(..4)];
        let width = 16 * rng.usize(1..4);
        // No row sees the first key, so its NaN must reach none.
        let sights = Vec::from_iter((0..rows).map(|row| Sight {
            first: if rng.bool() { 1 } else { rng.i64(1..=key_count as i64) },
            end: if rng.bool() { key_count as i64 } else { rng.i64(0..=key_count as i64) },
            bias: (row * key_count) as i64,
        }));
        let padded = key_width.next_multiple_of(KEY_FEATURES);
        let mut keys = Vec::from_iter((0..key_count).map(|_| random(rng, padded)));
        let mut values = random(rng, key_count * width);
        keys[0].fill(f32::NAN);
        values[..width].fill(f32::NAN);
        Case {
            key_count,
            key_width,
            width,
            queries: random(rng, rows * key_width),
            sights,
            keys,
            values,
            bias: rng.bool().then(|| random(rng, rows * key_count)),
            cap: if rng.bool() { 0.75 } else { 0.0 },
        }
    }

    fn empty_mixture(&self, rows: usize) -> Vec<f32> {
        [vec![0.0; rows * self.width], vec![f32::MIN; rows], vec![0.0; rows]].concat()
    }

    /// Joins one run to the mixture of so many `rows`, from the `first` on.
    fn attend<S: Simd>(&self, [first, rows]: [usize; 2], run: usize, mixture: &mut [f32]) {
        let keys = self.keys[run * RUN..].concat();
        let room =
            RUN * (self.key_width + KEY_FEATURES) + BLOCK_ROWS * (RUN + self.width + ROW_SUMMARIES);
        let mut workspace = vec![f32::NAN; room];
        let call = AttendCall {
            queries: self.queries[first * self.key_width..].as_ptr(),
            sights: self.sights[first..].as_ptr(),
            rows: rows as i64,
            first_key: (run * RUN) as i64,
            keys: keys.as_ptr(),
            key_stride: self.keys[0].len() as i64,
            key_width: self.key_width as i64,
            values: self.values[run * RUN * self.width..].as_ptr(),
            value_stride: self.width as i64,
            width: self.width as i64,
            groups: 1,
            group: 0,
            bias: self.bias.as_ref().map_or(ptr::null(), |bias| bias[run * RUN..].as_ptr()),
            cap: self.cap.to_bits().into(),
            mixture: mixture.as_mut_ptr(),
            workspace: workspace.as_mut_ptr(),
        };
        // SAFETY: the call describes the arrays above, and the caller has checked the CPU.
        unsafe { super::attend::<S>(ptr::from_ref(&call).cast()) };
    }

    /// One row's mixture, from runs that are computed apart and then joined.
    fn alone<S: Simd>(&self, row: usize) -> Vec<f32> {
        let runs = self.key_count.div_ceil(RUN);
        let mut parts = vec![self.empty_mixture(1); runs];
        (0..runs).for_each(|run| self.attend::<S>([row, 1], run, &mut parts[run]));
        let parts = parts.concat();
        let mut mixture = self.empty_mixture(1);
        let call = JoinCall {
            mixture: mixture.as_mut_ptr(),
            parts: parts.as_ptr(),
            count: runs as i64,
            rows: 1,
            width: self.width as i64,
        };
        // SAFETY: as above.
        unsafe { super::join::<S>(ptr::from_ref(&call).cast()) };
        mixture
    }

    /// The result of a row, unless it sees no key.
    fn definition(&self, row: usize) -> Option<Vec<f64>> {
        let seen = self.sights[row].first as usize..self.sights[row].end as usize;
        let query = &self.queries[row * self.key_width..][..self.key_width];
        let weight = |key: usize| {
            let product: f64 =
                query.iter().zip(&self.keys[key]).map(|(q, k)| f64::from(q * k)).sum();
            let cap = f64::from(self.cap);
            let capped = if cap == 0.0 { product } else { cap * (product / cap).tanh() };
            let bias = self.bias.as_ref().map_or(0.0, |bias| bias[row * self.key_count + key]);
            (capped + f64::from(bias)).exp()
        };
        let weights = Vec::from_iter(seen.clone().map(weight));
        let total: f64 = weights.iter().sum();
        let mixed = |feature: usize| {
            let values = seen.clone().map(|key| f64::from(self.values[key * self.width + feature]));
            values.zip(&weights).map(|(value, weight)| value * weight).sum::<f64>() / total
        };
        (!seen.is_empty()).then(|| (0..self.width).map(mixed).collect())
    }
}

pub(in crate::tile) fn check<S: Simd>() {
    let mut rng = Rng::with_seed(3);
    for rows in (1..=9).chain([23, 24, 25, 50]).flat_map(|rows| [rows; 4]) {
        let case = Case::new(&mut rng, rows);
        let mut mixture = case.empty_mixture(rows);
        for run in 0..case.key_count.div_ceil(RUN) {
            case.attend::<S>([0, rows], run, &mut mixture);
        }
        let (sums, summaries) = mixture.split_at(rows * case.width);
        for (row, sums) in sums.chunks(case.width).enumerate() {
            let total = summaries[rows + row];
            assert_eq!([sums, &[summaries[row], total]].concat(), case.alone::<S>(row));
            let Some(expected) = case.definition(row) else {
                assert_eq!(total, 0.0);
                continue;
            };
            for (sum, expected) in sums.iter().zip(expected) {
                assert!((f64::from(sum / total) - expected).abs() < 1e-5, "row {row} of {rows}");
            }
        }
    }
}
