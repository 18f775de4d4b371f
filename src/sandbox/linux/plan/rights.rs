//! The operations on a path that Landlock governs.

use crate::sbpl::Operation;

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
    pub const ALL: [Right; 6] = [
        Right::Read,
        Right::Write,
        Right::Create,
        Right::Unlink,
        Right::Ioctl,
        Right::Connect,
    ];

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

    pub fn behind(operation: Operation) -> Option<Right> {
        Right::ALL
            .into_iter()
            .find(|right| right.operation() == operation)
    }

    /// Whether Landlock takes it from the directory that holds a file, and not from the file.
    pub fn is_on_entries(self) -> bool {
        matches!(self, Right::Create | Right::Unlink)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights(u8);

impl Rights {
    pub const NONE: Rights = Rights(0);

    pub fn with(self, right: Right) -> Rights {
        Rights(self.0 | 1 << right as u8)
    }

    pub fn union(self, other: Rights) -> Rights {
        Rights(self.0 | other.0)
    }

    pub fn has(self, right: Right) -> bool {
        self.with(right) == self
    }

    pub fn iter(self) -> impl Iterator<Item = Right> {
        Right::ALL.into_iter().filter(move |&right| self.has(right))
    }
}

impl FromIterator<Right> for Rights {
    fn from_iter<I: IntoIterator<Item = Right>>(rights: I) -> Rights {
        rights.into_iter().fold(Rights::NONE, Rights::with)
    }
}
