//! How the command ends.

use pdc_driver::ErrorKind;

/// An exit status. Of several, the greatest is the one to report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Done = 0,
    BadInput = 1,
    Usage = 2,
    Fault = 3,
}

impl From<ErrorKind> for Status {
    fn from(kind: ErrorKind) -> Status {
        match kind {
            ErrorKind::Internal => Status::Fault,
            ErrorKind::Usage => Status::Usage,
            _ => Status::BadInput,
        }
    }
}
