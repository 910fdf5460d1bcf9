//! Ending a text at a stop string, which may come in any number of pieces.

/// Passes text on, but holds back an end of it that may be the start of a stop string.
pub(crate) struct StopFilter {
    stops: Vec<String>,
    held: String,
}

impl StopFilter {
    pub fn new(stops: &[String]) -> StopFilter {
        StopFilter { stops: stops.into(), held: String::new() }
    }

    /// Adds to `shown` what is now known to come before any stop string, and says whether one came.
    pub fn push(&mut self, piece: &str, shown: &mut String) -> bool {
        self.held += piece;
        let held = &self.held;
        // The one that is complete first, so that the result does not depend on the pieces.
        let found = self.stops.iter().filter_map(|stop| Some((held.find(stop)?, stop.len())));
        if let Some((start, _)) = found.min_by_key(|&(start, length)| (start + length, start)) {
            *shown += &held[..start];
            self.held.clear();
            return true;
        }
        let may_start_stop = |&at: &usize| self.stops.iter().any(|it| it.starts_with(&held[at..]));
        let undecided = held.char_indices().map(|(at, _)| at).find(may_start_stop);
        shown.extend(self.held.drain(..undecided.unwrap_or(held.len())));
        false
    }

    /// Adds what was held back, now that no more will come.
    pub fn finish(&mut self, shown: &mut String) {
        shown.extend(self.held.drain(..));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each piece lets through, with `|` between, and then what the end does.
    fn filtered(stops: &[&str], pieces: &[&str]) -> String {
        let mut filter = StopFilter::new(&Vec::from_iter(stops.iter().map(|it| it.to_string())));
        let mut shown = String::new();
        for piece in pieces {
            if filter.push(piece, &mut shown) {
                return shown + "<stop>";
            }
            shown.push('|');
        }
        filter.finish(&mut shown);
        shown
    }

    #[test]
    fn text_is_held_back_until_it_is_decided() {
        assert_eq!(filtered(&[], &["a", "b"]), "a|b|");
        assert_eq!(filtered(&["END"], &["aE", "N", "Db"]), "a||<stop>");
        assert_eq!(filtered(&["END"], &["aE", "N", "x", "E"]), "a||ENx||E");
        assert_eq!(filtered(&["aab"], &["a", "a", "a", "b"]), "||a|<stop>");
        assert_eq!(filtered(&["é!"], &["éé", "!"]), "é|<stop>");
        assert_eq!(filtered(&["abcd", "bc"], &["abcd"]), "a<stop>");
    }
}
