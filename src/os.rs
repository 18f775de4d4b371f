//! The operating systems that sbgen writes profiles for.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

/// On macOS each of these is a symlink to its namesake in `/private`.
pub const PRIVATE_LINKS: [&str; 3] = ["/etc", "/tmp", "/var"];

/// Where macOS and Linux keep their users' home directories.
pub const HOME_PARENTS: [&str; 2] = ["/Users", "/home"];

/// Whether a normalised path is where some user's home directory usually is.
pub fn is_a_home(path: &str) -> bool {
    let parent = path.rsplit_once('/').unwrap_or_default().0;
    path == "/root" || HOME_PARENTS.contains(&parent)
}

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

/// The one spelling that stands for all that macOS takes for the same path: it ignores case and
/// Unicode normalisation form.
pub fn fold_path(text: &str) -> Cow<'_, str> {
    if !text.is_ascii() {
        text.nfd().flat_map(char::to_lowercase).collect()
    } else if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        text.to_ascii_lowercase().into()
    } else {
        text.into()
    }
}

impl Os {
    /// The system that this program runs on.
    // `.ci/mac-root` sets the second condition, to test on Linux what a Mac would decide. The back
    // end is chosen by `target_os` alone, so such a build still confines every command.
    pub const HOST: Os = if cfg!(any(target_os = "macos", sbgen_host_is_macos)) {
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
