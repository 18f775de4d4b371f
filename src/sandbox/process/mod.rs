//! Starting and waiting for a command.
