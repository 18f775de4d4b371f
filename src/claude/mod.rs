//! Claude Code's and sandbox-runtime's settings: read, lint and import.

mod duplicates;
mod exclusion;
mod import;
mod keys;
mod lint;
mod pattern;
mod permission;
mod schema;
mod scope;
mod settings;
mod shell;

pub use import::import;
pub use lint::lint;
pub use scope::{Scope, SettingsDirs};
pub use settings::Settings;
