//! Policies.

pub mod host;
