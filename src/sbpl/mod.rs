//! The sandbox profile language: reading it and deciding operations.
//!
//! A profile is a Scheme program. [`scheme`] runs it, and the forms in [`language`] collect its
//! [`Rule`]s. [`decide`] then answers for one [`Operation`] and [`Target`] as the kernel would.

#![allow(
    clippy::mutable_key_type,
    reason = "a filter's caches are no part of its hash"
)]

mod compare;
mod decide;
mod diff;
mod error;
mod filter;
mod language;
mod lint;
mod operation;
mod pattern;
mod profile;
mod regex;
mod rule;
mod scheme;
mod span;
mod target;
#[cfg(test)]
mod tests;
mod token;

pub use decide::{Decision, Verdict};
pub use diff::{Diff, Grounds, VerdictChange, diff};
pub use error::ParseError;
pub use filter::{AddressFilter, Filter};
pub use lint::{SensitivePaths, lint};
pub use operation::Operation;
pub use pattern::PatternKind;
pub use profile::{Loader, Profile};
pub use rule::{Action, Rule};
pub use target::{Attribute, Protocol, Target, VnodeType};
