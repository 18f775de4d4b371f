//! Linux: the same profile, enforced by a second kernel.
//!
//! [`plan`] reads the profile and decides what each of three layers is to do, on any host:
//!
//! 1. Landlock is the boundary, built from the allow rules.
//! 2. Private namespaces add denies inside an allow, and a loopback-only network.
//! 3. A seccomp observer asks the [`profile_query`] about what neither can express, and records denials.
//!    Where Landlock is too old for sockets, truncation or signals, it makes those calls itself.
//!
//! `kernel` carries the plan out.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod bpf;
mod denial_log;
mod host;
#[cfg(target_os = "linux")]
mod kernel;
mod plan;
mod profile_query;
mod socket_table;

#[cfg(target_os = "linux")]
pub use kernel::Landlock;
pub(super) use plan::is_private;
