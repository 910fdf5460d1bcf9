//! The faults that random programs have found, each in its smallest form.
