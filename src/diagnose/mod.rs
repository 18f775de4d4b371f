//! Was it the sandbox? `why` and `doctor`.
//!
//! [`why_text`] answers from an error's text alone. A [`WhyCommand`] runs the command, [`facts`]
//! traces each denial to its rule, and [`verdict`] turns those facts into a verdict.

mod advice;
mod canary;
mod check;
mod denied;
mod diagnosis;
pub mod doctor;
mod error_text;
mod facts;
mod program;
mod refused_path;
mod remedy;
mod report;
mod signature;
mod verdict;
mod verify;
mod why_command;
pub mod why_text;

pub use check::{Check, CheckStatus, table};
pub use diagnosis::{Diagnosis, WhyVerdict};
pub use report::{Basis, Observed, PolicyStamp, WhyReport};
pub use why_command::WhyCommand;
