//! What a `tracing` subscriber sees.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::models::{lookup, run, vector};

/// Writes the spans of one thread as `name fields { children }`.
struct Outline(ThreadId, Mutex<String>);

impl Outline {
    fn write(&self, text: &str) {
        if thread::current().id() == self.0 {
            self.1.lock().unwrap().push_str(text);
        }
    }
}

impl Subscriber for Outline {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target() == "pdc"
    }

    fn new_span(&self, span: &Attributes) -> Id {
        let mut text = span.metadata().name().to_string();
        span.record(&mut |field: &Field, _: &dyn Debug| write!(text, " {field}").unwrap());
        self.write(&text);
        Id::from_u64(1)
    }

    fn enter(&self, _: &Id) {
        self.write(" { ");
    }

    fn exit(&self, _: &Id) {
        self.write("} ");
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event) {}
}

#[test]
fn a_run_has_a_span_with_one_for_each_kernel() {
    // It is global because other tests' threads would otherwise mark the spans as unwanted.
    let outline = Arc::new(Outline(thread::current().id(), Mutex::default()));
    tracing::subscriber::set_global_default(outline.clone()).unwrap();
    run(&lookup().load(), &vector(&[1])).unwrap();
    assert_eq!(*outline.1.lock().unwrap(), "load bytes { } run { kernel step nodes { } } ");
}
