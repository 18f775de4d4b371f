//! The system calls that the observer understands, and where each keeps its arguments.

use std::ffi::c_long;

use libc::*;

use crate::sbpl::Operation;

// Newer than the C library's tables. Calls this recent have one number on every architecture.
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
pub const SYS_FILE_SETATTR: c_long = 469;

/// The index of a system call's argument.
pub type Argument = usize;

/// How a call names a file.
#[derive(Clone, Copy)]
pub struct Name {
    /// Without it, the working directory.
    pub directory: Option<Argument>,
    /// Without it, the file is `directory` itself.
    pub path: Option<Argument>,
    pub last_link: LastLink,
}

/// Whether a symlink at the end of a path is followed.
#[derive(Clone, Copy)]
pub enum LastLink {
    Followed,
    /// Unless the path ends with a slash.
    Kept,
    /// The call acts on a directory entry.
    Entry,
    /// Followed unless this argument has `AT_SYMLINK_NOFOLLOW`.
    Unless(Argument),
    /// Followed if this argument has `AT_SYMLINK_FOLLOW`.
    If(Argument),
}

#[derive(Clone, Copy)]
pub enum Syscall {
    Open {
        name: Name,
        flags: OpenFlags,
    },
    Make(Name, Made),
    Remove(Name),
    Rename {
        from: Name,
        to: Name,
        flags: Option<Argument>,
    },
    Link {
        from: Name,
        to: Name,
    },
    /// A change to an existing file, by this operation.
    Change(Name, Operation),
    Truncate(Name),
    /// Reads a file's metadata.
    Look(Name),
    Access {
        name: Name,
        mode: Argument,
    },
    Execute,
    Ioctl,
    Connect,
    Bind,
    Listen,
    SendTo,
    SendMessage,
    SendMessages,
    /// `kill`, which can also name a process group.
    Kill,
    /// Signals the process or thread in its first argument.
    SignalOne,
    Fcntl,
}

#[derive(Clone, Copy)]
pub enum OpenFlags {
    In(Argument),
    /// In the `struct open_how` that this argument points at.
    Behind(Argument),
    /// Those of `creat`.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Fixed(c_int),
}

#[derive(Clone, Copy)]
pub enum Made {
    Directory,
    Symlink,
    /// Of the type in this mode argument.
    Node(Argument),
}

use LastLink::*;
use Syscall::*;

pub const fn path(path: Argument, last_link: LastLink) -> Name {
    Name {
        directory: None,
        path: Some(path),
        last_link,
    }
}

/// A directory descriptor, then a path.
const fn at(directory: Argument, last_link: LastLink) -> Name {
    Name {
        directory: Some(directory),
        path: Some(directory + 1),
        last_link,
    }
}

pub const DESCRIPTOR: Name = Name {
    directory: Some(0),
    path: None,
    last_link: Followed,
};

pub fn all() -> impl Iterator<Item = &'static (c_long, Syscall)> {
    CALLS.iter().chain(OLD_CALLS)
}

pub fn find(number: c_long) -> Option<Syscall> {
    all()
        .find(|(known, _)| *known == number)
        .map(|(_, call)| *call)
}

#[rustfmt::skip]
const CALLS: &[(c_long, Syscall)] = &[
    (SYS_openat, Open { name: at(0, Followed), flags: OpenFlags::In(2) }),
    (SYS_openat2, Open { name: at(0, Followed), flags: OpenFlags::Behind(2) }),
    (SYS_newfstatat, Look(at(0, Unless(3)))),
    (SYS_statx, Look(at(0, Unless(2)))),
    (SYS_readlinkat, Look(at(0, Kept))),
    (SYS_chdir, Look(path(0, Followed))),
    (SYS_faccessat, Access { name: at(0, Followed), mode: 2 }),
    (SYS_faccessat2, Access { name: at(0, Unless(3)), mode: 2 }),
    (SYS_execve, Execute),
    (SYS_mkdirat, Make(at(0, Entry), Made::Directory)),
    (SYS_mknodat, Make(at(0, Entry), Made::Node(2))),
    (SYS_symlinkat, Make(at(1, Entry), Made::Symlink)),
    (SYS_unlinkat, Remove(at(0, Entry))),
    (SYS_RENAMEAT, Rename { from: at(0, Entry), to: at(2, Entry), flags: None }),
    (SYS_renameat2, Rename { from: at(0, Entry), to: at(2, Entry), flags: Some(4) }),
    (SYS_linkat, Link { from: at(0, If(4)), to: at(2, Entry) }),
    (SYS_truncate, Truncate(path(0, Followed))),
    (SYS_fchmod, Change(DESCRIPTOR, Operation::FILE_WRITE_MODE)),
    (SYS_fchmodat, Change(at(0, Followed), Operation::FILE_WRITE_MODE)),
    (SYS_fchmodat2, Change(at(0, Unless(3)), Operation::FILE_WRITE_MODE)),
    (SYS_fchown, Change(DESCRIPTOR, Operation::FILE_WRITE_OWNER)),
    (SYS_fchownat, Change(at(0, Unless(4)), Operation::FILE_WRITE_OWNER)),
    (SYS_utimensat, Change(at(0, Unless(3)), Operation::FILE_WRITE_TIMES)),
    (SYS_setxattr, Change(path(0, Followed), Operation::FILE_WRITE_XATTR)),
    (SYS_lsetxattr, Change(path(0, Kept), Operation::FILE_WRITE_XATTR)),
    (SYS_fsetxattr, Change(DESCRIPTOR, Operation::FILE_WRITE_XATTR)),
    (SYS_SETXATTRAT, Change(at(0, Unless(2)), Operation::FILE_WRITE_XATTR)),
    (SYS_removexattr, Change(path(0, Followed), Operation::FILE_WRITE_XATTR)),
    (SYS_lremovexattr, Change(path(0, Kept), Operation::FILE_WRITE_XATTR)),
    (SYS_fremovexattr, Change(DESCRIPTOR, Operation::FILE_WRITE_XATTR)),
    (SYS_REMOVEXATTRAT, Change(at(0, Unless(2)), Operation::FILE_WRITE_XATTR)),
    (SYS_FILE_SETATTR, Change(at(0, Unless(4)), Operation::FILE_WRITE_FLAGS)),
    (SYS_ioctl, Ioctl),
    (SYS_connect, Connect),
    (SYS_bind, Bind),
    (SYS_listen, Listen),
    (SYS_sendto, SendTo),
    (SYS_sendmsg, SendMessage),
    (SYS_sendmmsg, SendMessages),
    (SYS_kill, Kill),
    (SYS_tkill, SignalOne),
    (SYS_tgkill, SignalOne),
    (SYS_rt_sigqueueinfo, SignalOne),
    (SYS_rt_tgsigqueueinfo, SignalOne),
    (SYS_fcntl, Fcntl),
];

/// The `libc` crate leaves this one out on AArch64, where the kernel has it.
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") {
    264
} else {
    38
};

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLD_CALLS: &[(c_long, Syscall)] = &[
    (SYS_open, Open { name: path(0, Followed), flags: OpenFlags::In(1) }),
    (SYS_creat, Open { name: path(0, Followed), flags: OpenFlags::Fixed(O_CREAT | O_WRONLY) }),
    (SYS_stat, Look(path(0, Followed))),
    (SYS_lstat, Look(path(0, Kept))),
    (SYS_readlink, Look(path(0, Kept))),
    (SYS_access, Access { name: path(0, Followed), mode: 1 }),
    (SYS_mkdir, Make(path(0, Entry), Made::Directory)),
    (SYS_mknod, Make(path(0, Entry), Made::Node(1))),
    (SYS_symlink, Make(path(1, Entry), Made::Symlink)),
    (SYS_unlink, Remove(path(0, Entry))),
    (SYS_rmdir, Remove(path(0, Entry))),
    (SYS_rename, Rename { from: path(0, Entry), to: path(1, Entry), flags: None }),
    (SYS_link, Link { from: path(0, Kept), to: path(1, Entry) }),
    (SYS_chmod, Change(path(0, Followed), Operation::FILE_WRITE_MODE)),
    (SYS_chown, Change(path(0, Followed), Operation::FILE_WRITE_OWNER)),
    (SYS_lchown, Change(path(0, Kept), Operation::FILE_WRITE_OWNER)),
    (SYS_utime, Change(path(0, Followed), Operation::FILE_WRITE_TIMES)),
    (SYS_utimes, Change(path(0, Followed), Operation::FILE_WRITE_TIMES)),
    (SYS_futimesat, Change(at(0, Followed), Operation::FILE_WRITE_TIMES)),
];

#[cfg(not(target_arch = "x86_64"))]
const OLD_CALLS: &[(c_long, Syscall)] = &[];
