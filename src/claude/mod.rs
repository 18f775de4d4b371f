//! Claude Code's and sandbox-runtime's settings.
