//! Checks watched system calls against the profile, and records those it refuses.
//!
//! For most calls it reads the arguments and then lets the kernel read them again, so a hostile
//! program can change them in between. Whatever it lets through still has to pass Landlock and the
//! mounts. What those cannot confine on this host, it [`perform`]s itself.

mod abstract_names;
mod address;
mod existence;
mod files;
mod perform;
mod request;
mod resolve;
mod signals;
mod sockets;

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::unistd::{getpid, isatty};

use self::abstract_names::AbstractNames;
use self::perform::Job;
use self::request::{Caller, NotifyListener, Reply, Request};
use self::resolve::PathResolver;
use super::calls::{self, Syscall};
use super::relay::Relay;
use super::saved::SavedFiles;
use super::{filter, ruleset, sys};
use crate::denial::Resource;
use crate::sandbox::linux::denial_log::DenialLog;
use crate::sandbox::linux::plan::{Plan, Rights};
use crate::sandbox::linux::profile_query::{DeniedAccess, ProfileQuery};
use crate::sandbox::linux::socket_table::SocketTable;
use crate::sandbox::permissions;
use crate::sbpl::Operation;

/// Why a call does not go ahead.
enum Rejection {
    Refused(DeniedAccess),
    /// Refused as if there were no such file.
    Absent(DeniedAccess),
    /// The call could not be understood.
    Failed(Errno),
    Answered(Reply),
    /// It is allowed, and the observer makes it in the caller's place.
    Performed(Job),
}

impl From<Errno> for Rejection {
    fn from(errno: Errno) -> Rejection {
        Rejection::Failed(errno)
    }
}

impl From<DeniedAccess> for Rejection {
    fn from(refusal: DeniedAccess) -> Rejection {
        Rejection::Refused(refusal)
    }
}

type Checked = Result<(), Rejection>;

pub struct Observer {
    query: ProfileQuery,
    plan: Arc<Plan>,
    abi: u32,
    resolver: PathResolver,
    abstract_names: AbstractNames,
    /// The device and inode of each standard stream, which the command may open again.
    streams: Vec<((libc::dev_t, libc::ino_t), Rights)>,
    /// What was bound on the host at launch. Empty unless denials are recorded.
    pub host_sockets: SocketTable,
    pub relay: Option<Relay>,
    pub saved: SavedFiles,
    pub denial_log: DenialLog,
}

/// Answers calls until no process is left to make one.
pub fn serve(observer: &Mutex<Observer>, listener: OwnedFd) {
    let listener = NotifyListener::new(listener);
    while let Some(request) = listener.receive()
        && let Ok(mut observer) = observer.lock()
    {
        let job = observer.answer(&request);
        drop(observer);
        if let Some(job) = job {
            job.perform(request);
        }
    }
}

impl Observer {
    /// To be called while this process still has the command's standard streams.
    pub fn new(
        query: ProfileQuery,
        plan: Arc<Plan>,
        abi: u32,
        outer_root: OwnedFd,
        relay: Option<Relay>,
        saved: SavedFiles,
    ) -> Self {
        let describe = |stream| {
            let file = fstat(stream).ok()?;
            Some(((file.st_dev, file.st_ino), ruleset::stream_rights(stream)?))
        };
        Observer {
            query,
            resolver: PathResolver::new(plan.clone(), outer_root),
            plan,
            abi,
            abstract_names: AbstractNames::default(),
            streams: sys::standard_streams()
                .into_iter()
                .filter_map(describe)
                .collect(),
            host_sockets: SocketTable::default(),
            relay,
            saved,
            denial_log: DenialLog::default(),
        }
    }

    /// Answers the call, or returns the job that will.
    fn answer(&mut self, request: &Request) -> Option<Job> {
        let Some(call) = calls::find(request.number()) else {
            request.answer(Reply::Fail(Errno::ENOSYS));
            return None;
        };
        // A call that is watched only to be recorded must end as it does when it is not.
        let decides = filter::is_watched(call, self.plan.supervised, |index| request.int(index));
        let answer = match self.check_call(request, call) {
            Ok(()) => Reply::Proceed,
            Err(Rejection::Answered(answer)) => answer,
            Err(Rejection::Performed(job)) => return Some(job),
            Err(Rejection::Failed(errno)) => {
                self.note_unread(request.caller(), errno, decides);
                match decides {
                    true => Reply::Fail(errno),
                    false => Reply::Proceed,
                }
            }
            Err(Rejection::Refused(refusal)) => {
                let answer = match decides {
                    true => Reply::Fail(self.error_for(&refusal)),
                    false => Reply::Proceed,
                };
                self.refuse(request, refusal, answer);
                return None;
            }
            Err(Rejection::Absent(refusal)) => {
                self.refuse(request, refusal, Reply::Fail(Errno::ENOENT));
                return None;
            }
        };
        request.answer(answer);
        None
    }

    /// The file that keeps `program` from being executed, if the profile is the cause.
    pub fn unreadable_part_of(&mut self, program: &Path) -> Option<String> {
        match self.execute(Caller(getpid()), program) {
            Err(Rejection::Refused(refusal)) => Some(refusal.target.to_string()),
            _ => None,
        }
    }

    fn check_call(&mut self, request: &Request, call: Syscall) -> Checked {
        if self.plan.watch.existence {
            self.test_existence(request, call)?;
            if !filter::is_watched(call, self.plan.watch, |index| request.int(index)) {
                return Ok(());
            }
        }
        match call {
            Syscall::Open { name, flags } => self.open(request, name, flags),
            Syscall::Make(name, made) => self.make(request, name, made),
            Syscall::Remove(name) => self.use_file(request, name, Operation::FILE_WRITE_UNLINK),
            Syscall::Rename { from, to, flags } => self.rename(request, from, to, flags),
            Syscall::Link { from, to } => self.link(request, from, to),
            Syscall::Change(name, operation) => self.use_file(request, name, operation),
            Syscall::Truncate(name) => self.truncate(request, name),
            Syscall::Look(name) => self.use_file(request, name, Operation::FILE_READ_METADATA),
            Syscall::Access { name, mode } => self.access(request, name, request.int(mode)),
            Syscall::Execute => {
                let program = request.caller().read_path(request.address(0))?;
                self.execute(request.caller(), &program)
            }
            Syscall::Ioctl if request.int(1) == libc::TIOCSPGRP as i32 => {
                hand_terminal_back(request)
            }
            Syscall::Ioctl if request.int(1) == libc::FIOASYNC as i32 => {
                signals::switch_asynchronous(request)
            }
            Syscall::Ioctl => {
                self.use_file(request, calls::DESCRIPTOR, Operation::FILE_WRITE_FLAGS)
            }
            Syscall::Kill => signals::kill(request, self.abi),
            Syscall::SignalOne => signals::signal_one(request.int(0)),
            Syscall::Fcntl => signals::fcntl(request),
            Syscall::Connect => self.connect(request),
            Syscall::SendTo => self.send_to(request),
            Syscall::SendMessage => self.send_messages(request, None, request.int(2)),
            Syscall::SendMessages => {
                let count = request.int(2).cast_unsigned();
                self.send_messages(request, Some(count), request.int(3))
            }
            Syscall::Bind => self.bind(request),
            Syscall::Listen => self.listen(request),
        }
    }

    /// A call that fails outside too gets the same error here, since a program may be ready for only
    /// that one: man stops if its cache folder gives EPERM, and carries on after EACCES.
    fn error_for(&self, refusal: &DeniedAccess) -> Errno {
        let outside = match &refusal.target {
            Resource::Path(path) if !self.plan.imitates_seatbelt() => {
                let root = self.resolver.outer_root();
                permissions::error_outside(root, refusal.operation, Path::new(path))
            }
            _ => None,
        };
        outside.unwrap_or(Errno::EPERM)
    }

    fn refuse(&mut self, request: &Request, refusal: DeniedAccess, answer: Reply) {
        // Once answered, the process may be gone.
        let process = (self.plan.records && !refusal.is_silent).then(|| request.caller().process());
        let named = process.map(|process| (process.name(), process.0.as_raw().cast_unsigned()));
        if request.answer(answer)
            && let Some((name, pid)) = named
        {
            self.denial_log.record(name, pid, refusal);
        }
    }

    fn note_unread(&mut self, caller: Caller, errno: Errno, is_refused: bool) {
        if errno == Errno::EPERM {
            let outcome = if is_refused {
                "refused unread"
            } else {
                "not read"
            };
            let name = caller.name();
            let reason = format!("{name} hides its memory, so its watched calls were {outcome}");
            self.denial_log.note_gap(|| reason.clone());
            if is_refused {
                self.denial_log.warn(reason);
            }
        }
    }
}

/// A job outside the PID namespace has the number 0 in it. A shell that gives the terminal back to
/// that job is told that it worked, and the launcher takes the terminal when the shell has ended.
fn hand_terminal_back(request: &Request) -> Checked {
    let is_terminal = || request.borrow(request.int(0)).and_then(isatty) == Ok(true);
    match request.caller().read_array(request.address(2)) {
        Ok([0, 0, 0, 0]) if is_terminal() => Err(Rejection::Answered(Reply::Return(0))),
        _ => Ok(()),
    }
}
