//! The macOS back end.
