//! Running real tools under a profile.
