//! Deny-default sandbox profiles for coding agents and toolchains.
//!
//! A [`Policy`] renders as a Seatbelt [`Profile`], which can be asked what it allows on any host.
//! A [`Command`] has the kernel enforce that same text: Seatbelt on macOS, Landlock on Linux.
//!
//! ```
//! use sbgen::{Os, Policy, Verdict};
//!
//! let policy = Policy::new("/Users/me", "/Users/me/app").template("git").deny("/Users/me/app/.env");
//! let profile = policy.render(Os::Macos)?;
//!
//! let reading = |path| profile.check("file-read-data", path).map(|decision| decision.verdict);
//! assert_eq!(reading("/Users/me/app/README.md")?, Verdict::Allow);
//! assert_eq!(reading("/Users/me/app/.env")?, Verdict::Deny);
//! assert_eq!(reading("/Users/me/.ssh/id_ed25519")?, Verdict::Deny);
//! # Ok::<(), sbgen::Error>(())
//! ```
//!
//! `examples/confine.rs` runs one command, and `examples/parallel.rs` several at once.
//!
//! The default feature `cli` builds the `sbgen` program. A user of the library can turn it off.

#![cfg_attr(not(feature = "internals"), warn(missing_docs))]
#![cfg_attr(
    not(all(target_os = "linux", feature = "cli")),
    allow(
        dead_code,
        unused_imports,
        reason = "parts of the shared modules serve only the Linux back end or the command line"
    )
)]

mod api;
#[cfg(feature = "cli")]
mod auto;
#[cfg(feature = "cli")]
mod claude;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod denial;
#[cfg(feature = "cli")]
mod diagnose;
mod enforced;
mod executable;
mod finding;
#[cfg(feature = "cli")]
mod git_wrapper;
#[cfg(feature = "cli")]
mod learn;
#[cfg(feature = "cli")]
mod measure;
mod os;
#[cfg(feature = "cli")]
mod parent;
mod policy;
mod prefix_map;
mod render;
mod sandbox;
mod sbpl;
mod state;
mod text;

pub use api::{
    Child, Command, Decision, Denial, Error, ErrorKind, Finished, KillHandle, Policy, Profile,
    Resource, Stdio,
};
pub use os::Os;
pub use sandbox::{EnforcementStatus, Exit, Mechanism};
pub use sbpl::Verdict;

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryManual;

/// Private items that this package's own tests and fuzz targets drive. Not an API.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub mod denial {
        pub use crate::denial::*;
    }
    pub mod diagnose {
        pub use crate::diagnose::*;
    }
    pub use crate::enforced::Enforced;
    pub use crate::executable::Libraries;
    pub mod measure {
        pub use crate::measure::*;
    }
    pub mod policy {
        pub use crate::policy::*;
    }
    pub mod sandbox {
        pub use crate::sandbox::*;
    }
    pub mod sbpl {
        pub use crate::sbpl::*;
    }
}
