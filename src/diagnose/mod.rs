//! Was it the sandbox? `why` and `doctor`.
//!
//! [`pasted`] answers from an error's text alone. An [`Inquiry`] runs the command, [`facts`]
//! traces each denial to its rule, and [`judge`] turns those facts into a verdict.

mod canary;
mod check;
mod complaint;
mod denied;
mod diagnosis;
pub mod doctor;
mod facts;
mod inquiry;
mod judge;
pub mod pasted;
mod program;
mod refused_path;
mod remedy;
mod report;
mod signature;
mod verify;

pub use check::{Check, Status, table};
pub use diagnosis::{Diagnosis, Verdict};
pub use inquiry::Inquiry;
pub use report::{Basis, Observed, PolicyStamp, Report};
