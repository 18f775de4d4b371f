//! The real binary, on any host. One file a verb.

mod check;
mod denials;
mod diff;
mod doctor;
mod help;
mod import;
mod launches;
mod learn;
mod library;
mod lint;
mod macos_walks;
mod measure;
mod output;
mod released_formats;
mod render;
mod run;
#[path = "../support/mod.rs"]
mod support;
mod templates;
mod why;
