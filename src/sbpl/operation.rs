//! The operations that a profile can name, and how they fall back on one another.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use super::error::ParseError;
use super::target::Attribute;
use crate::text;

const TABLE: &str = include_str!("operations.tsv");

/// Version 1's other names for operations, from Apple's `sbpl1.scm`.
const ALIASES: &[(&str, &str)] = &[
    ("file-fsctl", "system-fsctl"),
    ("file-issue-extension*", "file-issue-extension"),
    ("file-issue-extension-read", "file-issue-extension"),
    ("file-issue-extension-write", "file-issue-extension"),
    ("file-unlink", "file-write-unlink"),
    ("file-write-mount", "file-mount"),
    ("file-write-umount", "file-unmount"),
    ("file-write-unmount", "file-unmount"),
    ("iokit-open", "iokit-open*"),
    ("ipc-posix-sem", "ipc-posix-sem*"),
    ("ipc-posix-shm", "ipc-posix-shm*"),
    ("ipc-posix-shm-read*", "ipc-posix-shm-read-data"),
    ("managed-preference*", "managed-preference-read"),
    ("process-exec", "process-exec*"),
    ("system-misc", "system*"),
    ("time-set", "system-set-time"),
];

/// Something that a process does and a profile decides, such as `file-read-data`.
///
/// Parse one from its name, or use a constant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Operation(u8);

/// What an operation acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Path,
    /// An address, or the path of a Unix socket.
    Network,
    Process,
    Socket,
    Number(Attribute),
    /// A name, which this filter tests.
    Name(&'static str),
    /// Nothing, or nothing that the table records.
    Unspecified,
}

/// What an operation gets when no rule names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BuiltIn {
    Allow,
    Deny,
    Inherit,
    /// It inherits, unless the reports are right that macOS allows it by itself.
    MaybeAllow,
}

struct OperationInfo {
    name: &'static str,
    parent: Option<Operation>,
    built_in: BuiltIn,
    subject: Subject,
}

static ROWS: LazyLock<Vec<OperationInfo>> = LazyLock::new(|| {
    let columns = |line: &'static str| {
        let mut cells = line.split_ascii_whitespace();
        [(); 4].map(|()| cells.next().unwrap_or_default())
    };
    let lines = TABLE.lines().filter(|line| !line.starts_with('#'));
    let lines: Vec<_> = lines.map(columns).collect();
    let find = |name| lines.binary_search_by_key(&name, |line| line[0]).ok();
    let row = |&[name, parent, built_in, subject]: &[&'static str; 4]| OperationInfo {
        name,
        parent: find(parent).map(|index| Operation(index as u8)),
        built_in: match built_in {
            "allow" => BuiltIn::Allow,
            "deny" => BuiltIn::Deny,
            "maybe" => BuiltIn::MaybeAllow,
            _ => BuiltIn::Inherit,
        },
        subject: match subject {
            "path" => Subject::Path,
            "network" => Subject::Network,
            "process" => Subject::Process,
            "socket" => Subject::Socket,
            "number" => Subject::Number(Attribute::Number),
            "fcntl" => Subject::Number(Attribute::FcntlCommand),
            "-" => Subject::Unspecified,
            filter => Subject::Name(filter),
        },
    };
    lines.iter().map(row).collect()
});

macro_rules! constants {
    ($($constant:ident = $name:literal,)*) => {$(
        #[doc = concat!("`", $name, "`")]
        pub const $constant: Operation = Operation::in_table($name);
    )*};
}

impl Operation {
    constants! {
        DEFAULT = "default",
        FILE_READ_DATA = "file-read-data",
        FILE_READ_METADATA = "file-read-metadata",
        FILE_TEST_EXISTENCE = "file-test-existence",
        FILE_WRITE_CREATE = "file-write-create",
        FILE_WRITE_DATA = "file-write-data",
        FILE_WRITE_UNLINK = "file-write-unlink",
        FILE_WRITE_MODE = "file-write-mode",
        FILE_WRITE_OWNER = "file-write-owner",
        FILE_WRITE_TIMES = "file-write-times",
        FILE_WRITE_XATTR = "file-write-xattr",
        FILE_WRITE_FLAGS = "file-write-flags",
        FILE_IOCTL = "file-ioctl",
        PROCESS_EXEC = "process-exec*",
        NETWORK_BIND = "network-bind",
        NETWORK_INBOUND = "network-inbound",
        NETWORK_OUTBOUND = "network-outbound",
    }

    /// The operation's name in a profile and in the log.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// Finds a row while compiling, so that a misspelt constant does not build.
    const fn in_table(name: &str) -> Operation {
        let (table, name) = (TABLE.as_bytes(), name.as_bytes());
        let (mut at, mut index) = (0, 0);
        loop {
            let mut same = 0;
            while same < name.len() && table[at + same] == name[same] {
                same += 1;
            }
            if same == name.len() && table[at + same] == b'\t' {
                return Operation(index);
            }
            index += (table[at] != b'#') as u8;
            while table[at] != b'\n' {
                at += 1;
            }
            at += 1;
        }
    }

    fn row(self) -> &'static OperationInfo {
        &ROWS[self.index()]
    }

    pub(super) fn index(self) -> usize {
        self.0.into()
    }

    pub(crate) fn all() -> impl ExactSizeIterator<Item = Operation> + Clone {
        (0..ROWS.len()).map(|index| Operation(index as u8))
    }

    /// The operation with this name or alias.
    pub(crate) fn named(name: &str) -> Option<Operation> {
        let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
        let name = alias.map_or(name, |(_, meaning)| meaning);
        let index = ROWS.binary_search_by_key(&name, |row| row.name).ok()?;
        Some(Operation(index as u8))
    }

    /// The operation that `typed` is most likely a misspelling of.
    pub(super) fn nearest(typed: &str) -> Option<&'static str> {
        text::nearest(typed, Operation::all().map(Operation::name))
    }

    /// This operation, then each that it falls back on.
    pub(crate) fn lineage(self) -> impl Iterator<Item = Operation> {
        std::iter::successors(Some(self), |operation| operation.row().parent)
    }

    /// Whether a rule on this operation can decide `other`: `file*` covers `file-read-data`.
    pub(crate) fn covers(self, other: Operation) -> bool {
        other.lineage().any(|ancestor| ancestor == self)
    }

    /// This operation and all that fall back on it.
    pub(super) fn covered(self) -> &'static [Operation] {
        static COVERED: LazyLock<Vec<Vec<Operation>>> = LazyLock::new(|| {
            let mut covered = vec![Vec::new(); ROWS.len()];
            for operation in Operation::all() {
                (operation.lineage()).for_each(|above| covered[above.index()].push(operation));
            }
            covered
        });
        &COVERED[self.index()]
    }

    pub(crate) fn subject(self) -> Subject {
        self.row().subject
    }

    pub(super) fn built_in(self) -> BuiltIn {
        self.row().built_in
    }
}

impl FromStr for Operation {
    type Err = ParseError;

    fn from_str(name: &str) -> Result<Operation, ParseError> {
        Operation::named(name).ok_or_else(|| {
            let hint = match Operation::nearest(name) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "try one such as `file-read-data` or `network-outbound`".to_owned(),
            };
            ParseError(format!("`{name}` is not an operation; {hint}"))
        })
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_sorted_and_every_lineage_ends_in_a_verdict() {
        assert!(ROWS.len() <= 256 && ROWS.is_sorted_by_key(|row| row.name));
        for operation in Operation::all() {
            let root = operation.lineage().last().unwrap();
            let decided = matches!(root.built_in(), BuiltIn::Allow | BuiltIn::Deny);
            assert!(decided, "{operation}");
        }
    }

    #[test]
    fn constants_and_aliases_name_rows() {
        assert_eq!(Operation::NETWORK_BIND.name(), "network-bind");
        for (alias, meaning) in ALIASES {
            assert_eq!(Operation::named(alias).map(Operation::name), Some(*meaning));
        }
    }
}
