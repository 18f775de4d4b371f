//! The facts about a target that have one of a few values.

use std::fs::FileType;
use std::os::unix::fs::FileTypeExt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// A fact about a target. Values are numbers; `constants.tsv` has their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Attribute {
    VnodeType,
    IoctlCommand,
    Process,
    SocketDomain,
    SocketType,
    SocketProtocol,
    /// Of a system call or a privilege.
    Number,
    FcntlCommand,
    /// 1 if an address is one that `localhost` matches, else 0.
    Localhost,
    Port,
}

pub(in crate::sbpl) const AF_UNIX: i64 = 1;
pub(in crate::sbpl) const AF_INET: i64 = 2;
pub(in crate::sbpl) const AF_INET6: i64 = 30;
pub(in crate::sbpl) const AF_SYSTEM: i64 = 32;

static CONSTANTS: LazyLock<Vec<(&str, &str, i64)>> = LazyLock::new(|| {
    let row = |line: &'static str| {
        let mut cells = line.split_ascii_whitespace();
        Some((cells.next()?, cells.next()?, cells.next()?.parse().ok()?))
    };
    let table = include_str!("constants.tsv").lines();
    let rows = table.filter(|line| !line.starts_with('#'));
    rows.filter_map(row).collect()
});

impl Attribute {
    pub(super) const COUNT: usize = Attribute::Port as usize + 1;

    /// The filter that tests it.
    pub(in crate::sbpl) fn filter(self) -> &'static str {
        match self {
            Attribute::VnodeType => "vnode-type",
            Attribute::IoctlCommand => "ioctl-command",
            Attribute::Process => "target",
            Attribute::SocketDomain => "socket-domain",
            Attribute::SocketType => "socket-type",
            Attribute::SocketProtocol => "socket-protocol",
            Attribute::Number => "syscall-number",
            Attribute::FcntlCommand => "fcntl-command",
            Attribute::Localhost | Attribute::Port => "remote",
        }
    }

    pub(in crate::sbpl) fn description(self) -> &'static str {
        match self {
            Attribute::VnodeType => "the file's type (add `vnode-type:DIRECTORY` or the like)",
            Attribute::IoctlCommand => "the ioctl command (add `ioctl-command:NUMBER`)",
            Attribute::Process => "which process is the target",
            Attribute::SocketDomain => "the socket's address family",
            Attribute::SocketType => "the socket's type",
            Attribute::SocketProtocol => "the socket's protocol",
            Attribute::Number => "the number of the call",
            Attribute::FcntlCommand => "the fcntl command",
            Attribute::Localhost => "the host",
            Attribute::Port => "the port",
        }
    }

    pub(in crate::sbpl) fn constants(self) -> impl Iterator<Item = (&'static str, i64)> {
        let rows = CONSTANTS.iter().filter(move |row| row.0 == self.filter());
        rows.map(|&(_, name, value)| (name, value))
    }

    pub(in crate::sbpl) fn is_constant(name: &str) -> bool {
        CONSTANTS.iter().any(|row| row.1 == name)
    }

    pub(in crate::sbpl) fn value_named(self, name: &str) -> Option<i64> {
        let mut constants = self.constants();
        constants.find_map(|(known, value)| (known == name).then_some(value))
    }

    /// The name of `value`, or else its digits.
    pub(in crate::sbpl) fn spell(self, value: i64) -> String {
        let named = self.constants().find(|&(_, known)| known == value);
        named.map_or_else(|| value.to_string(), |(name, _)| name.to_owned())
    }

    /// The part of `value` that is compared: an ioctl's group and number, without size or direction.
    pub(in crate::sbpl) fn significant(self, value: i64) -> i64 {
        match self {
            Attribute::IoctlCommand => value & 0xffff,
            _ => value,
        }
    }
}

/// The type of a file, as `(vnode-type ...)` tests it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum VnodeType {
    RegularFile = 1,
    Directory = 2,
    BlockDevice = 3,
    CharacterDevice = 4,
    Symlink = 5,
    Socket = 6,
    Fifo = 7,
    /// A terminal, which is also a character device.
    Tty = 0xffff,
}

impl From<FileType> for VnodeType {
    fn from(file: FileType) -> VnodeType {
        match file {
            _ if file.is_dir() => VnodeType::Directory,
            _ if file.is_symlink() => VnodeType::Symlink,
            _ if file.is_char_device() => VnodeType::CharacterDevice,
            _ if file.is_block_device() => VnodeType::BlockDevice,
            _ if file.is_socket() => VnodeType::Socket,
            _ if file.is_fifo() => VnodeType::Fifo,
            _ => VnodeType::RegularFile,
        }
    }
}

/// How the process that is acted on relates to the one that acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    /// It is the same process.
    Itself = 1,
    /// It is in the same process group.
    Group = 2,
    /// It is outside the sandbox.
    Others = 3,
    /// It is a child.
    Child = 4,
    /// It is in the same sandbox.
    SameSandbox = 5,
}

/// A transport protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// TCP
    Tcp = 1,
    /// UDP
    Udp = 2,
}
