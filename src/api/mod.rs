//! The public API: a thin layer, so that everything behind it stays free to change.

mod child;
mod command;
mod denial;
mod error;
mod finished;
mod policy;
mod profile;
mod stdio;

pub use child::{Child, KillHandle};
pub use command::Command;
pub use denial::{Denial, Resource};
pub use error::{Error, ErrorKind};
pub use finished::Finished;
pub use policy::Policy;
pub use profile::{Decision, Profile};
pub use stdio::Stdio;
