//! Choosing the examples that are worth a trial.

/// So many first examples are all tried, and so are those with so many first lengths.
const FIRST: usize = 6;

#[derive(Default)]
pub(super) struct Novelty {
    admitted: usize,
    /// For each of an example's lengths, the values that have been tried.
    tried: Vec<Vec<usize>>,
}

impl Novelty {
    /// Whether an example with these lengths is new, which it then no longer is. After the first
    /// few, one length stands for all with as many binary digits.
    pub fn admits(&mut self, lengths: &[usize]) -> bool {
        self.tried.resize(lengths.len(), Vec::new());
        let mut is_new = self.admitted < FIRST;
        for (tried, &length) in self.tried.iter_mut().zip(lengths) {
            let is_covered = match tried.len() < FIRST {
                true => tried.contains(&length),
                false => tried.iter().any(|it| it.leading_zeros() == length.leading_zeros()),
            };
            if !is_covered {
                tried.push(length);
                is_new = true;
            }
        }
        self.admitted += usize::from(is_new);
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ever_longer_sequences_take_few_trials() {
        let mut novelty = Novelty::default();
        let admitted = Vec::from_iter((0..300).filter(|&length| novelty.admits(&[length])));
        assert_eq!(admitted, [0, 1, 2, 3, 4, 5, 8, 16, 32, 64, 128, 256]);
    }
}
