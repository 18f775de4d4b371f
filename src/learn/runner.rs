//! What the search for grants needs of the thing that it runs.

use super::{Advisor, Candidate};
use crate::sandbox::Exit;
use crate::sandbox::session::{Run, SessionError};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// As `sbgen run` would.
    Plain,
    /// With denials recorded, and with the proxy even if no host is listed, so that refused hosts have names.
    Exploring,
}

pub trait Runner {
    /// One run under the advisor's policy and `grants`. Status 0 means that it worked.
    fn run(
        &mut self,
        advisor: &Advisor,
        grants: &[Candidate],
        mode: Mode,
    ) -> Result<Run, SessionError>;

    /// How many times grants may be added.
    fn rounds(&self) -> usize;

    /// Whether a directory such as `~/.cache` may be made for it.
    fn may_change_home(&self) -> bool;

    /// Whether a run may have succeeded only because an earlier one's output was in place.
    fn may_reuse_output(&self) -> bool {
        false
    }

    /// Reports the next step.
    fn report_step(&self, _line: &str) {}

    fn passes(&mut self, advisor: &Advisor, grants: &[Candidate]) -> Result<bool, SessionError> {
        Ok(passed(&self.run(advisor, grants, Mode::Plain)?))
    }
}

pub fn passed(run: &Run) -> bool {
    run.outcome.exit == Exit::Code(0)
}
