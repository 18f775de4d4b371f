//! Each probe walked through the macOS profile.
