//! The plan's grants as a Landlock ruleset: the boundary.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath,
    Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, OpenHow, ResolveFlag, fcntl, openat2};
use nix::sys::stat::fstat;

use super::snapshot::FileId;
use super::sys;
use crate::sandbox::linux::plan::{NetworkPlan, Plan, Ports, Right, Rights};

pub struct Rules {
    pub ruleset: OwnedFd,
    /// The files that a rule of their own lets be read.
    pub readable_files: HashSet<FileId>,
}

/// Called once the mounts are in place, since a rule refers to an inode and not to a path.
pub fn build(plan: &Plan, abi: u32, spares: Vec<File>) -> io::Result<Rules> {
    let abi = ABI::from(abi.cast_signed());
    let mut ruleset = restrict_network(&plan.network, abi).map_err(io::Error::other)?;
    let mut readable_files = HashSet::new();
    for grant in &plan.files.grants {
        if let Some(file) = open(&grant.path)? {
            ruleset = allow(ruleset, file.as_fd(), grant.rights, grant.directory, abi)?;
            if !grant.directory && grant.rights.contains(Right::Read) {
                readable_files.insert(FileId::of(&File::from(file).metadata()?));
            }
        }
    }
    for directory in &plan.files.listed {
        if let Some(directory) = open(directory)? {
            let rule = PathBeneath::new(directory, AccessFs::ReadDir);
            ruleset = ruleset.add_rule(rule).map_err(io::Error::other)?;
        }
    }
    for spare in spares {
        ruleset = allow(ruleset, spare.as_fd(), Right::Read.into(), false, abi)?;
    }
    for stream in sys::standard_streams() {
        if let Some(rights) = stream_rights(stream) {
            // Pipes, sockets and files without a name take no rule, and need none.
            let copy = ruleset.try_clone()?;
            let _ = allow(copy, stream, rights, false, abi);
        }
    }
    let ruleset = Option::from(ruleset).ok_or(io::ErrorKind::Unsupported)?;
    Ok(Rules {
        ruleset,
        readable_files,
    })
}

/// What reopening a standard stream, as `/dev/stderr` does, may do: no more than the stream can.
pub fn stream_rights(stream: BorrowedFd) -> Option<Rights> {
    let rights = match fstat(stream).ok()?.st_mode & libc::S_IFMT {
        libc::S_IFREG | libc::S_IFIFO => Rights::EMPTY,
        libc::S_IFCHR => Right::Ioctl.into(),
        _ => return None,
    };
    match fcntl(stream, FcntlArg::F_GETFL).ok()? & (libc::O_ACCMODE | libc::O_PATH) {
        libc::O_RDONLY => Some(rights | Right::Read),
        libc::O_WRONLY => Some(rights | Right::Write),
        libc::O_RDWR => Some(rights | Right::Read | Right::Write),
        _ => None,
    }
}

/// A ruleset that denies all that this ABI can, with the granted ports allowed.
fn restrict_network(network: &NetworkPlan, abi: ABI) -> Result<RulesetCreated, RulesetError> {
    // Sending a datagram binds its socket to a port of the kernel's choice.
    let mut udp_sources = network.bind_udp.clone();
    if !network.connect_udp.is_empty() {
        udp_sources.insert(0);
    }
    let lists = [
        (AccessNet::ConnectTcp, &network.connect_tcp),
        (AccessNet::BindTcp, &network.bind_tcp),
        (AccessNet::ConnectSendUdp, &network.connect_udp),
        (AccessNet::BindUdp, &udp_sources),
    ];
    let lists = lists.iter().filter_map(|(access, ports)| match ports {
        _ if network.own_loopback => None,
        Ports::Only(ports) if AccessNet::from_all(abi).contains(*access) => Some((*access, ports)),
        _ => None,
    });
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
    for scope in Scope::from_all(abi) {
        ruleset = ruleset.scope(scope)?;
    }
    for (access, _) in lists.clone() {
        ruleset = ruleset.handle_access(access)?;
    }
    let mut ruleset = ruleset.create()?;
    for (access, ports) in lists {
        for &port in ports {
            ruleset = ruleset.add_rule(NetPort::new(port, access))?;
        }
    }
    Ok(ruleset)
}

/// `None` if the path is gone or leads through a symlink: a rule does not grant a link's target.
fn open(path: &Path) -> io::Result<Option<OwnedFd>> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    match openat2(AT_FDCWD, path, how) {
        Ok(file) => Ok(Some(file)),
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EACCES) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

fn allow(
    ruleset: RulesetCreated,
    file: BorrowedFd,
    rights: Rights,
    directory: bool,
    abi: ABI,
) -> io::Result<RulesetCreated> {
    let possible = match directory {
        true => AccessFs::from_all(abi),
        false => AccessFs::from_file(abi),
    };
    let access = rights.iter().flat_map(access_for).collect::<BitFlags<_>>() & possible;
    if access.is_empty() {
        return Ok(ruleset);
    }
    ruleset
        .add_rule(PathBeneath::new(file, access))
        .map_err(io::Error::other)
}

fn access_for(right: Right) -> BitFlags<AccessFs> {
    match right {
        Right::Read => make_bitflags!(AccessFs::{ReadFile | ReadDir | Execute}),
        Right::Write => make_bitflags!(AccessFs::{WriteFile | Truncate}),
        Right::Create => {
            make_bitflags!(AccessFs::{MakeReg | MakeDir | MakeSym | MakeFifo | MakeSock | Refer})
        }
        Right::Unlink => make_bitflags!(AccessFs::{RemoveFile | RemoveDir | Refer}),
        Right::Ioctl => AccessFs::IoctlDev.into(),
        Right::Connect => AccessFs::ResolveUnix.into(),
    }
}
