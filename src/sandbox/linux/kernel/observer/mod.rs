//! Checks watched system calls against the profile, and records those it refuses.
//!
//! It reads a call's arguments and then lets the kernel read them again, so a hostile program can
//! change them in between. Whatever it lets through still has to pass Landlock and the mounts.

mod existence;
mod files;
mod request;
mod resolve;
mod sockets;

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::unistd::getpid;

use self::request::{Caller, NotifyListener, Reply, Request};
use self::resolve::PathResolver;
use super::calls::{self, Syscall};
use super::relay::Relay;
use super::saved::SavedFiles;
use super::{filter, ruleset, sys};
use crate::sandbox::linux::denial_log::DenialLog;
use crate::sandbox::linux::plan::{Plan, Rights};
use crate::sandbox::linux::profile_query::{DeniedAccess, ProfileQuery};
use crate::sbpl::Operation;

/// Why a call does not go ahead.
enum Rejection {
    Refused(DeniedAccess),
    /// Refused as if there were no such file.
    Absent(DeniedAccess),
    /// The call could not be understood.
    Failed(Errno),
    Answered(Reply),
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
    query: Arc<ProfileQuery>,
    plan: Arc<Plan>,
    resolver: PathResolver,
    /// The device and inode of each standard stream, which the command may open again.
    streams: Vec<((libc::dev_t, libc::ino_t), Rights)>,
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
        observer.answer(&listener, request);
    }
}

impl Observer {
    /// To be called while this process still has the command's standard streams.
    pub fn new(
        query: Arc<ProfileQuery>,
        plan: Arc<Plan>,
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
            streams: sys::standard_streams()
                .into_iter()
                .filter_map(describe)
                .collect(),
            relay,
            saved,
            denial_log: DenialLog::default(),
        }
    }

    fn answer(&mut self, listener: &NotifyListener, request: Request) {
        let Some(call) = calls::find(request.number()) else {
            listener.answer(&request, Reply::Fail(Errno::ENOSYS));
            return;
        };
        // A call that is watched only to be recorded must end as it does when it is not.
        let decides = filter::is_watched(call, self.plan.supervised, |index| request.int(index));
        let fail = |errno| {
            if decides {
                Reply::Fail(errno)
            } else {
                Reply::Proceed
            }
        };
        let answer = match self.check_call(&request, call) {
            Ok(()) => Reply::Proceed,
            Err(Rejection::Answered(answer)) => answer,
            Err(Rejection::Failed(errno)) => {
                self.note_unread(request.caller(), errno, decides);
                fail(errno)
            }
            Err(Rejection::Refused(refusal)) => {
                return self.refuse(listener, &request, refusal, fail(Errno::EPERM));
            }
            Err(Rejection::Absent(refusal)) => {
                return self.refuse(listener, &request, refusal, Reply::Fail(Errno::ENOENT));
            }
        };
        listener.answer(&request, answer);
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
            Syscall::Look(name) => self.look(request, name),
            Syscall::Access { name, mode } => self.access(request, name, request.int(mode)),
            Syscall::Execute => {
                let program = request.caller().read_path(request.address(0))?;
                self.execute(request.caller(), &program)
            }
            Syscall::Ioctl if request.int(1) == libc::TIOCSPGRP as i32 => {
                hand_terminal_back(request)
            }
            Syscall::Ioctl => {
                self.use_file(request, calls::DESCRIPTOR, Operation::FILE_WRITE_FLAGS)
            }
            Syscall::Connect => self.send_to(request, request.address(1), request.int(2)),
            Syscall::SendTo => self.send_to(request, request.address(4), request.int(5)),
            Syscall::SendMessage => self.send_messages(request, 1),
            Syscall::SendMessages => self.send_messages(request, request.int(2).cast_unsigned()),
            Syscall::Bind => self.bind(request),
            Syscall::Listen => self.listen(request),
        }
    }

    fn refuse(
        &mut self,
        listener: &NotifyListener,
        request: &Request,
        refusal: DeniedAccess,
        answer: Reply,
    ) {
        // Once answered, the process may be gone.
        let process = (self.plan.records && !refusal.is_silent).then(|| request.caller().process());
        let named = process.map(|process| (process.name(), process.0.as_raw().cast_unsigned()));
        if listener.answer(request, answer)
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
    match request.caller().read_array(request.address(2)) {
        Ok([0, 0, 0, 0]) => Err(Rejection::Answered(Reply::Succeed)),
        _ => Ok(()),
    }
}
