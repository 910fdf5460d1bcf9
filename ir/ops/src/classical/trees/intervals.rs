//! A split's test, as the intervals of floats in which it holds.

use pdc_ir::DType;

use super::{Split, Test};

/// The floats of one type, cut into intervals that pass and fail by turns.
pub(super) struct Intervals {
    /// The greatest float of each interval but the last, in ascending order.
    pub cuts: Vec<f64>,
    pub lowest_passes: bool,
    /// Whether NaN must be read as `-inf`. Otherwise it is above every cut, even one at `inf`.
    pub lowers_missing: bool,
}

impl Intervals {
    /// `dtype` is the type of the feature: `f32` or `f64`.
    pub fn of(split: &Split, dtype: DType) -> Intervals {
        let mut intervals = Intervals::of_numbers(&split.test, dtype);
        let missing_passes = split.missing_passes || matches!(split.test, Test::NotEqual(_));
        if missing_passes != intervals.passes(intervals.cuts.len()) {
            if missing_passes == intervals.lowest_passes {
                intervals.lowers_missing = true;
            } else {
                intervals.cuts.push(f64::INFINITY);
            }
        }
        intervals
    }

    /// Whether the test holds in the interval at this position.
    pub fn passes(&self, interval: usize) -> bool {
        self.lowest_passes == interval.is_multiple_of(2)
    }

    fn of_numbers(test: &Test, dtype: DType) -> Intervals {
        let up_to = |limit| Some(round_down(limit, dtype));
        let below = |limit| next_below(limit, dtype);
        let around = |members: &[f64]| {
            let mut members = Vec::from_iter(members.iter().copied().filter(|it| !it.is_nan()));
            members.sort_by(f64::total_cmp);
            members.dedup();
            Vec::from_iter(members.into_iter().flat_map(|member| [below(member), up_to(member)]))
        };
        match *test {
            Test::AtMost(limit)
            | Test::Less(limit)
            | Test::AtLeast(limit)
            | Test::Greater(limit)
                if limit.is_nan() =>
            {
                Intervals::cut(false, [])
            }
            Test::AtMost(limit) => Intervals::cut(true, [up_to(limit)]),
            Test::Less(limit) => Intervals::cut(true, [below(limit)]),
            Test::AtLeast(limit) => Intervals::cut(false, [below(limit)]),
            Test::Greater(limit) => Intervals::cut(false, [up_to(limit)]),
            Test::Equal(member) => Intervals::cut(false, around(&[member])),
            Test::NotEqual(member) => Intervals::cut(true, around(&[member])),
            Test::Among(ref members) => Intervals::cut(false, around(members)),
        }
    }

    /// Drops the intervals that hold no float. A cut of `None` lies below `-inf`.
    fn cut(mut lowest_passes: bool, all_cuts: impl IntoIterator<Item = Option<f64>>) -> Intervals {
        let mut cuts = Vec::new();
        for cut in all_cuts {
            match cut {
                None => lowest_passes = !lowest_passes,
                Some(f64::INFINITY) => {}
                Some(cut) if cuts.last() == Some(&cut) => cuts.truncate(cuts.len() - 1),
                Some(cut) => cuts.push(cut),
            }
        }
        Intervals { cuts, lowest_passes, lowers_missing: false }
    }
}

/// The greatest float of a type that is at most `limit`.
fn round_down(limit: f64, dtype: DType) -> f64 {
    if dtype == DType::F64 {
        return limit;
    }
    let nearest = limit as f32;
    f64::from(if f64::from(nearest) > limit { nearest.next_down() } else { nearest })
}

/// The greatest float of a type that is less than `limit`, if there is one.
fn next_below(limit: f64, dtype: DType) -> Option<f64> {
    (limit > f64::NEG_INFINITY).then(|| round_down(limit.next_down(), dtype))
}
