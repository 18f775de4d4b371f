//! Running a command under a rendered profile.

mod backend;
pub mod linux;
pub mod permissions;
pub mod process;
pub mod proxy;
pub mod seatbelt;
pub mod session;
mod temp_tree;

pub use backend::*;
pub use temp_tree::{PRIVATE_PREFIX, TempTree};

/// The back end of the system that this program runs on.
pub fn host_backend() -> Box<dyn Backend> {
    #[cfg(target_os = "linux")]
    let backend = linux::Landlock::default();
    #[cfg(not(target_os = "linux"))]
    let backend = seatbelt::Seatbelt::system();
    Box::new(backend)
}
