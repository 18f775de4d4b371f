//! Running a command under a rendered profile.

mod backend;
pub mod linux;
pub mod process;
pub mod proxy;
pub mod seatbelt;

pub use backend::*;
