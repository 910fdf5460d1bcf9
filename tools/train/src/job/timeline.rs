//! The times of the latest steps, for a trace.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Instant;

use pdc_driver::{Result, Trace};
use pdc_runtime::Profile;

use crate::{Event, History};

const MAX_STEPS: usize = 1000;

#[derive(Default)]
pub(super) struct Timeline {
    /// The numbers of the latest steps, and when they ended.
    ends: VecDeque<(u64, Instant)>,
    profile: Option<Profile>,
}

impl Timeline {
    pub fn record(&mut self, event: Event, history: &History) {
        match event {
            Event::Profiled(profile) => self.profile = Some(profile.clone()),
            Event::Stepped => {
                self.ends.push_back((history.steps(), Instant::now()));
                if self.ends.len() > MAX_STEPS {
                    self.ends.pop_front();
                }
            }
            _ => {}
        }
    }

    /// A step lasts from the end of the one before, so its span has all that came between.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut trace = Trace::new();
        for (&(_, start), &(step, end)) in self.ends.iter().zip(self.ends.iter().skip(1)) {
            trace.span("steps", &format!("step {step}"), start, end - start);
        }
        if let Some(profile) = &self.profile {
            trace.kernels("kernels", profile);
            trace.exchanges("exchanges", profile);
        }
        trace.save(path)
    }
}
