//! Calls on files, translated to the operations that Seatbelt would check.
//!
//! As under Seatbelt, a call that would fail anyway, because its file is missing, is not a denial.

use std::ffi::c_int;
use std::iter;
use std::path::Path;

use libc::mode_t;
use nix::errno::Errno;
use nix::sys::stat::FileStat;

use super::perform::Job;
use super::request::{Caller, Lookup, Request};
use super::resolve::ResolvedName;
use super::{Checked, Observer, Rejection};
use crate::executable;
use crate::sandbox::Ungranted;
use crate::sandbox::linux::kernel::calls::{Argument, LastLink, Made, Name, OpenFlags};
use crate::sandbox::linux::plan::{Right, Rights};
use crate::sbpl::{Operation, VnodeType};

/// The kernel's limit on scripts that interpret scripts, and then a loader.
const MAX_INTERPRETERS: usize = 6;

impl Observer {
    pub(super) fn open(&mut self, request: &Request, name: Name, flags: OpenFlags) -> Checked {
        let flags = open_flags(request, flags)?;
        let has = |flag| flags & flag == flag;
        let writes = flags & (libc::O_ACCMODE | libc::O_TRUNC) != 0;
        let exclusive = has(libc::O_CREAT | libc::O_EXCL);
        let lookup = Lookup::read(request, opened_name(name, flags))?;
        let reads = flags & libc::O_ACCMODE != libc::O_WRONLY;
        let possible = [
            has(libc::O_CREAT).then_some(Operation::FILE_WRITE_CREATE),
            (writes && !exclusive).then_some(Operation::FILE_WRITE_DATA),
            (reads && !exclusive).then_some(Operation::FILE_READ_DATA),
        ];
        if !has(libc::O_PATH)
            && !has(libc::O_TMPFILE)
            && self.is_plainly_allowed(request, &lookup, possible.into_iter().flatten())
        {
            return Ok(());
        }
        let Some(resolved) = self.resolve(request, &lookup)? else {
            return Ok(());
        };
        match resolved.file {
            Some(_) if has(libc::O_PATH) && !self.plan.watch.metadata => Ok(()),
            Some(_) if has(libc::O_PATH) => self.check(Operation::FILE_READ_METADATA, &resolved),
            Some(_) if has(libc::O_TMPFILE) => self.create(&resolved.path.join("#"), libc::S_IFREG),
            Some(_) if exclusive => Ok(()),
            Some(_) => {
                if writes {
                    self.check(Operation::FILE_WRITE_DATA, &resolved)?;
                }
                if reads {
                    self.check(Operation::FILE_READ_DATA, &resolved)?;
                }
                Ok(())
            }
            None if has(libc::O_CREAT) => self.create(&resolved.path, libc::S_IFREG),
            None => Ok(()),
        }
    }

    pub(super) fn make(&mut self, request: &Request, name: Name, made: Made) -> Checked {
        let mode = match made {
            Made::Directory => libc::S_IFDIR,
            Made::Symlink => libc::S_IFLNK,
            Made::Node(mode) => request.int(mode).cast_unsigned(),
        };
        let lookup = Lookup::read(request, name)?;
        if self.is_plainly_allowed(request, &lookup, iter::once(Operation::FILE_WRITE_CREATE)) {
            return Ok(());
        }
        match self.resolve(request, &lookup)? {
            Some(ResolvedName { path, file: None }) => self.create(&path, mode),
            _ => Ok(()),
        }
    }

    pub(super) fn use_file(
        &mut self,
        request: &Request,
        name: Name,
        operation: Operation,
    ) -> Checked {
        let lookup = Lookup::read(request, name)?;
        if self.is_plainly_allowed(request, &lookup, iter::once(operation)) {
            return Ok(());
        }
        let resolved = self.resolve(request, &lookup)?;
        resolved.map_or(Ok(()), |resolved| self.check(operation, &resolved))
    }

    /// Whether the path crosses no symlink, and `operations` are allowed on it for any type of
    /// file. Most calls are like that, and need no `stat`.
    fn is_plainly_allowed(
        &mut self,
        request: &Request,
        lookup: &Lookup,
        mut operations: impl Iterator<Item = Operation> + Clone,
    ) -> bool {
        // A record lists the files that are new, and only a `stat` tells which those are.
        let creates = |operation| operation == Operation::FILE_WRITE_CREATE;
        if self.plan.records && operations.clone().any(creates) {
            return false;
        }
        let Some(path) = self.resolver.direct_path(request.caller(), lookup) else {
            return false;
        };
        let is_allowed = |operation| {
            self.query.allows_any_type(operation, &path)
                && Right::for_operation(operation)
                    .is_none_or(|right| self.plan.files.grants(&path, right))
        };
        operations.all(is_allowed) && !self.saved.has(&path)
    }

    pub(super) fn truncate(&mut self, request: &Request, name: Name) -> Checked {
        if !self.plan.performed.truncation {
            return self.use_file(request, name, Operation::FILE_WRITE_DATA);
        }
        let Some(ResolvedName {
            path,
            file: Some(file),
        }) = self.locate(request, name)?
        else {
            return Err(Errno::ENOENT.into());
        };
        self.check_path(Operation::FILE_WRITE_DATA, &path, file.st_mode)?;
        if !self.plan.files.grants(&path, Right::Write) {
            return Err(Errno::EACCES.into());
        }
        let length = request.address(1) as i64;
        Err(Rejection::Performed(Job::Truncate { path, length }))
    }

    pub(super) fn access(&mut self, request: &Request, name: Name, mode: c_int) -> Checked {
        // Seatbelt is reported (libgit2#5503) to ask only `file-test-existence` for this.
        if mode == libc::F_OK {
            return Ok(());
        }
        let operation = match (mode & libc::W_OK, mode & libc::R_OK) {
            (0, 0) => Operation::FILE_READ_METADATA,
            (0, _) => Operation::FILE_READ_DATA,
            _ => Operation::FILE_WRITE_DATA,
        };
        self.use_file(request, name, operation)
    }

    pub(super) fn rename(
        &mut self,
        request: &Request,
        from: Name,
        to: Name,
        flags: Option<Argument>,
    ) -> Checked {
        let Some((from, moved, to)) = self.locate_both(request, from, to)? else {
            return Ok(());
        };
        self.check(Operation::FILE_WRITE_UNLINK, &from)?;
        self.check(Operation::FILE_WRITE_UNLINK, &to)?;
        self.create(&to.path, moved.st_mode)?;
        let flags = flags.map_or(0, |flags| request.int(flags).cast_unsigned());
        match to.file {
            Some(other) if flags & libc::RENAME_EXCHANGE != 0 => {
                self.create(&from.path, other.st_mode)
            }
            _ => Ok(()),
        }
    }

    /// A hard link must not give more access to a file than its existing path does.
    pub(super) fn link(&mut self, request: &Request, from: Name, to: Name) -> Checked {
        let source = self.locate(request, from)?;
        let Some(ResolvedName { path, file: None }) = self.locate(request, to)? else {
            return Ok(());
        };
        if let Some(source) = &source {
            self.check(Operation::FILE_READ_DATA, source)?;
            self.check(Operation::FILE_WRITE_DATA, source)?;
        }
        // A file from `O_TMPFILE` has no first name.
        let file = source.and_then(|source| source.file);
        self.create(&path, file.map_or(libc::S_IFREG, |file| file.st_mode))
    }

    /// The kernel also reads a program's interpreter, with no call that could be watched.
    pub(super) fn execute(&mut self, caller: Caller, program: &Path) -> Checked {
        let mut next = Some(program.to_owned());
        for _ in 0..=MAX_INTERPRETERS {
            let Some(path) = next.take() else { break };
            if let Some(resolved) = self.resolver.resolve(caller, libc::AT_FDCWD, &path, true)?
                && resolved
                    .file
                    .is_some_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFREG)
            {
                self.check(Operation::FILE_READ_DATA, &resolved)?;
                next = executable::interpreter(&resolved.path);
            }
        }
        Ok(())
    }

    /// Checks an operation on the file at `resolved`, if there is one.
    pub(super) fn check(&mut self, operation: Operation, resolved: &ResolvedName) -> Checked {
        match resolved.file {
            Some(file) if !self.is_stream(&file, operation) => {
                self.check_path(operation, &resolved.path, file.st_mode)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn create(&mut self, path: &Path, mode: mode_t) -> Checked {
        self.check_path(Operation::FILE_WRITE_CREATE, path, mode)?;
        // A rename may replace a file that someone else made.
        if self.plan.records && path.symlink_metadata().is_err() {
            self.denial_log.note_created(path);
        }
        Ok(())
    }

    fn check_path(&mut self, operation: Operation, path: &Path, mode: mode_t) -> Checked {
        self.query.file(operation, path, vnode_type(mode))?;
        // The call may have come before inotify's report of a save.
        if operation == Operation::FILE_READ_DATA && self.saved.prepare_to_read(path) {
            return Ok(());
        }
        let is_listed = || {
            (operation, vnode_type(mode)) == (Operation::FILE_READ_DATA, VnodeType::Directory)
                && self.plan.files.lists(path)
        };
        // Otherwise the program would meet an EACCES that no denial explains.
        if Right::for_operation(operation).is_some_and(|right| !self.plan.files.grants(path, right))
            && path.parent().is_some()
            && !is_listed()
        {
            self.denial_log.warn(format!(
                "the profile allows {operation} on {}, but Landlock can only grant a file or a \
                 whole directory that exists at launch",
                path.display()
            ));
            if operation == Operation::FILE_WRITE_CREATE {
                self.denial_log.note_ungranted(Ungranted {
                    path: path.to_string_lossy().into_owned(),
                    is_directory: vnode_type(mode) == VnodeType::Directory,
                });
            }
        }
        Ok(())
    }

    fn is_stream(&self, file: &FileStat, operation: Operation) -> bool {
        let is_this = |(id, _): &&_| *id == (file.st_dev, file.st_ino);
        let permits = |(_, rights): &(_, Rights)| match operation {
            Operation::FILE_READ_METADATA => true,
            _ => Right::for_operation(operation).is_some_and(|right| rights.contains(right)),
        };
        self.streams.iter().filter(is_this).any(permits)
    }

    fn locate_both(
        &mut self,
        request: &Request,
        from: Name,
        to: Name,
    ) -> Result<Option<(ResolvedName, FileStat, ResolvedName)>, Rejection> {
        let (from, to) = (self.locate(request, from)?, self.locate(request, to)?);
        Ok(from
            .zip(to)
            .and_then(|(from, to)| from.file.map(|file| (from, file, to))))
    }

    fn locate(&mut self, request: &Request, name: Name) -> nix::Result<Option<ResolvedName>> {
        self.resolve(request, &Lookup::read(request, name)?)
    }

    fn resolve(&mut self, request: &Request, lookup: &Lookup) -> nix::Result<Option<ResolvedName>> {
        self.resolver.resolve(
            request.caller(),
            lookup.directory,
            &lookup.path,
            lookup.follow,
        )
    }
}

pub(super) fn vnode_type(mode: mode_t) -> VnodeType {
    match mode & libc::S_IFMT {
        libc::S_IFDIR => VnodeType::Directory,
        libc::S_IFLNK => VnodeType::Symlink,
        libc::S_IFCHR => VnodeType::CharacterDevice,
        libc::S_IFBLK => VnodeType::BlockDevice,
        libc::S_IFIFO => VnodeType::Fifo,
        libc::S_IFSOCK => VnodeType::Socket,
        _ => VnodeType::RegularFile,
    }
}

/// Some flags keep `open` from following a symlink at the end of its path.
pub(super) fn opened_name(mut name: Name, flags: c_int) -> Name {
    let has = |flag| flags & flag == flag;
    if has(libc::O_NOFOLLOW) || has(libc::O_CREAT | libc::O_EXCL) {
        name.last_link = LastLink::Kept;
    }
    name
}

pub(super) fn open_flags(request: &Request, flags: OpenFlags) -> nix::Result<c_int> {
    let how = match flags {
        OpenFlags::In(argument) => return Ok(request.int(argument)),
        OpenFlags::Fixed(flags) => return Ok(flags),
        OpenFlags::Behind(argument) => request.address(argument),
    };
    let field = |offset| {
        request
            .caller()
            .read_array(how.wrapping_add(offset))
            .map(u64::from_ne_bytes)
    };
    // That flag changes what a path means. Callers are ready for a kernel without `openat2`.
    if field(std::mem::offset_of!(libc::open_how, resolve))? & libc::RESOLVE_IN_ROOT != 0 {
        return Err(Errno::ENOSYS);
    }
    Ok(field(0)? as c_int)
}
