//! From denials to the grants that would end them.

mod advisor;
mod fold;
mod limits;
mod need;
mod refusal;
mod templates;
mod temporary;

pub use advisor::{Advisor, Proposal};
pub use fold::{Candidate, Wanted};
pub use need::Need;
pub use refusal::Refusal;
