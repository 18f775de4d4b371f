//! The operating systems that sbgen writes profiles for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An operating system that a profile can be rendered for, on any host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Os {
    /// macOS, where Seatbelt enforces the profile.
    Macos,
    /// Linux, where Landlock enforces it.
    Linux,
}

impl Os {
    /// The system that this program runs on.
    pub const HOST: Os = if cfg!(target_os = "macos") {
        Os::Macos
    } else {
        Os::Linux
    };
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Os::Macos => "macos",
            Os::Linux => "linux",
        })
    }
}
