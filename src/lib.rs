//! Deny-default sandbox profiles for coding agents and toolchains.

#![cfg_attr(not(feature = "internals"), warn(missing_docs))]
#![allow(dead_code, unused_imports)]

mod claude;
#[doc(hidden)]
pub mod cli;
mod denial;
mod diagnose;
mod finding;
mod learn;
mod measure;
mod os;
mod policy;
mod render;
mod sandbox;
mod sbpl;
mod text;

pub use os::Os;
pub use sbpl::{
    Action, Decision, Loader, Operation, ParseError, PathMatching, Process, Profile, ProfileError,
    Protocol, Rule, Target, Verdict, VnodeType,
};

/// Private items that this package's own tests and fuzz targets drive. Not an API.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub mod denial {
        pub use crate::denial::*;
    }
    pub mod policy {
        pub use crate::policy::*;
    }
    pub mod render {
        pub use crate::render::*;
    }
    pub mod sandbox {
        pub use crate::sandbox::*;
    }
    pub mod sbpl {
        pub use crate::sbpl::*;
    }
}
