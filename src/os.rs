//! The operating systems that sbgen writes profiles for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// On macOS each of these is a symlink to its namesake in `/private`.
pub const PRIVATE_LINKS: [&str; 3] = ["/etc", "/tmp", "/var"];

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
        self.serialize(f)
    }
}
