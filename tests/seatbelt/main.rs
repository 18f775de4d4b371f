//! The Seatbelt driver against stand-ins for `sandbox-exec` and `log`.

fn main() {}
