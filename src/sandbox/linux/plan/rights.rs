//! The operations on a path that Landlock governs.

use enumflags2::{BitFlags, bitflags};

use crate::sbpl::Operation;

pub type Rights = BitFlags<Right>;

#[bitflags]
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// To read, list and execute.
    Read,
    Write,
    Create,
    Unlink,
    Ioctl,
    /// To a Unix socket.
    Connect,
}

impl Right {
    pub fn operation(self) -> Operation {
        match self {
            Right::Read => Operation::FILE_READ_DATA,
            Right::Write => Operation::FILE_WRITE_DATA,
            Right::Create => Operation::FILE_WRITE_CREATE,
            Right::Unlink => Operation::FILE_WRITE_UNLINK,
            Right::Ioctl => Operation::FILE_IOCTL,
            Right::Connect => Operation::NETWORK_OUTBOUND,
        }
    }

    pub fn for_operation(operation: Operation) -> Option<Right> {
        Rights::ALL
            .iter()
            .find(|right| right.operation() == operation)
    }

    /// Whether Landlock takes it from the directory that holds a file, and not from the file.
    pub fn is_on_entries(self) -> bool {
        matches!(self, Right::Create | Right::Unlink)
    }
}
