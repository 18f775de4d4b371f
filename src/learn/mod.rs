//! Learning a command's needs.
