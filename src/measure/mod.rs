//! Real tools under the sandbox: what passes, and which grants it takes.

pub mod shrink;
